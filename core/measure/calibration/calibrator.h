#pragma once

#include <functional>
#include <map>

#include "core/model/forward/language_model.h"

namespace kvlens {

/// Fits the codecs that a plan has no calibration for, on a text that will not judge them.
class Calibrator {
 public:
  /// It takes a model-written text other than `passage`. A model that cannot read text takes the
  /// `spare` first tokens of the passage.
  Calibrator(LanguageModel& model, const Passage& passage, int64_t spare);

  /// For every layer. Throws `InputError` if there are no tokens to fit on.
  const SharedCalibration& calibration_for(Side side, const Codec& codec, const Progress& progress);

  /// Gives each quantized side that needs a calibration, and has none, this one's.
  Plan completed(Plan plan, const Progress& progress);

  /// How many of the passage's own first tokens it fits on.
  int64_t tokens_taken() const { return model_.files().tokenizer ? 0 : text_.size(); }

 private:
  LanguageModel& model_;
  Passage text_;
  std::optional<Capture> capture_;
  std::map<std::pair<Side, Codec>, SharedCalibration> made_;
};

/// What the layers that are not ignored were calibrated on.
std::vector<TextFingerprint> calibration_texts_of(const Plan& plan);

/// Removes from the plan the calibrations that pass the test. Returns whether any did.
bool skip_calibrations(Plan& plan, const std::function<bool(const Calibration&)>& saw_the_text);
constexpr const char* kSkippedCalibrationNote =
    "The saved calibration was not used, because it was made on this same text.";

/// A sentence for each source of the calibrations that the plan's quantized layers use.
std::vector<std::string> calibration_notes(const Plan& plan);

}  // namespace kvlens
