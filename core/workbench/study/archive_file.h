#pragma once

// A safetensors file that holds records of one model, as studies and parts of jobs are.

#include "core/model/capture/study_parts.h"
#include "core/workbench/study/archive.h"

namespace kvlens {

using RecordAll = std::function<void(const Archive&)>;

/// `complete` is given the model's outline, and may replace it, before `record` reads the rest.
void read_archive(const StudyParts& parts, const std::string& origin,
                  const std::function<void(Capture&)>& complete, const RecordAll& record);
/// Writes `content`, with the capture's outline and what `record` adds.
void write_archive(const Output& output, Safetensors content, const Capture& capture,
                   const RecordAll& record, const Progress& progress);

}  // namespace kvlens
