// How a study holds a search: enough to draw it, to predict edits, and to use any plan of it.

#include <algorithm>

#include "core/workbench/study/archive.h"

namespace kvlens {
namespace {

constexpr size_t kMostPlansChecked = 256;
constexpr auto kBudgetWords = std::to_array<std::string_view>({"bits", "gib", "kl"});

void record_codecs(const Archive& a, BySide<Codec>& codecs) {
  for (const Side side : kSides) a[std::string(name_of(side))].codec(codecs[side]);
}

void record_keep(const Archive& a, Keep& keep) {
  a["first"].whole(keep.first, 0, kMaxTokens);
  a["last"].whole(keep.last, 0, kMaxTokens);
}

void record_goal(const Archive& a, Goal& goal) {
  a["budget"].choice(goal.budget.kind, kBudgetWords);
  a["limit"].real(goal.budget.limit);
  a["context"].whole(goal.context, 1, kMaxTokens);
  a["engine"].engine(goal.scope.engine);
  record_keep(a["keep"], goal.scope.keep);
  a["base"].maybe(goal.scope.base, [](const Archive& item, Preset& base) { item.preset(base); });
  a["pins"].map(goal.scope.pins, [](const Archive& item, LayerIndex& layer, BySide<Codec>& codecs) {
    item["layer"].whole(layer, 0, kMaxLayers - 1);
    record_codecs(item, codecs);
  });
  // Studies of 0.1.0 lack these.
  if (a["trials"].is_present()) a["trials"].whole(goal.trials, 0, std::numeric_limits<int>::max());
  if (a["chooses_first"].is_present()) a["chooses_first"].flag(goal.scope.chooses_first);
  if (a["chooses_last"].is_present()) a["chooses_last"].flag(goal.scope.chooses_last);
  if (a["candidates"].is_present())
    a["candidates"].list(goal.scope.candidates, 0, Archive::kAny, record_codecs);
  // Without one, the search was for the codecs alone, whichever engine had to serve them.
  Deployment& deployment = goal.scope.engine_options.deployment;
  if (a["deployment"].is_present()) record_deployment(a["deployment"], deployment);
  deployment.context = goal.context;
}

void record_space(const Archive& a, Tuning& tuning) {
  std::vector<SearchSpace::OptionSet> option_sets;
  Preset fits;
  fits.name = "fits";
  if (tuning.space) {
    option_sets = tuning.space->option_sets();
    fits.calibrations = tuning.space->calibrations();
  }
  a["calibrations"].preset(fits);
  a["menus"].list(option_sets, 1, Archive::kAny,
                  [](const Archive& item, SearchSpace::OptionSet& option_set) {
                    item.by_slot(option_set, [](const Archive& layer, auto& options) {
                      layer.list(options, 1, std::numeric_limits<uint16_t>::max(), record_codecs);
                    });
                  });
  const Scope& scope = tuning.goal.scope;
  tuning.space = std::make_shared<const SearchSpace>(a.store().shape, scope.keep, scope.base,
                                                     scope.engine_options.deployment,
                                                     std::move(option_sets), fits.calibrations);
}

void record_sensitivities(const Archive& a, Sensitivities& known) {
  record_keep(a["keep"], known.keep);
  a["entries"].map(
      known.entries, [&](const Archive& item, Placement& at, Sensitivities::Entry& entry) {
        item["layer"].slot(at.slot);
        item["side"].choice(at.side, kSideWords);
        item["codec"].codec(at.codec);
        if (item.is_reading() ? item["rounding"].is_present() : at.rounding != EngineRounding())
          record_rounding(item["rounding"], at.rounding);
        item["attention_error"].real(entry.attention_error);
        item["kl"].maybe_real(entry.kl);
        item["gradient_kl"].maybe_real(entry.gradient_kl);
      });
  if (a["corrections"].is_present()) {
    a["corrections"].map(known.corrections, [](const Archive& item,
                                               std::pair<CacheSlot, Side>& place, double& factor) {
      item["layer"].slot(place.first);
      item["side"].choice(place.second, kSideWords);
      item["factor"].real(factor);
    });
  }
  a["null_trials"].map(known.null_trials, [&](const Archive& item, CacheSlot& slot, double& kl) {
    item["layer"].slot(slot);
    item["kl"].real(kl);
  });
}

void record_point(const Archive& a, FrontierPoint& point, const SearchSpace& space) {
  a["bytes"].whole(point.bytes, 0, Archive::kAny);
  a["kl"].real(point.cost);
  a["menu"].whole(point.assignment.option_set, 0, std::ssize(space.option_sets()) - 1);
  a["options"].wholes(point.assignment.options.items(), 0, std::numeric_limits<uint16_t>::max());
  a["options"].require(
      std::ranges::equal(
          point.assignment.options, space.option_sets()[point.assignment.option_set],
          [](size_t option, const auto& options) { return option < options.size(); }),
      "one of the search's codec options for each layer");
}

void record_checked(const Archive& a, MeasuredPlan& checked) {
  Quality quality = checked.quality ? *checked.quality : Quality();
  record_figures(a, checked.preset, quality);
  a["origin"].text(checked.origin);
  checked.quality = std::make_shared<const Quality>(std::move(quality));
}

}  // namespace

void record_range(const Archive& a, TokenRange& range) {
  a["begin"].whole(range.begin, 0, kMaxTokens);
  a["end"].whole(range.end, 0, kMaxTokens);
}

void record_tuning(const Archive& a, Tuning& tuning) {
  tuning.stage = Tuning::Stage::done;
  record_goal(a["goal"], tuning.goal);
  a["provenance"].text(tuning.provenance);
  if (a["dtype"].is_present()) a["dtype"].choice(tuning.dtype, kDTypeWords);
  if (a["notes"].is_present()) a["notes"].texts(tuning.notes);
  a["values"].whole(tuning.values, 1, Archive::kAny);
  a["trials"].whole(tuning.trials, 0, std::numeric_limits<int>::max());
  tuning.trials_done = tuning.trials;
  record_range(a["trial_tokens"], tuning.split.trials);
  record_range(a["refinement_tokens"], tuning.split.refinement);
  record_range(a["held_out_tokens"], tuning.split.held_out);
  a["is_cut_short"].flag(tuning.split.is_cut_short);
  record_space(a, tuning);
  record_sensitivities(a["sensitivities"], tuning.sensitivities);
  a["frontier"].list(
      tuning.frontier, 1, Archive::kAny,
      [&](const Archive& item, FrontierPoint& point) { record_point(item, point, *tuning.space); });
  record_checked(a["chosen"], tuning.chosen ? *tuning.chosen : tuning.chosen.emplace());
  a["refinements"].list(tuning.refinements, 0, kMostPlansChecked, record_checked);
  a["built_ins"].list(tuning.built_ins, 0, kMostPlansChecked, record_checked);
}

}  // namespace kvlens
