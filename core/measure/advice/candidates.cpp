// The plans that advice considers, and what they need.

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "core/base/error.h"
#include "core/deploy/engines/export.h"
#include "core/deploy/engines/served.h"
#include "core/measure/advice/advice.h"
#include "core/plan/preset/carry_over.h"
#include "core/plan/preset/preset_library.h"
#include "core/runtime/codec/codec_table.h"

namespace kvlens {
namespace {

/// Engines run no more sequences at once by default.
constexpr int64_t kMostTimedSequences = 256;
/// Whole pages and blocks may leave a plan of half the size this far from twice the tokens.
constexpr double kPageSlack = 0.995;

/// The engine's built-in of that setting, which has any layers that the engine skips with it.
Preset preset_of(const EngineSetting& setting, const Engine& engine, const ModelShape& shape) {
  if (engine.loads_plans()) return *find_builtin(setting.name, shape);
  const auto is_it = [&](const Preset& builtin) {
    return builtin.keep == Keep() &&
           std::ranges::all_of(resolve(builtin, shape).layers, [&](const LayerPlan& layer) {
             return layer.codecs == setting.codecs_for(layer.shape) && !layer.arithmetic.is_lossy();
           });
  };
  // The engine's own name comes first, and another engine's last.
  const auto rank = [&](const Preset& builtin) {
    return builtin.target == engine.name ? 0 : builtin.target.empty() ? 1 : 2;
  };
  std::optional<Preset> found;
  for (const Preset& builtin : builtin_presets(shape)) {
    if (builtin.codecs == setting.codecs && (!found || rank(builtin) < rank(*found)) &&
        is_it(builtin))
      found = builtin;
  }
  if (found) return *found;
  Preset preset;
  const auto [key, value] = setting.codecs;
  preset.name = key == value ? label_of(key) : label_of(key) + "/" + label_of(value);
  preset.codecs = setting.codecs;
  preset.target = engine.name;
  return preset;
}

/// False if it needs fits that cannot be had.
bool add_fits(Preset& preset, const EngineSetting& setting, const CalibrateCodec& calibrate) {
  for (const Side side : kSides) {
    if (setting.loads_scales || !preset.codecs[side].needs_fit()) continue;
    if (!calibrate) return false;
    preset.calibrations.push_back(calibrate(side, preset.codecs[side]));
  }
  if (setting.shares_scales && preset.calibrations.size() == 2)
    preset.calibrations = with_shared_scales(preset.calibrations);
  return true;
}

void set_needs(Advice& advice, const Capacity& today) {
  const Deployment& deployment = advice.question.deployment();
  const double multiple = advice.question.goal.capacity.value_or(0);
  const auto times = [](double factor, int64_t count) {
    return static_cast<int64_t>(
        std::ceil(std::min(factor * static_cast<double>(count), 0x1p60) - 1e-9));
  };
  advice.needed_sequences = std::max<int64_t>(deployment.batch, times(multiple, today.sequences));
  advice.needed_tokens =
      std::max(deployment.batch * deployment.context, times(kPageSlack * multiple, today.tokens));
  advice.timed_batch = static_cast<int>(std::clamp<int64_t>(
      std::min(advice.needed_sequences, today.sequences), 1, kMostTimedSequences));
  if (!advice.question.goal.capacity && deployment.batch > 1) advice.timed_batch = deployment.batch;
}

}  // namespace

Candidate candidate_for(Candidate::Kind kind, Preset preset, const Advice& advice,
                        const ModelShape& shape) {
  const AdviceQuestion& question = advice.question;
  Deployment deployment = question.deployment();
  const Estimate estimate(preset, shape, deployment);
  const std::optional<Capacity> capacity = estimate.capacity();
  if (!capacity) {
    throw InputError(
        "{}: the size of its weights is unknown, so its capacity is too; give that size "
        "(--weights-gib)",
        shape.name);
  }
  Plan plan = resolve_served(preset, shape, deployment);
  const bool is_served =
      plan.fit_errors.empty() && export_blockers(plan, question.engine(), question.options).empty();
  deployment.batch = advice.timed_batch;
  const Times times = Estimate(preset, shape, deployment).times(deployment.context);
  return {.kind = kind,
          .preset = std::move(preset),
          .plan = std::move(plan),
          .is_served = is_served,
          .bits_per_value = estimate.cache(deployment.context).bits_per_value(),
          .capacity = *capacity,
          .decode_step = times.decode_step,
          .prefill_tokens_per_second = times.prefill_tokens_per_second};
}

std::vector<Candidate> plugin_candidates(const Advice& advice, const ModelShape& shape) {
  std::vector<Candidate> all;
  if (&advice.question.engine() != kPlugin.host) return all;
  Advice with_plugin{.question = advice.question, .timed_batch = advice.timed_batch};
  with_plugin.question.options.deployment.target = {&kPlugin};
  for (const Preset& builtin : builtin_presets(shape)) {
    if (!builtin.codecs.key.is_graded()) continue;
    Candidate own = candidate_for(Candidate::Kind::stock, builtin, with_plugin, shape);
    if (own.is_served && advice.has_room(own)) all.push_back(std::move(own));
  }
  std::ranges::stable_sort(all, std::greater(), &Candidate::bits_per_value);
  return all;
}

void calibrate_candidate(Candidate& candidate, const ModelShape& shape,
                         const CalibrateCodec& calibrate) {
  add_fits(candidate.preset, {}, calibrate);
  candidate.plan = resolve_served(candidate.preset, shape, {{engine_of(candidate.plan)}});
}

Advice estimated_advice(const AdviceQuestion& question, const ModelShape& shape,
                        const CalibrateCodec& calibrate) {
  if (question.deployment().target.engine == nullptr)
    throw InputError("advice is for one engine; choose the one that you serve with (--target)");
  if (question.deployment().context > shape.context) {
    throw InputError("{}: a context of {} tokens is longer than the model's maximum of {}",
                     shape.name, question.deployment().context, shape.context);
  }
  const Engine& engine = question.engine();
  Advice advice{question};
  set_needs(advice, candidate_for(Candidate::Kind::today, question.today, advice, shape).capacity);
  advice.candidates = {candidate_for(Candidate::Kind::today, question.today, advice, shape)};
  advice.today().plan.check_fits();
  for (const EngineSetting& setting : engine.settings(resolve({}, shape), question.options)) {
    if (setting.use == EngineSetting::Use::rare ||
        (setting.needs_fork && !question.options.vllm_fork))
      continue;
    Preset preset = preset_of(setting, engine, shape);
    // The plugin's sizes do not depend on the fits, and its export can calibrate.
    if (!add_fits(preset, setting, calibrate) && !engine.loads_plans()) continue;
    Candidate stock = candidate_for(Candidate::Kind::stock, std::move(preset), advice, shape);
    stock.needs_build = setting.use == EngineSetting::Use::needs_build;
    const auto is_same = [&](const Candidate& known) {
      return known.plan.acts_like(stock.plan) ||
             (std::ranges::none_of(known.plan.layers, &LayerPlan::quantized) &&
              std::ranges::none_of(stock.plan.layers, &LayerPlan::quantized));
    };
    if (stock.is_served && std::ranges::none_of(advice.candidates, is_same))
      advice.candidates.push_back(std::move(stock));
  }
  std::ranges::stable_sort(advice.candidates.begin() + 1, advice.candidates.end(), std::greater(),
                           &Candidate::bits_per_value);
  return advice;
}

}  // namespace kvlens
