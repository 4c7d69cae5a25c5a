#pragma once

// A study is a capture's file with two more tensors; see docs/formats.md. Its records are read in
// core/workbench/study.

#include <optional>

#include "core/base/safetensors.h"

namespace kvlens {

constexpr const char* kStudyVersionKey = "kvlens_study";
constexpr const char* kStudyJsonTensor = "study.json";
constexpr const char* kStudyNumbersTensor = "study.numbers";

struct StudyParts {
  SharedBytes numbers;  ///< float64
  SharedBytes json;
};

/// Nothing if the file is no study. Throws `InputError` for one of a later version.
std::optional<StudyParts> study_parts(const Safetensors& content, const std::string& origin);

}  // namespace kvlens
