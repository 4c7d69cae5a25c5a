#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/measure/calibration/calibrate.h"

namespace kvlens {

struct CalibrationRequest {
  std::optional<std::string> model;  ///< reads the texts; without one, every file is a capture
  std::vector<std::string> files;    ///< texts and captures; with none, the model-written sample
  std::optional<int64_t> tokens{};   ///< of each text, at most
  DType dtype = DType::float32;
};

/// Opens each capture and runs the model on each text. Every file is checked before the first run.
/// `notes` gains where a run differs from what was asked.
std::vector<CalibrationText> calibration_texts(const CalibrationRequest& request, Device device,
                                               std::vector<std::string>& notes,
                                               const Progress& progress);

}  // namespace kvlens
