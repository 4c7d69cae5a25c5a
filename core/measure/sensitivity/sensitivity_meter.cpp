#include "core/measure/sensitivity/sensitivity_meter.h"

#include <algorithm>
#include <numeric>

#include "core/base/token_ranges.h"
#include "core/measure/sensitivity/corrections.h"
#include "core/runtime/codec/codec_table.h"

namespace kvlens {
namespace {

/// A block's graph is held for a whole window.
constexpr int64_t kLongestGradientWindow = 8192;
constexpr size_t kMostKnown = 16;
constexpr size_t kCorrectedBands = 2;
/// It needs no fit, runs at any head size, and errs little enough to stay in the quadratic range.
constexpr const char* kCorrectingCodec = "lloyd6_nc";

GradientEffort effort_on(Device device) {
  return device == Device::cuda ? GradientEffort{4, 2048} : GradientEffort{2, 512};
}

}  // namespace

std::vector<double> PlanSensitivity::kl(CacheSlot slot, Side side) const {
  const std::vector<double>& own = if_quantized[slot][side];
  return plan.layers[slot].ignored ? std::vector<double>(own.size()) : own;
}

double PlanSensitivity::predicted_kl() const {
  double sum = 0;
  for (const CacheSlot slot : plan.layers.indices()) {
    for (const Side side : kSides) {
      for (const double head : kl(slot, side)) sum += head;
    }
  }
  return sum;
}

Analysis with_kl(Analysis analysis, const PlanSensitivity& sensitivity) {
  for (const CacheSlot slot : analysis.if_quantized.indices()) {
    for (const Side side : kSides)
      analysis.if_quantized[slot][kl_of(side)] = sensitivity.if_quantized[slot][side];
  }
  analysis.kl_provenance = sensitivity.provenance;
  return analysis;
}

void SensitivityPart::add(const SensitivityPart& other) {
  for (size_t i = 0; i < uncorrected.size(); ++i) {
    for (const CacheSlot slot : uncorrected[i].if_quantized.indices()) {
      for (const Side side : kSides) {
        std::vector<double>& kl = uncorrected[i].if_quantized[slot][side];
        std::ranges::transform(kl, other.uncorrected[i].if_quantized[slot][side], kl.begin(),
                               std::plus());
      }
    }
  }
  for (size_t i = 0; i < trials.size(); ++i) {
    trials[i].predicted += other.trials[i].predicted;
    trials[i].measured.mean += other.trials[i].measured.mean;
    trials[i].measured.mean_square += other.trials[i].measured.mean_square;
  }
  noise_floor += other.noise_floor;
}

std::vector<TrialGroup> correcting_groups(size_t caches) {
  return trial_groups(caches, kCorrectedBands);
}

std::vector<PlanSensitivity> sensitivities_of(const SensitivityPart& whole) {
  std::vector<PlanSensitivity> all = whole.uncorrected;
  for (PlanSensitivity& one : all) {
    const std::vector<TrialGroup> groups = correcting_groups(one.if_quantized.size());
    for (size_t i = 0; i < groups.size(); ++i) {
      const auto& [predicted, measured] = whole.trials[i];
      const double correction =
          correction_from(predicted, measured.over(one.scored_tokens), whole.noise_floor);
      for (const CacheSlot slot : groups[i].caches) {
        for (double& head : one.if_quantized[slot][groups[i].side]) head *= correction;
      }
    }
  }
  return all;
}

SensitivityMeter::SensitivityMeter(LanguageModel& model, const Corpus& corpus, TokenRange part,
                                   FitText fit_text, int64_t window, Shard shard)
    : model_(model),
      text_name_(corpus.name),
      tokens_(std::span(corpus.ids).subspan(part.begin, part.size())),
      length_(part.size()),
      calibrator_(model, std::move(fit_text), window),
      effort_(effort_on(model.backend().device())),
      text_(model, corpus, part, std::min({window, model.shape().context, kLongestGradientWindow}),
            effort_, shard),
      known_(model.shape().layers.size()) {
  if (text_.longest_window() < 2) {
    throw InputError(
        "{}: sensitivities need a text of at least two tokens, or a chat with a reply within the "
        "context",
        corpus.name);
  }
}

void SensitivityMeter::run_correcting_trials(const Progress& progress) {
  const BySlot<LayerShape>& layers = model_.shape().layers;
  const Codec codec = find_codec(kCorrectingCodec).value();
  const std::vector<TrialGroup> groups = correcting_groups(layers.size());
  std::vector<FittedPlan> plans(groups.size(), FittedPlan(layers.size()));
  std::vector<double> predicted(groups.size());
  for (size_t i = 0; i < groups.size(); ++i) {
    for (const CacheSlot slot : groups[i].caches) {
      plans[i][slot] = fitted_layer(
          LayerPlan{layers[slot], {codec, codec}}.side_alone(groups[i].side), {}, model_.files());
      predicted[i] += text_.predict(slot, {&plans[i][slot], 1}, progress).front().total_kl();
    }
  }
  // In float32, rounding alone causes far less KL than this codec.
  const bool has_floor = model_.files().dtype != DType::float32;
  if (has_floor) plans.emplace_back(layers.size()).front().is_null_trial = true;
  const std::vector<KlMoments> measured =
      text_.kl_moments(plans, progress.renamed("Correcting the sensitivities with trials"));
  for (size_t i = 0; i < groups.size(); ++i) trials_.trials.push_back({predicted[i], measured[i]});
  trials_.noise_floor = has_floor ? measured.back().mean : 0;
}

BySide<std::vector<double>> SensitivityMeter::uncorrected(CacheSlot slot, const LayerPlan& plan,
                                                          Keep keep, const Progress& progress) {
  BySide<std::vector<double>> kl;
  std::vector<Side> unknown;
  std::vector<FittedLayer> fitted;
  for (const Side side : kSides) {
    const LayerPlan own = plan.side_alone(side);
    const std::deque<Known>& known = known_[slot][side];
    const auto found = std::ranges::find_if(
        known, [&](const Known& one) { return one.keep == keep && one.plan == own; });
    if (found != known.end()) {
      kl[side] = found->kl;
    } else {
      unknown.push_back(side);
      fitted.push_back(fitted_layer(own, keep, model_.files()));
    }
  }
  const std::vector<LayerLoss> losses = text_.predict(slot, fitted, progress);
  for (size_t i = 0; i < unknown.size(); ++i) {
    kl[unknown[i]] = losses[i].kl;
    kl[unknown[i]].resize(plan.shape.kv_heads);  // a shard may have no window
    std::deque<Known>& known = known_[slot][unknown[i]];
    known.push_back({plan.side_alone(unknown[i]), keep, kl[unknown[i]]});
    if (known.size() > kMostKnown) known.pop_front();
  }
  return kl;
}

PlanSensitivity SensitivityMeter::predict(const Plan& plan, const Progress& progress) {
  plan.check_fits();
  PlanSensitivity result{plan, {}, text_.scored(), text_.longest_window()};
  Plan whole = plan;
  for (LayerPlan& layer : whole.layers) layer.ignored = false;
  if (skip_calibrations(whole, [&](const Calibration& saved) {
        return tokens_in(tokens_.seen_by(saved.texts)) > length_ / 2;
      }))
    result.fit_notes = {kSkippedCalibrationNote};
  whole = calibrator_.completed(whole, progress);
  std::ranges::move(calibration_notes(whole), std::back_inserter(result.fit_notes));

  if (trials_.trials.empty()) run_correcting_trials(progress);
  for (const CacheSlot slot : whole.layers.indices()) {
    progress.step("Predicting each head's KL", to_int(slot), std::ssize(whole.layers));
    result.if_quantized.push_back(uncorrected(slot, whole.layers[slot], plan.keep, progress));
  }
  result.provenance = fmt::format(
      "Estimated from {} backward passes and {} trials on {} scored tokens of {}.", effort_.passes,
      trials_.trials.size(), text_.scored(), model_.provenance(text_name_));
  return result;
}

SensitivityPart SensitivityMeter::run(std::span<const Plan> plans, const Progress& progress) {
  std::vector<PlanSensitivity> all;
  for (const Plan& plan : plans) all.push_back(predict(plan, progress));
  return {std::move(all), trials_.trials, trials_.noise_floor};
}

}  // namespace kvlens
