#include "core/measure/tuning/kept_tokens.h"

#include <algorithm>
#include <cmath>

#include "core/deploy/engines/allocation.h"
#include "core/deploy/engines/served.h"
#include "core/measure/tuning/search_space.h"
#include "core/runtime/codec/staged_layout.h"

namespace kvlens {
namespace {

/// The KL that a plan has with one bit per value fewer, over its own.
constexpr double kKlPerBit = 3.9;
/// Beyond this share of a window, kept tokens would look better than they are in a long sequence.
constexpr int64_t kWindowsPerKeep = 8;
constexpr auto kFirstChoices = std::to_array<int64_t>({0, 4});
constexpr auto kLastChoices = std::to_array<int64_t>({0, 4, 16, 32, 64, 128, 256, 512});

std::vector<Keep> keeps_to_try(const Scope& scope, int64_t window) {
  std::vector<Keep> keeps{scope.keep};
  for (const int64_t first : kFirstChoices) {
    for (const int64_t last : kLastChoices) {
      // The first few tokens cost next to nothing, so it is not worth trying the last without them.
      if (scope.chooses_first && scope.chooses_last && first == 0) continue;
      const Keep keep{scope.chooses_first ? first : scope.keep.first,
                      scope.chooses_last ? last : scope.keep.last};
      const int64_t chosen =
          std::max(scope.chooses_first ? first : 0, scope.chooses_last ? last : 0);
      if (chosen * kWindowsPerKeep <= window && std::ranges::count(keeps, keep) == 0)
        keeps.push_back(keep);
    }
  }
  return keeps;
}

Plan uniform_plan(const ModelShape& shape, double bits) {
  Preset preset;
  for (const Side side : kSides) {
    const int dim = shape.layers.front().dim[side];
    preset.codecs[side] = std::ranges::min(own_codecs()[side], {}, [&](const Codec& codec) {
      return std::abs(8 * block_size(codec, dim).bytes_per_token() / dim - bits);
    });
  }
  return resolve(preset, shape);
}

Allocation size_with(Plan plan, Keep keep, const Goal& goal) {
  plan.keep = keep;
  const Deployment& deployment = goal.scope.engine_options.deployment;
  return allocation(served_by(std::move(plan), goal.scope.engine, deployment), deployment,
                    goal.context);
}

}  // namespace

Keep choose_keep(const Goal& goal, double bits, int64_t spare_bytes, const ModelFiles& model,
                 TrialText& text, Calibrator& calibrator, const Progress& progress) {
  std::vector<Keep> keeps = keeps_to_try(goal.scope, text.longest_window());
  const Plan smallest = uniform_plan(model.config.shape, 0);
  const int64_t most_bytes = size_with(smallest, goal.scope.keep, goal).bytes + spare_bytes;
  std::erase_if(keeps,
                [&](Keep keep) { return size_with(smallest, keep, goal).bytes > most_bytes; });
  if (keeps.size() < 2) return goal.scope.keep;

  const Plan plan = calibrator.completed(uniform_plan(model.config.shape, bits), progress);
  std::vector<double> scores(keeps.size());
  for (const CacheSlot slot : plan.layers.indices()) {
    std::vector<FittedLayer> plans(keeps.size(), fitted_layer(plan.layers[slot], {}, model));
    for (size_t i = 0; i < keeps.size(); ++i) plans[i].keep = {keeps[i], keeps[i]};
    const std::vector<LayerLoss> losses = text.predict(slot, plans, progress);
    progress.step("Choosing the unquantized tokens", to_int(slot), std::ssize(plan.layers));
    // An early query reads mostly kept tokens, which a query of a long sequence does not.
    for (size_t i = 0; i < keeps.size(); ++i) scores[i] += losses[i].late_kl;
  }
  for (size_t i = 0; i < keeps.size(); ++i)
    scores[i] *= std::pow(kKlPerBit, size_with(plan, keeps[i], goal).bits_per_value());
  return keeps[std::ranges::min_element(scores) - scores.begin()];
}

}  // namespace kvlens
