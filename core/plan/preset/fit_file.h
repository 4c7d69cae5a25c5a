#pragma once

// The fits of a preset that has a matrix for each head lie in a safetensors file beside it, so that
// its YAML stays readable.

#include "core/base/output.h"
#include "core/plan/preset/preset.h"

namespace kvlens {

/// Names a calibration's fits within their file. Other fits have another.
std::string fits_id(const Calibration& calibration);
/// Throws `InputError` if the file lacks them.
std::map<LayerIndex, Fit> read_fits(const std::filesystem::path& file, const std::string& id);

/// Whether its fits are too large for its YAML.
bool needs_fit_file(const Preset& preset);
/// The whole name, as plan.yaml and plan.yml must not share a file.
inline std::filesystem::path fit_file_of(std::filesystem::path preset) { return preset += ".fits"; }
FileKind fits_kind();
std::string fit_file_bytes(const Preset& preset);

/// Throws `InputError` if fits could not be written beside this preset. Call it before long work.
void check_room_for_fits(const Output& output);
/// Writes the preset, and if its fits are that large, those beside it. A stream gets one text with
/// everything. `yaml` is the preset's text, if that is not `to_yaml`'s.
void write_preset(const Output& output, const Preset& preset, const std::string& yaml = {});
/// A preset's text with all of its fits in it, for a place that has no folder.
std::string self_contained(const std::string& yaml, const Preset& preset);

}  // namespace kvlens
