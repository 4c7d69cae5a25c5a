#pragma once

#include <filesystem>

#include "core/measure/errors/analyzer.h"

namespace kvlens {

/// The errors of someone else's quantizer, from a file of the capture's keys and values as they
/// came back from it. docs/formats.md gives the format. Throws `InputError` if it does not fit.
Analysis analyze_dequantized(Analyzer& analyzer, const std::filesystem::path& file,
                             const Progress& progress);

}  // namespace kvlens
