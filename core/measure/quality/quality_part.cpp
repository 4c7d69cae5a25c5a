#include "core/measure/quality/quality_part.h"

#include <algorithm>

#include "core/base/token_ranges.h"
#include "core/measure/quality/cache_audit.h"
#include "core/plan/preset/footprint.h"

namespace kvlens {
namespace {

void append(Predictions& to, const Predictions& more) {
  std::ranges::copy(more.kl, std::back_inserter(to.kl));
  std::ranges::copy(more.log_probability, std::back_inserter(to.log_probability));
  std::ranges::copy(more.choices, std::back_inserter(to.choices));
}

/// A window's last position has no token to predict.
double perplexity_of(const Predictions& predictions, std::span<const TokenRange> positions) {
  std::vector<double> known;
  std::ranges::copy_if(items_in(predictions.log_probability, positions), std::back_inserter(known),
                       [](float value) { return !std::isnan(value); });
  return std::exp(-mean_of(known));
}

void add_figures(Quality& quality) {
  const Baseline& baseline = *quality.baseline;
  const Predictions& own = quality.predictions;
  const Predictions& exact = baseline.predictions;
  const std::vector<TokenRange> judged = quality.judged();
  quality.summarize_kl();
  quality.bits_per_value = footprint(quality.plan, quality.window).bits_per_value();
  quality.kl_mean = mean_of(items_in(own.kl, judged));
  quality.kl_interval = baseline.interval_of(own.kl, judged);
  std::vector<double> agrees(baseline.ids.size());
  for (size_t at = 0; at < agrees.size(); ++at) {
    agrees[at] = static_cast<double>(std::isfinite(own.kl[at]) &&
                                     own.choices[at][0].token == exact.choices[at][0].token);
  }
  quality.top1_agreement = mean_of(items_in(agrees, judged));
  quality.perplexity = std::isinf(quality.kl_max) ? INFINITY : perplexity_of(own, judged);
  quality.baseline_perplexity = perplexity_of(exact, judged);
}

void check_has_effect(const Quality& quality) {
  const Plan& plan = quality.plan;
  const bool is_lossy =
      quality.quantized_values > 0 || std::ranges::any_of(plan.layers, &LayerPlan::rounds_operands);
  if (is_lossy &&
      std::ranges::max(items_in(quality.predictions.kl, quality.baseline->scored)) == 0) {
    throw std::runtime_error(
        fmt::format("{}: {} values were quantized, but no prediction changed at all. This does not "
                    "show that the codec is lossless: on this input, the model's output does not "
                    "depend on what the codec loses",
                    plan.name, quality.quantized_values));
  }
}

}  // namespace

std::shared_ptr<const Baseline> baseline_of(const QualityPart& whole) {
  Baseline baseline = whole.layout;
  for (const auto& [window, runs] : whole.windows) append(baseline.predictions, runs.back());
  baseline.perplexity = perplexity_of(baseline.predictions, baseline.scored);
  return std::make_shared<const Baseline>(std::move(baseline));
}

std::vector<SharedQuality> qualities_of(const QualityPart& whole,
                                        const std::shared_ptr<const Baseline>& baseline) {
  std::vector<SharedQuality> all;
  for (Quality quality : whole.qualities) {
    const Plan& plan = quality.plan;
    CacheAudit audit(plan);
    for (const auto& [window, runs] : whole.windows) {
      const Predictions& own = runs[all.size()];
      append(quality.predictions, own);
      audit.add(own.log, plan, std::ssize(own.kl), baseline->window_starts[window]);
    }
    audit.check(plan);
    quality.baseline = baseline;
    quality.predictions.log.quantized_values = audit.by_slot();
    quality.quantized_values = audit.quantized_values();
    add_figures(quality);
    check_has_effect(quality);
    if (is_noisy(quality.kl_mean, baseline->noise_kl)) {
      quality.warnings.push_back(
          fmt::format("The model's own rounding causes a KL of about {:.1e}, which is over a tenth "
                      "of this preset's. Run the model in float32 to measure the preset alone.",
                      baseline->noise_kl));
    }
    std::ranges::move(audit.warnings(plan), std::back_inserter(quality.warnings));
    all.push_back(std::make_shared<const Quality>(std::move(quality)));
  }
  return all;
}

}  // namespace kvlens
