#include "core/measure/calibration/calibrator.h"

#include <algorithm>
#include <set>

#include "core/base/error.h"
#include "core/measure/calibration/calibrate.h"
#include "core/plan/fit/text_overlap.h"

namespace kvlens {
namespace {

constexpr int64_t kMostTokens = 1024;

Passage truncated(Passage text, int64_t tokens, const ModelFiles& model) {
  text.ids.resize(std::min({text.size(), tokens, kMostTokens, model.config.shape.context}));
  return text;
}

/// The sample, unless the passage runs into that sooner than into the anthology.
Passage text_to_fit_on(const ModelFiles& model, const Passage& passage, int64_t spare) {
  if (!model.tokenizer) return truncated(passage, spare, model);
  const TextOverlap judged(passage.ids);
  const auto first_overlap = [&](const Passage& text) {
    const std::vector<TokenRange> seen =
        judged.seen_by(std::array{TextOverlap(text.ids).fingerprint()});
    return seen.empty() ? passage.size() : seen.front().begin;
  };
  Passage sample = truncated(model.tokenized(sample_text(), kSampleName), kMostTokens, model);
  const int64_t clear_of_sample = first_overlap(sample);
  if (clear_of_sample == passage.size()) return sample;
  Passage other = truncated(model.tokenized(anthology_text(), kAnthologyName), kMostTokens, model);
  return first_overlap(other) > clear_of_sample ? other : sample;
}

/// The codec that has the same fit at every width.
Codec fitted_like(Codec codec) {
  if (!codec.observes_range() && codec.code != Code::k_means) codec.bits = 0;
  return codec;
}

/// Those of the layers that are not ignored, each once.
std::vector<SharedCalibration> calibrations_in_use(const Plan& plan) {
  std::vector<SharedCalibration> all;
  for (const LayerPlan& layer : plan.layers) {
    for (const Side side : kSides) {
      const SharedCalibration& saved = layer.calibrations[side];
      if (!layer.ignored && saved && std::ranges::count(all, saved) == 0) all.push_back(saved);
    }
  }
  return all;
}

}  // namespace

Calibrator::Calibrator(LanguageModel& model, const Passage& passage, int64_t spare)
    : model_(model), text_(text_to_fit_on(model.files(), passage, spare)) {}

const SharedCalibration& Calibrator::calibration_for(Side side, const Codec& codec,
                                                     const Progress& progress) {
  if (const auto found = made_.find({side, codec}); found != made_.end()) return found->second;
  for (const auto& [key, known] : made_) {
    if (key.first != side || fitted_like(key.second) != fitted_like(codec)) continue;
    Calibration same = *known;
    same.codec = codec;
    return made_[{side, codec}] = SharedCalibration(std::move(same));
  }
  if (text_.ids.empty())
    throw InputError(
        "there are too few tokens to calibrate a codec and still measure its error; use more "
        "tokens");
  if (!capture_) capture_ = model_.capture(text_.ids, progress);
  Preset alone;
  alone.codecs[side] = codec;
  return made_[{side, codec}] =
             calibrated(alone, std::array{CalibrationText{text_.name, *capture_}}, model_.backend(),
                        progress)
                 .calibrations.front();
}

Plan Calibrator::completed(Plan plan, const Progress& progress) {
  plan.check_fits();
  for (LayerPlan& layer : plan.layers) {
    for (const Side side : kSides) {
      if (!layer.ignored && layer.codecs[side].needs_fit() && !layer.calibrations[side])
        layer.calibrations[side] = calibration_for(side, layer.codecs[side], progress);
    }
  }
  return plan;
}

std::vector<TextFingerprint> calibration_texts_of(const Plan& plan) {
  std::set<TextFingerprint> texts;
  for (const SharedCalibration& saved : calibrations_in_use(plan))
    texts.insert(saved->texts.begin(), saved->texts.end());
  return {texts.begin(), texts.end()};
}

bool skip_calibrations(Plan& plan, const std::function<bool(const Calibration&)>& saw_the_text) {
  std::vector<SharedCalibration> unfair = calibrations_in_use(plan);
  std::erase_if(unfair, [&](const SharedCalibration& saved) { return !saw_the_text(*saved); });
  for (LayerPlan& layer : plan.layers) {
    for (const Side side : kSides) {
      if (std::ranges::count(unfair, layer.calibrations[side]) > 0) layer.calibrations[side] = {};
    }
  }
  return !unfair.empty();
}

std::vector<std::string> calibration_notes(const Plan& plan) {
  std::set<std::string> notes;
  for (const SharedCalibration& saved : calibrations_in_use(plan)) {
    notes.insert(fmt::format(
        "{} {}.", saved->origin == FitOrigin::loaded ? "Scales loaded from" : "Calibrated on",
        saved->source.empty() ? "the preset" : saved->source));
  }
  return {notes.begin(), notes.end()};
}

}  // namespace kvlens
