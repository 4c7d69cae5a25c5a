#include "core/measure/tuning/tuner.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "core/base/error.h"
#include "core/deploy/engines/export.h"
#include "core/deploy/engines/loaded_scales.h"
#include "core/measure/tuning/kept_tokens.h"
#include "core/plan/preset/preset_library.h"
#include "core/runtime/codec/codec_table.h"

namespace kvlens {
namespace {

constexpr int kNullTrials = 3;
/// What the runs of one stage of a search may sum to, by default.
constexpr int64_t kTokensPerStageOnCpu = 8192;
constexpr double kGibibyte = 1 << 30;
/// Where the trials centre for a KL limit, whose size is not known before them.
constexpr double kTypicalBits = 4.5;

/// The built-in presets that are shown beside the frontier.
constexpr std::array kBuiltIns{"fp8",
                               "int8_per_token_head",
                               "int4_per_token_head",
                               "turboquant_k8v4",
                               "turboquant_4bit_nc",
                               "turboquant_k3v4_nc",
                               "turboquant_3bit_nc",
                               "q8_0",
                               "q4_0",
                               "kivi4",
                               "kivi2",
                               "lens4",
                               "lens3",
                               "lens2"};

/// Rounded up, so that the figure in a message is one that works.
double rounded_up(double value) {
  const double unit = std::pow(10.0, std::floor(std::log10(value)) - 3);
  return std::ceil(value / unit) * unit;
}

int64_t byte_limit(const Goal& goal, const PlanSizes& sizes) {
  const Budget& budget = goal.budget;
  const auto values = static_cast<double>(sizes.values());
  const double bytes =
      budget.kind == Budget::Kind::gibibytes
          ? budget.limit * kGibibyte
          : (budget.kind == Budget::Kind::bits ? budget.limit : kTypicalBits) * values / 8;
  // No plan takes 64 bits a value; and a limit that was typed as a plan's exact size must admit it.
  return static_cast<int64_t>(std::min(bytes, 8 * values) * (1 + 1e-12));
}

void check_reachable(const Goal& goal, const PlanSizes& sizes, const Frontier& frontier) {
  if (frontier.empty())
    throw OutOfReach("every plan in this search overflows in some layer; allow other codecs");
  const auto smallest = static_cast<double>(frontier.front().bytes);
  if (goal.budget.kind == Budget::Kind::kl || frontier.front().bytes <= byte_limit(goal, sizes))
    return;
  const bool in_bits = goal.budget.kind == Budget::Kind::bits;
  throw OutOfReach(
      "no plan{}{} fits in {:g} {unit} at {} tokens; the smallest possible budget is {:.4g} {unit}",
      goal.scope.engine != nullptr ? fmt::format(" that {} serves", goal.scope.engine->title) : "",
      goal.scope.pins.empty() ? "" : " with these pins", goal.budget.limit, goal.context,
      rounded_up(in_bits ? 8 * smallest / static_cast<double>(sizes.values())
                         : smallest / kGibibyte),
      fmt::arg("unit", in_bits ? "bits per value" : "GiB"));
}

/// A codec that has next to nothing to do in the trials would seem to cost nothing.
void check_trials_quantize(const SearchSpace& space, int64_t window, int64_t context) {
  for (const Placement& placement : space.placements()) {
    const Keep keep = keep_of(placement.codec, space.keep());
    const LayerPlan layer = space.layer_plan(placement);
    const int64_t quantized = tokens_read_quantized(keep, layer.shape.attention, {0, window});
    if (4 * quantized >= window || footprint(layer, space.keep(), context).quantized_values == 0)
      continue;
    throw InputError(
        "with {} and the tokens that stay unquantized, a trial of {} tokens would quantize only {} "
        "of them; use more tokens per trial",
        label_of(placement.codec), window, quantized);
  }
}

/// Whole plans are read in windows as long as the trials', but a chat is never cut.
int64_t window_for_plans(const Corpus& corpus, const TextSplit& split, int64_t context) {
  if (corpus.has_chats()) return context;
  return std::min(split.trials.size() + corpus.documents.front().bos_prefix, context);
}

CostOf costs_in(const Sensitivities& known) {
  return [&known, costs = std::map<Placement, double>()](const Placement& placement) mutable {
    const auto [entry, is_new] = costs.try_emplace(placement);
    return is_new ? entry->second = known.cost(placement) : entry->second;
  };
}

/// As many as run in a minute or so, null trials included.
int default_trials(Device device, int64_t tokens) {
  constexpr int64_t kMostTrials = 177;
  constexpr int64_t kFewestTrials = 4;
  const int64_t affordable = device == Device::cuda ? kMostTrials : kTokensPerStageOnCpu / tokens;
  return kNullTrials + static_cast<int>(std::clamp(affordable, kFewestTrials, kMostTrials));
}

}  // namespace

std::vector<std::string> Tuning::warnings() const {
  std::vector<std::string> all = chosen ? chosen->quality->warnings : std::vector<std::string>();
  if (chosen && std::ranges::count(chosen->quality->fit_notes, kSkippedCalibrationNote) > 0) {
    all.emplace_back(
        "The preset was calibrated on the same text that this plan is scored on, so the KL was "
        "measured with another calibration. To measure the saved calibration, tune on a different "
        "text.");
  }
  if (split.is_cut_short) {
    all.emplace_back(
        "The text is short, so the trials score fewer tokens than you asked for. The rest of it is "
        "held out.");
  }
  if (goal.scope.base &&
      std::ranges::any_of(resolve(*goal.scope.base, space->shape()).layers,
                          [](const LayerPlan& layer) { return layer.arithmetic.is_lossy(); }))
    all.emplace_back(
        "Only the cache is tuned. The tuned plan does not quantize queries and softmax "
        "probabilities, although the preset does.");
  const int64_t measured_at = chosen ? chosen->quality->window : split.trials.size();
  if (goal.budget.kind == Budget::Kind::kl && goal.context > measured_at) {
    all.push_back(
        fmt::format("KL was measured at {} tokens, and is often higher at {}. Check it at that "
                    "length with `evaluate`.",
                    measured_at, goal.context));
  }
  const auto drowned = std::ranges::count_if(sensitivities.entries, [&](const auto& entry) {
    return entry.second.kl.value_or(INFINITY) < 2 * sensitivities.noise_floor(entry.first.slot);
  });
  if (2 * drowned > trials)
    all.push_back(
        fmt::format("{} of {} trials are near the noise floor, so their ranking is unreliable. "
                    "Running the model in a more precise dtype lowers the floor.",
                    drowned, trials));
  return all;
}

Tuner::Tuner(LanguageModel& model, const Corpus& corpus, TextSplit split, FitText fit_text)
    : model_(model),
      text_name_(corpus.name),
      split_(split),
      trial_tokens_(std::span(corpus.ids).subspan(split.trials.begin, split.trials.size())),
      calibrator_(model, std::move(fit_text), model.shape().context),
      runner_(model, corpus, split.trials),
      refinement_(model, calibrator_, corpus, split.refinement,
                  window_for_plans(corpus, split, model.shape().context)),
      held_out_(model, calibrator_, corpus, split.held_out,
                window_for_plans(corpus, split, model.shape().context)) {}

void Tuner::lay_out(const Goal& goal, const Progress& progress) {
  const ModelShape& shape = model_.shape();
  calibrator_.cover(goal.context);
  const SearchSpace::Calibrate calibrate = [&](Side side, const Codec& codec) {
    // An engine takes a checkpoint's scales if it has some.
    if (const Engine* engine = goal.scope.engine) {
      Preset loaded;
      loaded.codecs = {codec, codec};
      loaded = with_loaded_scales(loaded, shape, *engine);
      if (SharedCalibration own = find_calibration(loaded.calibrations, side, codec)) return own;
    }
    return calibrator_.calibration_for(side, codec, progress);
  };
  const auto space = std::make_shared<SearchSpace>(goal.scope, shape, calibrate);
  sizes_.reset();
  space_ = space;
  PlanSizes& sizes = sizes_.emplace(*space, goal.context);
  check_reachable(goal, sizes, frontier_of(sizes, [&](const Placement&) {
                    progress.step("Sizing the plans");
                    return 0;
                  }));
  check_trials_quantize(*space, runner_.text().longest_window(), goal.context);
  space->calibrate(calibrate);
}

LayerPlan Tuner::for_trials(LayerPlan layer, const Progress& progress) {
  for (const Side side : kSides) {
    SharedCalibration& saved = layer.calibrations[side];
    if (!saved || trial_tokens_.seen_by(saved->texts).empty()) continue;
    // Without a tokenizer, the calibrator has no other text either.
    if (model_.files().tokenizer)
      saved = calibrator_.calibration_for(side, layer.codecs[side], progress);
  }
  return layer;
}

void Tuner::choose_kept_tokens(Goal& goal, const Progress& progress) {
  auto known = std::ranges::find(chosen_keeps_, goal, &std::pair<Goal, Keep>::first);
  if (known == chosen_keeps_.end()) {
    PlanSizes& sizes = sizes_.value();
    const int64_t limit = byte_limit(goal, sizes);
    const int64_t smallest = frontier_of(sizes, [](const Placement&) { return 0; }).front().bytes;
    const Keep keep =
        choose_keep(goal, Footprint{limit, sizes.values()}.bits_per_value(), limit - smallest,
                    model_.files(), runner_.text(), calibrator_, progress);
    known = chosen_keeps_.emplace(known, goal, keep);
  }
  if (std::exchange(goal.scope.keep, known->second) != known->second) lay_out(goal, progress);
}

void Tuner::predict(std::span<const Placement> placements, const TrialRunner::PlanOf& plan_of,
                    const Progress& progress) {
  const auto fair_plan_of = [&](const Placement& placement) {
    return for_trials(plan_of(placement), progress);
  };
  for (auto first = placements.begin(); first != placements.end();) {
    const CacheSlot slot = first->slot;
    const auto end = std::ranges::upper_bound(placements, slot, {}, &Placement::slot);
    runner_.predict({std::exchange(first, end), end}, fair_plan_of, progress);
    progress.step("Predicting each codec's KL", to_int(slot), std::ssize(model_.shape().layers));
  }
}

size_t Tuner::most_plans() const {
  constexpr int64_t kFewestPlans = 4;
  if (model_.backend().device() == Device::cuda) return std::numeric_limits<size_t>::max();
  return std::max(kTokensPerStageOnCpu / split_.held_out.size(), kFewestPlans);
}

/// The first of `kBuiltIns`, and those others that are nearest to the chosen plan in size.
std::vector<Preset> Tuner::built_ins_beside(const Tuning& tuning) const {
  const int64_t own = tuning.size_of(tuning.chosen.value().quality->plan).bytes;
  std::multimap<int64_t, Preset> by_distance;
  for (const char* name : kBuiltIns) {
    Preset preset = *find_builtin(name, model_.shape());
    preset.keep = tuning.goal.scope.keep;
    // Its own engine has no unquantized tokens.
    if (tuning.goal.scope.engine == &kPlugin) preset.target = kPlugin.name;
    const int64_t distance = std::abs(tuning.size_of(space_->served(preset)).bytes - own);
    by_distance.emplace(by_distance.empty() ? -1 : distance, std::move(preset));
  }
  std::vector<Preset> nearest;
  for (auto& [distance, preset] : by_distance) {
    if (nearest.size() < most_plans()) nearest.push_back(std::move(preset));
  }
  std::ranges::sort(nearest, {},
                    [](const Preset& preset) { return std::ranges::find(kBuiltIns, preset.name); });
  return nearest;
}

void Tuner::update_progress(Tuning& tuning) {
  runner_.correct_by(shortlist_);
  tuning.sensitivities = runner_.results();
  tuning.trials = kNullTrials + static_cast<int>(shortlist_.size());
  tuning.trials_done = tuning.trials;
  const double plan_tokens =
      static_cast<double>(split_.held_out.size()) / static_cast<double>(split_.trials.size());
  const size_t plans = std::min<size_t>(kExpectedRefinements, most_plans()) +
                       std::min(kBuiltIns.size(), most_plans()) + 3;
  tuning.expected_seconds =
      static_cast<double>(plans) * plan_tokens * runner_.expected_seconds(LayerIndex{0});
  for (const TrialRunner::Trial& trial : shortlist_) {
    if (runner_.was_run(trial)) continue;
    --tuning.trials_done;
    tuning.expected_seconds +=
        runner_.expected_seconds(model_.shape().index_of(trial.front().slot));
  }
  tuning.frontier = frontier_of(*sizes_, costs_in(tuning.sensitivities));
}

Tuning Tuner::survey(Goal goal, const Publish& publish, const Progress& progress) {
  if (goal.context == 0) goal.context = model_.shape().context;
  Deployment& deployment = goal.scope.engine_options.deployment;
  deployment.target = {goal.scope.engine};
  deployment.context = goal.context;
  lay_out(goal, progress);
  if (goal.scope.chooses_keep()) choose_kept_tokens(goal, progress);
  if (goal.trials == 0)
    goal.trials = default_trials(model_.backend().device(), split_.trials.size());
  Tuning tuning{.goal = goal,
                .values = sizes_->values(),
                .provenance = model_.provenance(text_name_),
                .split = split_,
                .space = space_};
  const SearchSpace& space = *tuning.space;
  runner_.set_keep(goal.scope.keep);
  const std::set<Placement> placements = space.placements();
  predict(
      std::vector(placements.begin(), placements.end()),
      [&](const Placement& placement) { return space.layer_plan(placement); }, progress);
  tuning.sensitivities = runner_.results();
  publish(tuning);

  // By the gradients alone, so that what was tried before does not change what is tried now.
  const Frontier rough = frontier_of(*sizes_, [&](const Placement& placement) {
    return placement.codec.is_lossy() ? tuning.sensitivities.entries.at(placement).estimate() : 0;
  });
  check_reachable(goal, *sizes_, rough);
  const FrontierPoint* likely = best_within(rough, byte_limit(goal, *sizes_));
  shortlist_ = shortlist(space, tuning.sensitivities,
                         (likely != nullptr ? *likely : rough.front()).assignment, goal.context,
                         goal.trials - kNullTrials);
  runner_.run_null_trials(progress);
  tuning.stage = Tuning::Stage::timed;
  update_progress(tuning);
  publish(tuning);
  return tuning;
}

void Tuner::refine(Tuning& tuning, const Progress& progress) {
  const Goal& goal = tuning.goal;
  const SearchSpace& space = *tuning.space;
  check_reachable(goal, *sizes_, tuning.frontier);
  Refiner refiner(*sizes_, tuning.sensitivities, refinement_, most_plans(), progress);
  const bool limits_kl = goal.budget.kind == Budget::Kind::kl;
  Preset preset = space.preset(limits_kl ? refiner.smallest_under(goal.budget.limit, held_out_)
                                         : refiner.best_within(byte_limit(goal, *sizes_)));
  preset.description = fmt::format("Tuned for {} on {}.", space.shape().name, text_name_);
  const Plan plan = space.served(preset);
  tuning.refinements = refiner.history();
  tuning.chosen = {preset, measure(plan, progress.renamed("Measuring the tuned plan"))};

  if (limits_kl) {
    const double high = std::max(tuning.chosen->quality->kl_interval.high,
                                 refinement_.evaluate(plan, progress)->kl_interval.high);
    if (high > goal.budget.limit) {
      throw OutOfReach(
          "no plan in this search stays under a KL of {:g}; the smallest possible limit is {:.4g}",
          goal.budget.limit, rounded_up(high));
    }
  }
  if (const Engine* engine = goal.scope.engine) {
    const std::vector<std::string> blockers =
        export_blockers(plan, *engine, goal.scope.engine_options);
    if (!blockers.empty()) throw InputError("{}", refusal_of(*engine, blockers));
  }
}

Tuning Tuner::search(const Goal& goal, const Publish& publish, const Progress& progress) {
  Tuning tuning = survey(goal, publish, progress);
  const auto reach = [&](Tuning::Stage stage) {
    tuning.stage = stage;
    publish(tuning);
  };
  const auto plan_of = [&](const Placement& placement) {
    return for_trials(tuning.space->layer_plan(placement), progress);
  };
  std::vector<TrialRunner::Trial> pending = shortlist_;
  std::erase_if(pending, [&](const TrialRunner::Trial& trial) { return runner_.was_run(trial); });
  for (size_t first = 0; first < pending.size(); first += runner_.batch_size()) {
    runner_.run_trials(
        std::span(pending).subspan(first, std::min(runner_.batch_size(), pending.size() - first)),
        plan_of, progress.within("Running trials", tuning.trials_done, tuning.trials));
    update_progress(tuning);
    reach(Tuning::Stage::trying);
  }
  reach(Tuning::Stage::refining);
  refine(tuning, progress);
  reach(Tuning::Stage::checked);
  return tuning;
}

Tuning Tuner::tune(const Goal& goal, const Publish& publish, const Progress& progress) {
  Tuning tuning = search(goal, publish, progress);
  const std::vector<Preset> built_ins = built_ins_beside(tuning);
  for (const Preset& preset : built_ins) {
    const Progress named = progress.within("Measuring built-in presets",
                                           std::ssize(tuning.built_ins), std::ssize(built_ins));
    tuning.built_ins.push_back({preset, measure(space_->served(preset), named)});
    publish(tuning);
  }
  tuning.expected_seconds = 0;
  tuning.stage = Tuning::Stage::done;
  publish(tuning);
  return tuning;
}

const Sensitivities& Tuner::cover(const Plan& plan, const Progress& progress) {
  if (plan.keep != runner_.results().keep || !plan.fit_errors.empty()) return runner_.results();
  // Ignored layers too, so that ticking one is predicted at once.
  Plan whole = plan;
  for (LayerPlan& layer : whole.layers) layer.ignored = false;
  whole = calibrator_.completed(whole, progress);
  std::vector<Placement> placements;
  for (const CacheSlot slot : whole.layers.indices()) {
    for (const Side side : kSides) {
      const Placement placement = Placement::of(slot, whole.layers[slot], side);
      if (placement.codec.is_lossy() && !runner_.results().entries.contains(placement))
        placements.push_back(placement);
    }
  }
  predict(
      placements,
      [&](const Placement& placement) {
        LayerPlan layer = whole.layers[placement.slot];
        layer.arithmetic = {};
        layer.heads = {};
        return layer.side_alone(placement.side);
      },
      progress);
  return runner_.results();
}

}  // namespace kvlens
