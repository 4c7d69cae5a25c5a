#include "core/measure/tuning/trials.h"

#include <algorithm>
#include <chrono>
#include <cmath>

#include "core/measure/sensitivity/corrections.h"
#include "core/plan/preset/footprint.h"

namespace kvlens {
namespace {

/// Comparing logits takes about as long again as computing them.
constexpr double kHeadWork = 2;

constexpr int64_t kFloorTokensOnCpu = 256;

/// A search sums over layers, which evens out the noise of a small sample.
GradientEffort search_effort(Device device) {
  return device == Device::cuda ? GradientEffort{4, 1024} : GradientEffort{2, 256};
}

std::vector<TrialRunner::Trial> banded_trials(const SearchSpace& space, const Assignment& likely,
                                              int count) {
  std::vector<TrialRunner::Trial> trials;
  for (const auto& [side, slots] :
       trial_groups(likely.options.size(), std::max(count, 0) / kSides.size())) {
    TrialRunner::Trial trial;
    for (const CacheSlot slot : slots) {
      const BySide<Codec>& codecs = space.codecs(likely, slot);
      if (codecs[side].is_lossy()) trial.push_back(space.placement(slot, codecs, side));
    }
    if (!trial.empty()) trials.push_back(std::move(trial));
  }
  return trials;
}

}  // namespace

TrialRunner::TrialRunner(LanguageModel& model, const Corpus& corpus, TokenRange part)
    : model_(model),
      text_(model, corpus, part, model.shape().context, search_effort(model.backend().device())) {
  if (model.backend().device() == Device::cpu)
    start_of_text_.emplace(model, corpus, corpus.start_with(kFloorTokensOnCpu, part),
                           model.shape().context);
}

void TrialRunner::set_keep(Keep keep) {
  if (std::exchange(results_.keep, keep) == keep) return;
  results_.entries.clear();
  results_.corrections.clear();
  measured_.clear();
}

void TrialRunner::predict(std::span<const Placement> placements, const PlanOf& plan_of,
                          const Progress& progress) {
  std::vector<std::pair<Placement, SharedCalibration>> unknown;
  std::vector<FittedLayer> plans;
  for (const Placement& placement : placements) {
    const LayerPlan plan = plan_of(placement);
    const SharedCalibration& fit = plan.calibrations[placement.side];
    // An engine's scales may differ from those of the codec alone.
    if (results_.entries.contains(placement) &&
        (!fit || fits_[placement].get() == fit.get() ||
         fits_[placement]->layers.at(plan.shape.index) == fit->layers.at(plan.shape.index)))
      continue;
    unknown.emplace_back(placement, fit);
    plans.push_back(fitted_layer(plan, results_.keep, model_.files()));
  }
  if (unknown.empty()) return;
  const std::vector<LayerLoss> losses = text_.predict(placements.front().slot, plans, progress);
  for (size_t i = 0; i < unknown.size(); ++i) {
    const Placement& placement = unknown[i].first;
    results_.entries[placement] = {losses[i].output.nmse(), {}, losses[i].total_kl()};
    fits_[placement] = unknown[i].second;
    std::erase_if(measured_, [&](const auto& trial) {
      return std::ranges::count(trial.first, placement) > 0;
    });
  }
}

double TrialRunner::work_from(LayerIndex first_layer) const {
  const ModelFiles& files = model_.files();
  double work = kHeadWork * static_cast<double>(files.config.vocabulary * files.config.hidden);
  for (const LayerIndex index : model_.shape().layer_indices()) {
    if (index >= first_layer)
      work += static_cast<double>(files.checkpoint.layers[index].parameters_per_token);
  }
  return work;
}

double TrialRunner::expected_seconds(LayerIndex first_layer) const {
  return seconds_per_work_ * work_from(first_layer);
}

size_t TrialRunner::batch_size() const {
  return model_.backend().device() == Device::cuda ? 24 : 12;
}

std::vector<TrialKl> TrialRunner::run(TrialText& text, std::span<const FittedPlan> plans,
                                      const Progress& progress) {
  const auto start = std::chrono::steady_clock::now();
  std::vector<TrialKl> measured = text.run_trials(plans, progress);
  double work = work_from(LayerIndex{model_.shape().layer_count});  // the exact logits
  for (const FittedPlan& plan : plans) work += work_from(first_layer_to_run(plan, model_.shape()));
  work *= static_cast<double>(text.scored()) / static_cast<double>(text_.scored());
  seconds_per_work_ =
      std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() / work;
  return measured;
}

void TrialRunner::run_null_trials(const Progress& progress) {
  if (!results_.null_trials.empty()) return;
  const size_t count = model_.shape().layers.size();
  const auto null_trial = [&](CacheSlot slot) {
    FittedPlan plan(count);
    plan[slot].is_null_trial = true;
    return plan;
  };
  // The first run also prepares the exact states, so it would time the device badly.
  const Progress named = progress.renamed("Measuring the noise floor");
  TrialText& text = start_of_text_ ? *start_of_text_ : text_;
  const CacheSlot first{0};
  const auto middle = static_cast<CacheSlot>(count / 2);
  const auto last = static_cast<CacheSlot>(count - 1);
  const double last_kl = run(text, std::array{null_trial(last)}, named).front().mean;
  const std::vector<TrialKl> others =
      run(text, std::array{null_trial(first), null_trial(middle)}, named);
  results_.null_trials = {{first, others[0].mean}, {middle, others[1].mean}, {last, last_kl}};
}

void TrialRunner::run_trials(std::span<const Trial> trials, const PlanOf& plan_of,
                             const Progress& progress) {
  std::vector<FittedPlan> plans;
  for (const Trial& trial : trials) {
    FittedPlan& plan = plans.emplace_back(model_.shape().layers.size());
    for (const Placement& placement : trial)
      plan[placement.slot] = fitted_layer(plan_of(placement), results_.keep, model_.files());
  }
  const std::vector<TrialKl> measured = run(text_, plans, progress);
  for (size_t i = 0; i < measured.size(); ++i) {
    measured_[trials[i]] = measured[i];
    if (trials[i].size() == 1) results_.entries.at(trials[i].front()).kl = measured[i].mean;
  }
}

void TrialRunner::correct_by(std::span<const Trial> trials) {
  results_.corrections.clear();
  for (const Trial& trial : trials) {
    if (trial.size() == 1 || !was_run(trial)) continue;
    double predicted = 0;
    for (const Placement& placement : trial) predicted += results_.entries.at(placement).estimate();
    const auto [first, last] = std::pair(trial.front().slot, trial.back().slot);
    const double factor =
        correction_from(predicted, measured_.at(trial), results_.noise_floor(first));
    for (CacheSlot slot = first; slot <= last; slot = next_slot(slot))
      results_.corrections[{slot, trial.front().side}] = factor;
  }
}

std::vector<TrialRunner::Trial> shortlist(const SearchSpace& space, const Sensitivities& known,
                                          const Assignment& likely, int64_t context, int count) {
  struct Option {
    Placement placement;
    int64_t bytes;
    double error;
  };
  const auto bytes_of = [&](const Placement& placement) {
    return footprint(space.layer_plan(placement), placement.side, space.keep(), context).bytes;
  };
  std::map<std::pair<CacheSlot, Side>, std::vector<Option>> by_place;
  for (const Placement& placement : space.placements()) {
    const double error = known.entries.at(placement).estimate();
    if (std::isfinite(error))
      by_place[{placement.slot, placement.side}].push_back({placement, bytes_of(placement), error});
  }
  if (count < std::ssize(by_place)) return banded_trials(space, likely, count);

  std::multimap<std::pair<size_t, double>, Placement> queue;  // by round, the largest error first
  for (const auto& [place, options] : by_place) {
    const int64_t likely_bytes =
        bytes_of({place.first, place.second, space.codecs(likely, place.first)[place.second]});
    std::vector<Option> ranked = options;
    std::ranges::stable_sort(ranked, {}, [&, &all = options](const Option& own) {
      const bool is_beaten = std::ranges::any_of(all, [&](const Option& other) {
        return other.bytes <= own.bytes && other.error < own.error;
      });
      return std::tuple(is_beaten, std::abs(own.bytes - likely_bytes), own.bytes);
    });
    for (size_t round = 0; round < ranked.size(); ++round)
      queue.emplace(std::pair(round, -ranked[round].error), ranked[round].placement);
  }
  std::vector<TrialRunner::Trial> chosen;
  for (const auto& [priority, placement] : queue) {
    if (std::ssize(chosen) < count) chosen.push_back({placement});
  }
  std::ranges::sort(chosen);
  return chosen;
}

}  // namespace kvlens
