#include "core/measure/calibration/calibrator.h"

#include <algorithm>
#include <set>

#include "core/base/error.h"
#include "core/measure/calibration/calibrate.h"
#include "core/plan/fit/text_overlap.h"

namespace kvlens {
namespace {

/// Learned positions are few, so this covers them all.
constexpr int64_t kMostRepeatedTokens = 2048;

/// Those of the layers that are not ignored, each once.
std::vector<SharedCalibration> calibrations_in_use(const Plan& plan) {
  std::vector<SharedCalibration> all;
  for (const LayerPlan& layer : plan.layers) {
    for_each_codec(layer, [&](Side, const Codec&, const SharedCalibration& saved) {
      if (!layer.ignored && saved && std::ranges::count(all, saved) == 0) all.push_back(saved);
    });
  }
  return all;
}

}  // namespace

Calibrator::Calibrator(LanguageModel& model, FitText text, int64_t context)
    : model_(model), text_(std::move(text)), context_(context) {}

void Calibrator::cover(int64_t context) {
  if (std::exchange(context_, context) == context) return;
  captured_.erase(true);
  std::erase_if(made_, [](const auto& entry) { return follows_position(entry.first.second); });
}

bool Calibrator::is_among(std::span<const TextFingerprint> texts) const {
  return std::ranges::any_of(made_, [&](const auto& entry) {
    return std::ranges::count(texts, entry.second->texts.front()) > 0;
  });
}

const CalibrationText& Calibrator::captured_for(const Codec& codec, const Progress& progress) {
  if (text_.documents.empty())
    throw InputError(
        "there are too few tokens to calibrate a codec and still measure its error; use more "
        "tokens");
  const ModelFiles& files = model_.files();
  // Keys under RoPE can be turned to any position. Learned positions must be run.
  const bool repeats = follows_position(codec) && files.checkpoint.position_embedding.has_value();
  if (const auto known = captured_.find(repeats); known != captured_.end()) return known->second;
  std::vector<std::vector<int64_t>> documents = text_.documents;
  std::vector<int64_t>& first = documents.front();
  const int64_t length = std::min({context_, files.config.shape.context, kMostRepeatedTokens});
  for (size_t from = 0; repeats && std::ssize(first) < length; ++from) first.push_back(first[from]);
  return captured_[repeats] = {text_.name, capture_for_fits(model_, documents, progress)};
}

const SharedCalibration& Calibrator::calibration_for(Side side, const Codec& codec,
                                                     const Progress& progress) {
  const std::pair key(side, fitted_like(codec));
  if (const auto found = made_.find(key); found != made_.end()) return found->second;
  Preset alone;
  alone.codecs[side] = codec;
  return made_[key] = calibrated(alone, std::span(&captured_for(codec, progress), 1),
                                 model_.backend(), context_, progress)
                          .calibrations.front();
}

Plan Calibrator::completed(Plan plan, const Progress& progress) {
  plan.check_fits();
  for (LayerPlan& layer : plan.layers) {
    for_each_codec(layer, [&](Side side, const Codec& codec, SharedCalibration& calibration) {
      if (!layer.ignored && codec.needs_fit() && !calibration)
        calibration = calibration_for(side, codec, progress);
    });
  }
  return plan;
}

std::vector<Capture> capture_for_fits(LanguageModel& model,
                                      std::span<const std::vector<int64_t>> documents,
                                      const Progress& progress) {
  std::vector<DocumentToCapture> wanted;
  for (const std::vector<int64_t>& ids : documents)
    wanted.push_back({ids, spread_queries(std::ssize(ids), kQueriesForFits)});
  return model.capture(wanted, progress);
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
    for_each_codec(layer, [&](Side, const Codec&, SharedCalibration& saved) {
      if (std::ranges::count(unfair, saved) > 0) saved = {};
    });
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
