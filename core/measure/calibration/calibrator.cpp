#include "core/measure/calibration/calibrator.h"

#include <algorithm>
#include <set>

#include "core/base/error.h"
#include "core/measure/calibration/calibrate.h"

namespace kvlens {
namespace {

constexpr int64_t kMostTokens = 1024;
/// Two texts that have this many tokens in a row in common are taken to overlap.
constexpr int64_t kOverlap = 16;

bool overlaps(const Passage& text, const Passage& other) {
  const auto start =
      std::span(text.ids).subspan(text.lead, std::min(kOverlap, text.size() - text.lead));
  return std::search(other.ids.begin(), other.ids.end(), start.begin(), start.end()) !=
         other.ids.end();
}

Passage text_to_fit_on(const ModelFiles& model, const Passage& passage, int64_t spare) {
  Passage text = passage;
  if (model.tokenizer) {
    text = model.tokenized(sample_text(), kSampleName);
    if (overlaps(text, passage)) text = model.tokenized(anthology_text(), kAnthologyName);
    spare = text.size();
  }
  text.ids.resize(std::min({spare, kMostTokens, model.config.shape.context}));
  return text;
}

/// The codec that has the same fit at every width.
Codec fitted_like(Codec codec) {
  if (!codec.observes_range() && codec.code != Code::k_means) codec.bits = 0;
  return codec;
}

}  // namespace

Calibrator::Calibrator(LanguageModel& model, const Passage& passage, int64_t spare)
    : model_(model), text_(text_to_fit_on(model.files(), passage, spare)) {}

const SharedCalibration& Calibrator::of(Side side, const Codec& codec, const Progress& progress) {
  if (const auto found = made_.find({side, codec}); found != made_.end()) return found->second;
  for (const auto& [key, known] : made_) {
    if (key.first != side || fitted_like(key.second) != fitted_like(codec)) continue;
    Calibration same = *known;
    same.codec = codec;
    return made_[{side, codec}] = SharedCalibration(std::move(same));
  }
  if (text_.ids.empty())
    throw InputError("there are too few tokens to both calibrate a codec and judge it");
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
        layer.calibrations[side] = of(side, layer.codecs[side], progress);
    }
  }
  return plan;
}

std::vector<std::string> calibration_notes(const Plan& plan) {
  std::set<std::string> notes;
  for (const LayerPlan& layer : plan.layers) {
    for (const Side side : kSides) {
      const SharedCalibration& saved = layer.calibrations[side];
      if (layer.ignored || !saved) continue;
      notes.insert(fmt::format(
          "{} {}.", saved->origin == FitOrigin::loaded ? "Scales loaded from" : "Calibrated on",
          saved->source.empty() ? "the preset" : saved->source));
    }
  }
  return {notes.begin(), notes.end()};
}

}  // namespace kvlens
