#pragma once

// The study format of docs/formats.md.

#include <filesystem>

#include "core/base/files.h"
#include "core/base/output.h"
#include "core/workbench/study/study.h"

namespace kvlens {

/// A plain capture opens too, as a study with no presets. The tensors point into `file`.
Study read_study(const SharedBytes& file, const std::string& origin, const Progress& progress = {});
Study read_study(const std::filesystem::path& path, const Progress& progress = {});

FileKind study_kind();
/// With the capture's tensors, if it has any; `backend` fetches those that lie on its device.
void write_study(const Output& output, Study study, Backend& backend,
                 const Progress& progress = {});

/// The cache of a folder, a config.json, a Hub model or a capture. No weights are needed.
ModelShape load_model_shape(const std::string& model, const Progress& progress = {});

}  // namespace kvlens
