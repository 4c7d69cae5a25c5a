#include "core/measure/tuning/trials.h"

#include <algorithm>
#include <chrono>
#include <cmath>

#include "core/measure/errors/layer_attention.h"
#include "core/plan/preset/footprint.h"

namespace kvlens {
namespace {

/// Comparing logits takes about as long again as computing them.
constexpr double kHeadWork = 2;

double output_error(const CapturedLayer& captured, const LayerShape& shape,
                    const FittedLayer& fitted, Backend& backend) {
  SquaredError sum;
  for (const QueryError& row : attention_error(captured, shape, fitted, backend)) sum += row.output;
  return std::isnan(sum.nmse()) ? INFINITY : sum.nmse();
}

}  // namespace

TrialRunner::TrialRunner(LanguageModel& model, const Corpus& corpus, TokenRange part)
    : model_(model) {
  for (const TokenRange piece : corpus.pieces(part, model.shape().context)) {
    Window window = corpus.window(piece);
    if (window.scored.empty()) continue;
    if (window.ids.size() > longest_window_.size()) longest_window_ = window.ids;
    passes_.push_back(model.forward_pass(std::move(window)));
  }
}

void TrialRunner::set_keep(Keep keep) {
  if (std::exchange(results_.keep, keep) != keep) results_.entries.clear();
}

void TrialRunner::measure_attention(CacheSlot slot, const LayerPlan& plan,
                                    const Progress& progress) {
  for (const Side side : kSides) {
    const Placement placement = Placement::of(slot, plan, side);
    if (!placement.codec.is_lossy() || results_.entries.contains(placement)) continue;
    if (!capture_) capture_ = model_.capture(longest_window_, progress);
    progress.step("Measuring attention error", to_int(slot), std::ssize(capture_->layers));
    LayerPlan alone{plan.shape, placement.codecs()};
    alone.calibrations[side] = plan.calibrations[side];
    alone.rounding = placement.rounding;
    const double error =
        output_error(capture_->layers[slot], plan.shape,
                     fitted_layer(alone, results_.keep, model_.files()), model_.backend());
    results_.entries[placement] = {error};
    fits_[placement] = plan.calibrations[side];
  }
}

void TrialRunner::forget_other_fits(CacheSlot slot, const LayerPlan& plan) {
  for (const Side side : kSides) {
    const auto old = fits_.find(Placement::of(slot, plan, side));
    if (old == fits_.end() || !old->second || !plan.calibrations[side]) continue;
    if (old->second->layers.at(plan.shape.index) != *saved_fit(plan, side))
      results_.entries.erase(old->first);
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

std::vector<double> TrialRunner::run(std::span<const FittedPlan> plans, const Progress& progress) {
  const auto start = std::chrono::steady_clock::now();
  std::vector<double> means(plans.size());
  double positions = 0;
  for (const std::unique_ptr<ForwardPass>& pass : passes_) {
    const std::vector<Predictions> results = pass->run_trials(plans, progress);
    for (size_t at = 0; at < results.front().kl.size(); ++at) {
      if (std::isnan(results.front().kl[at])) continue;  // not scored
      for (size_t i = 0; i < plans.size(); ++i) means[i] += results[i].kl[at];
      ++positions;
    }
  }
  double work = work_from(LayerIndex{model_.shape().layer_count});  // the exact logits
  for (size_t i = 0; i < plans.size(); ++i) {
    means[i] /= positions;
    work += work_from(first_layer_to_run(plans[i], model_.shape()));
  }
  seconds_per_work_ =
      std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() / work;
  return means;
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
  const CacheSlot first{0};
  const auto middle = static_cast<CacheSlot>(count / 2);
  const auto last = static_cast<CacheSlot>(count - 1);
  const double last_kl = run(std::array{null_trial(last)}, named).front();
  const std::vector<double> others = run(std::array{null_trial(first), null_trial(middle)}, named);
  results_.null_trials = {{first, others[0]}, {middle, others[1]}, {last, last_kl}};
}

void TrialRunner::run_trials(std::span<const Placement> placements,
                             const std::function<LayerPlan(const Placement&)>& plan_of,
                             const Progress& progress) {
  std::vector<FittedPlan> plans;
  for (const Placement& placement : placements) {
    plans.emplace_back(model_.shape().layers.size())[placement.slot] =
        fitted_layer(plan_of(placement), results_.keep, model_.files());
  }
  const std::vector<double> means = run(plans, progress);
  for (size_t i = 0; i < means.size(); ++i) results_.entries.at(placements[i]).kl = means[i];
}

std::vector<Placement> shortlist(const SearchSpace& space, const Sensitivities& known,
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
    const double error = known.entries.at(placement).attention_error;
    if (std::isfinite(error))
      by_place[{placement.slot, placement.side}].push_back({placement, bytes_of(placement), error});
  }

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
  std::vector<Placement> chosen;
  for (const auto& [priority, placement] : queue) {
    if (priority.first == 0 || std::ssize(chosen) < count) chosen.push_back(placement);
  }
  std::ranges::sort(chosen);
  return chosen;
}

}  // namespace kvlens
