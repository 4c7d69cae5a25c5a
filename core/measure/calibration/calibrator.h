#pragma once

#include <functional>
#include <map>

#include "core/measure/calibration/calibrate.h"
#include "core/measure/calibration/fit_text.h"
#include "core/model/forward/language_model.h"

namespace kvlens {

/// Fits the codecs that a plan has no calibration for, on a text that will not judge them.
class Calibrator {
 public:
  /// The fits cover a `context` of so many tokens.
  Calibrator(LanguageModel& model, FitText text, int64_t context);
  /// Later fits cover this one.
  void cover(int64_t context);

  /// For every layer. Throws `InputError` if there are no tokens to fit on.
  const SharedCalibration& calibration_for(Side side, const Codec& codec, const Progress& progress);

  /// Gives each quantized side that needs a calibration, and has none, this one's.
  Plan completed(Plan plan, const Progress& progress);

  /// Those of the judged corpus that it fits on.
  TokenRange tokens_taken() const { return text_.taken; }
  /// Whether one of these is its own text.
  bool is_among(std::span<const TextFingerprint> texts) const;

 private:
  const CalibrationText& captured_for(const Codec& codec, const Progress& progress);

  LanguageModel& model_;
  FitText text_;
  int64_t context_;
  std::map<bool, CalibrationText> captured_;  // by whether the text repeats to fill the context
  std::map<std::pair<Side, Codec>, SharedCalibration> made_;
};

std::vector<Capture> capture_for_fits(LanguageModel& model,
                                      std::span<const std::vector<int64_t>> documents,
                                      const Progress& progress);

/// What the layers that are not ignored were calibrated on.
std::vector<TextFingerprint> calibration_texts_of(const Plan& plan);

/// Removes from the plan the calibrations that pass the test. Returns whether any did.
bool skip_calibrations(Plan& plan, const std::function<bool(const Calibration&)>& saw_the_text);
constexpr const char* kSkippedCalibrationNote =
    "The saved calibration was not used, because it was made on this same text.";

/// A sentence for each source of the calibrations that the plan's quantized layers use.
std::vector<std::string> calibration_notes(const Plan& plan);

}  // namespace kvlens
