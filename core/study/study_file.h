#pragma once

// The study format of docs/formats.md.

#include <filesystem>

#include "core/base/files.h"
#include "core/study/study.h"

namespace kvlens {

/// A plain capture opens too, as a study with no presets. The tensors point into `file`.
Study read_study(const SharedBytes& file, const std::string& origin, const Progress& progress = {});
Study read_study(const std::filesystem::path& path, const Progress& progress = {});

/// With the capture's tensors, if it has any; `backend` fetches those that lie on its device.
void write_study(const std::filesystem::path& path, Study study, Backend& backend,
                 const Progress& progress = {});

}  // namespace kvlens
