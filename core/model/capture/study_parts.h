#pragma once

// A study is a capture's file with two more tensors; see docs/formats.md. Its records are read in
// core/workbench/study.

#include <optional>

#include "core/base/safetensors.h"

namespace kvlens {

constexpr const char* kStudyVersionKey = "kvlens_study";
/// In place of that, in a split job's files.
constexpr const char* kJobVersionKey = "kvlens_job";
constexpr const char* kStudyJsonTensor = "study.json";
constexpr const char* kStudyNumbersTensor = "study.numbers";

struct StudyParts {
  SharedBytes numbers;  ///< float64
  SharedBytes json;
};

/// Nothing if the file lacks that key. Throws `InputError` for one of a later version.
std::optional<StudyParts> study_parts(const Safetensors& content, const std::string& origin,
                                      const char* version_key = kStudyVersionKey);

}  // namespace kvlens
