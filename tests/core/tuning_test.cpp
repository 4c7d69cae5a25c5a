#include <cmath>
#include <random>

#include "core/deploy/engines/allocation.h"
#include "core/deploy/engines/export.h"
#include "core/measure/calibration/calibrate.h"
#include "core/measure/tuning/frontier.h"
#include "core/measure/tuning/trials.h"
#include "core/plan/preset/footprint.h"
#include "core/plan/preset/preset_edits.h"
#include "core/plan/preset/preset_library.h"
#include "core/plan/preset/preset_yaml.h"
#include "core/plan/preset/yaml_patch.h"
#include "tests/support/fixtures.h"

namespace kvlens::test {
namespace {

using testing::ElementsAre;

constexpr int64_t kContext = 1000;

/// A search over a synthetic model, which also calibrates its codecs.
SearchSpace space_of(const Scope& scope, int layers) {
  const Capture capture = synthetic_capture(layers, 32);
  const Analyzer analyzer = cpu_analyzer(capture);
  const SearchSpace::Calibrate calibrate = [&](Side side, const Codec& fitted) {
    Preset alone;
    alone.codecs[side] = fitted;
    return calibrated(alone, std::array{CalibrationText{"noise", {capture}}}, analyzer.backend())
        .calibrations[0];
  };
  SearchSpace space(scope, capture.shape, calibrate);
  space.calibrate(calibrate);
  return space;
}

std::vector<BySide<Codec>> min_max(std::initializer_list<int> widths) {
  std::vector<BySide<Codec>> candidates;
  for (const int bits : widths)
    candidates.push_back(on_both_sides(fmt::format("int{}_minmax", bits)));
  return candidates;
}

/// Falls with the width, as real costs do, but by no means always.
CostOf random_costs(const SearchSpace& space, int seed) {
  std::mt19937 random(seed);
  std::map<Placement, double> costs;
  for (const Placement& placement : space.placements())
    costs[placement] =
        std::lognormal_distribution(0.0, 2.0)(random) * std::exp2(-placement.codec.bits);
  return [costs](const Placement& placement) {
    return placement.codec.is_lossy() ? costs.at(placement) : 0;
  };
}

Frontier whole_frontier(const SearchSpace& space, const CostOf& cost, int64_t context = kContext) {
  PlanSizes sizes(space, context);
  return frontier_of(sizes, cost);
}

/// vLLM's plans with these dtypes, none of which needs a calibration.
SearchSpace vllm_space(ModelShape shape, std::initializer_list<const char*> dtypes,
                       std::optional<EngineFlags> flags = {}) {
  Scope scope{&kVllm, {.deployment = {.flags = std::move(flags)}}};
  for (const char* dtype : dtypes) scope.candidates.push_back(find_builtin(dtype)->codecs);
  return {scope, std::move(shape), {}};
}

/// All but each `period`th layer slide.
ModelShape sliding_shape(int layers, int period, int64_t window, int kv_heads = 8) {
  ModelShape shape = model_shape(layers, 128, 32, kv_heads);
  for (LayerShape& layer : shape.layers)
    layer.attention.window = (to_int(layer.index) + 1) % period == 0 ? 0 : window;
  return shape;
}

/// Each plan of a small space, sized alone.
Frontier all_plans(const SearchSpace& space, const CostOf& cost, int64_t context) {
  Deployment deployment = space.deployment();
  deployment.context = context;
  Frontier all;
  for (size_t option_set = 0; option_set < space.option_sets().size(); ++option_set) {
    const SearchSpace::OptionSet& layers = space.option_sets()[option_set];
    int count = 1;
    for (const auto& options : layers) count *= static_cast<int>(options.size());
    for (int number = 0; number < count; ++number) {
      FrontierPoint plan{.assignment = {option_set, {}}};
      for (size_t rest = number; const CacheSlot slot : layers.indices()) {
        const BySide<Codec>& codecs =
            layers[slot][plan.assignment.options.emplace_back(rest % layers[slot].size())];
        rest /= layers[slot].size();
        for (const Side side : kSides) plan.cost += cost(space.placement(slot, codecs, side));
      }
      plan.bytes =
          allocation(space.served(space.preset(plan.assignment)), deployment, context).bytes;
      all.push_back(std::move(plan));
    }
  }
  return all;
}

// Attention has no fused kernel for a trellis on one side alone.
TEST(Frontier, TheDefaultCodecsQuantizeBothSidesOfALayerOrNeither) {
  const SearchSpace space = space_of({}, 1);
  const auto& options = space.option_sets().front()[CacheSlot{0}];
  EXPECT_EQ(options.size(), 1 + own_codecs().key.size() * own_codecs().value.size());
  for (const BySide<Codec>& codecs : options)
    EXPECT_EQ(codecs.key.is_lossy(), codecs.value.is_lossy());
}

TEST(Frontier, IsWhatTryingEveryPlanFindsInVllmsBytes) {
  constexpr int64_t kLong = 5000;
  int seed = 0;
  for (const auto& flags : {std::optional<EngineFlags>(), std::optional(EngineFlags())}) {
    for (const int period : {2, 3}) {
      const SearchSpace space =
          vllm_space(sliding_shape(7, period, 300),
                     {"fp8", "int4_per_token_head", "turboquant_4bit_nc"}, flags);
      const CostOf cost = random_costs(space, ++seed);
      const Frontier frontier = whole_frontier(space, cost, kLong);
      std::set<int64_t> reached;
      for (const FrontierPoint& plan : all_plans(space, cost, kLong)) {
        const FrontierPoint* best = best_within(frontier, plan.bytes);
        ASSERT_LE(best->cost, plan.cost * (1 + 1e-12));
        if (best->assignment == plan.assignment) reached.insert(plan.bytes);
      }
      ASSERT_EQ(reached.size(), frontier.size());
      for (const FrontierPoint& point : frontier) EXPECT_TRUE(reached.contains(point.bytes));
    }
  }
}

TEST(Frontier, SkipsALayerOfGemmaOnlyWhereVllmKeepsTheSaving) {
  constexpr int64_t kLong = 32768;
  const auto cost = [](const Placement& placement) {
    return !placement.codec.is_lossy() ? 0.0 : placement.slot == CacheSlot{5} ? 100 : 1;
  };
  const auto skips_the_sensitive_layer = [&](const std::optional<EngineFlags>& flags) {
    const SearchSpace space =
        vllm_space(sliding_shape(62, 6, 1024, 16), {"int4_per_token_head"}, flags);
    PlanSizes sizes(space, kLong);
    const Frontier frontier = frontier_of(sizes, cost);
    const FrontierPoint& best = *best_within(frontier, sizes.values() * 6 / 8);
    const Plan plan = space.served(space.preset(best.assignment));
    EXPECT_LE(allocation(plan, {.context = kLong, .flags = flags}, kLong).bits_per_value(), 6);
    return plan.layers[CacheSlot{5}].ignored;
  };
  // In the default layout, one unquantized layer gives all layers its page.
  EXPECT_FALSE(skips_the_sensitive_layer(EngineFlags()));
  EXPECT_TRUE(skips_the_sensitive_layer(std::nullopt));
}

TEST(Frontier, IsWhatTryingEveryPlanFinds) {
  const SearchSpace space = space_of({.candidates = min_max({2, 3, 8}), .keep = {3, 50}}, 3);
  const SearchSpace::OptionSet& option_set = space.option_sets()[0];
  const auto options = static_cast<int>(option_set.front().size());
  ASSERT_EQ(options, 16);
  for (int seed = 0; seed < 5; ++seed) {
    const CostOf cost = random_costs(space, seed);
    const Frontier frontier = whole_frontier(space, cost);
    size_t on_frontier = 0;
    for (int number = 0; number < options * options * options; ++number) {
      FrontierPoint plan;
      for (int rest = number; const CacheSlot slot : option_set.indices()) {
        const BySide<Codec>& codecs =
            option_set[slot][plan.assignment.options.emplace_back(rest % options)];
        rest /= options;
        plan.bytes += footprint(space.layer_plan(slot, codecs), space.keep(), kContext).bytes;
        plan.cost += cost({slot, Side::key, codecs.key}) + cost({slot, Side::value, codecs.value});
      }
      const FrontierPoint* best = best_within(frontier, plan.bytes);
      ASSERT_LE(best->cost, plan.cost * (1 + 1e-12));
      if (best->assignment != plan.assignment) continue;
      ++on_frontier;
      ASSERT_EQ(best->bytes, plan.bytes);
      ASSERT_DOUBLE_EQ(best->cost, plan.cost);
    }
    EXPECT_EQ(on_frontier, frontier.size());
    EXPECT_EQ(best_within(frontier, frontier.front().bytes - 1), nullptr);
  }
}

TEST(Frontier, LeavesOutWhatOverflows) {
  const SearchSpace space = space_of({.candidates = min_max({4})}, 2);
  const Frontier frontier = whole_frontier(space, [](const Placement& placement) {
    return !placement.codec.is_lossy()                                       ? 0
           : placement.slot == CacheSlot{1} && placement.side == Side::value ? INFINITY
                                                                             : 1;
  });
  EXPECT_EQ(frontier.front().cost, 3);
  EXPECT_EQ(space.codecs(frontier.front().assignment, CacheSlot{1}).value, Codec());
}

TEST(SearchSpace, EachPointIsAPresetOfItsSizeThatStandsAlone) {
  const SearchSpace space = space_of(
      {.pins = {{LayerIndex{1}, on_both_sides("fp8_head")}, {LayerIndex{3}, {}}}, .keep = {4, 0}},
      5);
  for (const FrontierPoint& point : whole_frontier(space, random_costs(space, 1))) {
    const Plan plan =
        resolve(parse_preset(to_yaml(space.preset(point.assignment)), "saved", builtin_presets()),
                space.shape());
    ASSERT_EQ(footprint(plan, kContext).bytes, point.bytes);
    ASSERT_THAT(plan.fit_errors, testing::IsEmpty());
    ASSERT_THAT(plan.warnings, testing::IsEmpty());
    ASSERT_EQ(plan.layers[CacheSlot{1}].codecs, on_both_sides("fp8_head"));
    ASSERT_TRUE(plan.layers[CacheSlot{3}].ignored);
  }
}

TEST(SearchSpace, ATunedLayerCanBeGivenAnotherLayersCodecByHand) {
  const SearchSpace space = space_of({.pins = {{LayerIndex{0}, on_both_sides("balanced2")},
                                               {LayerIndex{1}, on_both_sides("centred5")}}},
                                     2);
  const Plan wider = resolve(with_codec(space.preset({0, {0, 0}}), Side::key, codec("balanced3"),
                                        space.shape(), std::array{LayerIndex{0}}),
                             space.shape());
  EXPECT_TRUE(wider.warnings.empty() && wider.layers[CacheSlot{0}].calibrations.key);
  const Plan plan =
      resolve(with_codec(space.preset({0, {0, 0}}), Side::key, codec("centred5")), space.shape());
  EXPECT_THAT(plan.fit_errors, testing::IsEmpty());
  EXPECT_THAT(plan.warnings, ElementsAre(mentions("keys in layer 0", "Calibrate again")));
  EXPECT_TRUE(plan.layers[CacheSlot{1}].calibrations.key &&
              !plan.layers[CacheSlot{0}].calibrations.key);
}

TEST(SearchSpace, EachPlanKnowsItsModelThroughAPatchAndAsTheNearestPlan) {
  const SearchSpace space = space_of({.candidates = min_max({3})}, 6);
  const Preset tuned = space.preset(whole_frontier(space, random_costs(space, 1))[0].assignment);
  ModelShape other = model_shape(8);
  other.name = "larger";
  const Preset plain = preset("name: test\nbase: fp8");
  const std::string patched = patched_yaml("# mine\n" + to_yaml(plain), plain, tuned);
  EXPECT_TRUE(patched.starts_with("# mine"));
  for (const Preset& carried :
       {parse_preset(patched, "saved", {}), nearest_preset(tuned, other, kVllm, {}).value()}) {
    EXPECT_THAT(
        resolve(carried, other).warnings,
        ElementsAre(mentions("tuned for synthetic (6 layers", "this model is larger (8 layers")));
    EXPECT_THAT(resolve(carried, space.shape()).warnings,
                testing::Not(testing::Contains(mentions("tuned for"))));
  }
}

TEST(SearchSpace, AnEngineServesEveryPlanOfItsSearch) {
  for (const Engine* engine : engines()) {
    const SearchSpace space =
        space_of({.engine = engine, .keep = engine->loads_plans() ? Keep{4, 32} : Keep()}, 6);
    PlanSizes sizes(space, kContext);
    for (size_t option_set = 0; option_set < space.option_sets().size(); ++option_set) {
      for (const FrontierPoint& point : frontier_of(sizes, option_set, random_costs(space, 2))) {
        const Plan plan = space.served(space.preset(point.assignment));
        ASSERT_EQ(space.preset(point.assignment).target, engine->name);
        ASSERT_EQ(allocation(plan, {.context = kContext}, kContext).bytes, point.bytes);
        ASSERT_THAT(export_blockers(plan, *engine, {}), testing::IsEmpty())
            << engine->name << ": " << summary_of(plan);
      }
    }
  }
}

TEST(SearchSpace, VllmsTurboQuantAlwaysSkipsTheOuterLayers) {
  const SearchSpace space =
      space_of({.engine = &kVllm, .base = *find_builtin("turboquant_3bit_nc")}, 7);
  const Frontier frontier = whole_frontier(space, random_costs(space, 3));
  EXPECT_EQ(frontier.size(), 4);
  EXPECT_EQ(to_text(space.preset(frontier.front().assignment).ignore), "0, 1, 5, 6");
  EXPECT_EQ(space.preset(frontier.back().assignment).codecs,
            find_builtin("turboquant_3bit_nc")->codecs);
}

/// Attention error that falls by four with each bit.
Sensitivities ideal_errors(const SearchSpace& space) {
  Sensitivities known;
  for (const Placement& placement : space.placements())
    known.entries[placement] = {std::pow(4.0, -placement.codec.bits)};
  return known;
}

TEST(Sensitivities, ATrialSetsTheScaleOfItsPlaceAboveTheNoiseFloor) {
  const SearchSpace space = space_of({.candidates = min_max({2, 3, 4})}, 3);
  Sensitivities known = ideal_errors(space);
  const Plan plan = resolve(preset("key: int4_minmax\nignore: [0]"), space.shape());
  EXPECT_EQ(known.predicted_kl(plan), std::nullopt);

  known.null_trials = {{CacheSlot{0}, 0.004}, {CacheSlot{2}, 0.002}};
  known.entries.at({CacheSlot{1}, Side::key, codec("int2_minmax")}).kl = 0.16 + 0.003;
  known.entries.at({CacheSlot{2}, Side::key, codec("int3_minmax")}).kl = 0.4 + 0.002;
  EXPECT_NEAR(known.cost({CacheSlot{1}, Side::key, codec("int4_minmax")}), 0.01, 1e-12);
  EXPECT_NEAR(known.predicted_kl(plan).value_or(0), 0.01 + 0.1, 1e-12);
  EXPECT_EQ(known.ranking().front(), std::pair(CacheSlot{2}, Side::key));
  for (const char* unmeasured :
       {"key: q4_0", "key: int4_minmax\nkeep: {last: 1}", "attention: {queries: fp8}"})
    EXPECT_EQ(known.predicted_kl(resolve(preset(unmeasured), space.shape())), std::nullopt);
}

TEST(Shortlist, TriesEveryPlaceAndThenWhatIsNearAndUnbeaten) {
  const SearchSpace space = space_of({.candidates = min_max({2, 3, 4, 5, 8})}, 2);
  Sensitivities known = ideal_errors(space);
  known.entries.at({CacheSlot{0}, Side::key, codec("int5_minmax")}).attention_error = 1;
  const auto four_bits =
      static_cast<uint16_t>(std::ranges::find(space.option_sets()[0].front(), min_max({4})[0]) -
                            space.option_sets()[0].front().begin());
  const auto widths = [&](int count, Side side) {
    std::vector<int> tried;
    for (const TrialRunner::Trial& trial :
         shortlist(space, known, {0, {four_bits, four_bits}}, kContext, count)) {
      EXPECT_EQ(trial.size(), count < 4 ? 2 : 1) << "with too few, layers share a trial";
      const Placement& placement = trial.front();
      if (placement.slot == CacheSlot{0} && placement.side == side)
        tried.push_back(placement.codec.bits);
    }
    return tried;
  };
  EXPECT_THAT(widths(0, Side::value), ElementsAre(4));
  EXPECT_THAT(widths(12, Side::value), ElementsAre(3, 4, 5));
  EXPECT_THAT(widths(12, Side::key), ElementsAre(2, 3, 4));
}

}  // namespace
}  // namespace kvlens::test
