#pragma once

// The model's runs that a calibration is fitted on.

#include <map>

#include "core/base/shard.h"
#include "core/measure/calibration/calibrate.h"
#include "core/workbench/compute.h"

namespace kvlens {

/// The files of each text. A text with none is the model-written sample.
using CalibrationFiles = std::vector<std::vector<TextFile>>;

/// The captures of some of the texts' documents.
struct CalibrationPart {
  struct Text {
    std::string name;
    int64_t documents = 0;
    bool operator==(const Text&) const = default;
  };

  std::vector<Text> texts{};
  std::vector<std::string> notes{};       ///< where the runs differ from what was asked
  std::map<int64_t, Capture> captures{};  ///< by document, counted through all the texts
};

/// One text for each file or folder, or the sample for none. `notes` gains what was skipped.
CalibrationFiles read_each_text(const Paths& paths, std::optional<int64_t> tokens,
                                std::vector<std::string>& notes);
/// Every text is checked before the first run.
CalibrationPart capture_for_calibration(Compute& compute, ModelRequest model,
                                        const CalibrationFiles& texts, Shard shard,
                                        const Progress& progress);
/// Of all the documents.
std::vector<CalibrationText> texts_of(const CalibrationPart& whole);

}  // namespace kvlens
