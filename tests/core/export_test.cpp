#include <random>
#include <set>

#include "core/base/files.h"
#include "core/deploy/engines/preview.h"
#include "core/measure/calibration/calibrate.h"
#include "core/plan/preset/preset_library.h"
#include "core/runtime/backend/cpu/cpu_backend.h"
#include "tests/support/exchange.h"

namespace kvlens::test {
namespace {

using testing::Contains;
using testing::ElementsAre;
using testing::IsEmpty;
using testing::Not;

Plan planned(const std::string& yaml, const ModelShape& shape = llama(32)) {
  return resolve(preset(yaml), shape);
}

std::vector<std::string> differences(const Engine& engine, const std::string& yaml,
                                     const ModelShape& shape = llama(32)) {
  return check_compatibility(planned(yaml, shape), engine).differences;
}

std::string file_for(const Engine& engine, const Plan& exported,
                     const ExportOptions& options = {}) {
  return prepare_export(exported, engine, options, engine.file_name).files.at(0).content;
}

const Capture& small_capture() {
  static const Capture capture = [] {
    Capture made = synthetic_capture(6, 40);
    made.shape.type = "llama";
    return made;
  }();
  return capture;
}

Preset calibrated_preset(const std::string& yaml) {
  return calibrated(preset(yaml), std::vector<CalibrationText>{{"text", {small_capture()}}},
                    *make_cpu_backend());
}

TEST(Vllm, ServesItsOwnPresetsWithMoreLayersSkipped) {
  const Export served = prepare_export(
      planned("base: turboquant_k3v4_nc\noverrides: [{layers: [7], key: none, value: none}]"),
      kVllm, {}, "a.yaml");
  EXPECT_EQ(served.command,
            "vllm serve MODEL --kv-cache-dtype turboquant_k3v4_nc "
            "--kv-cache-dtype-skip-layers 0 1 7 30 31");
  EXPECT_THAT(file_for(kVllm, planned("base: none")), testing::EndsWith("kv-cache-dtype: auto\n"));
  EXPECT_THAT(file_for(kVllm, planned("key: fp8\nvalue: int4_minmax\nignore: [0-1, 30-31]")),
              mentions("kv-cache-dtype: turboquant_k8v4\n"));
}

TEST(Vllm, NamesEachDifference) {
  const std::string turboquant = "base: turboquant_4bit_nc\n";
  EXPECT_THAT(differences(kVllm, turboquant + "ignore: [0, 1, -1]"),
              ElementsAre(mentions("layer 30: ", "always skips")));
  EXPECT_THAT(
      differences(kVllm, turboquant + "overrides: [{layers: [4-6], key: fp8}]\nkeep: {first: 4}"),
      ElementsAre(mentions("layers 4-6: keys fp8", "one dtype"), mentions("first 4")));
  EXPECT_THAT(differences(kVllm, "key: lloyd2"),
              ElementsAre(mentions("layers 0-31: keys lloyd2 with values none is not among")));
  EXPECT_THAT(differences(kVllm, turboquant, model_shape(32, 80)),
              ElementsAre(mentions("power of two")));
  EXPECT_THAT(differences(kVllm, "base: fp8_tensor"), ElementsAre(mentions("would use 1")));
  ModelShape sliding = model_shape(32);
  sliding.layers[CacheSlot{9}].attention.window = 128;
  EXPECT_THAT(differences(kVllm, turboquant, sliding),
              ElementsAre(mentions("layer 9: ", "sliding")));
  EXPECT_THAT(differences(kVllm, "base: fp8", sliding), IsEmpty());
}

TEST(Vllm, TheForksPresetExportsOnlyWhenAskedFor) {
  const Plan forked = planned("base: turboquant_k8v4_spec_nc");
  EXPECT_THAT(input_error([&] { file_for(kVllm, forked); }), mentions("only in a fork"));
  EXPECT_THAT(file_for(kVllm, forked, {.vllm_fork = true}),
              mentions("kv-cache-dtype: turboquant_k8v4_spec_nc\n"));
}

TEST(Vllm, ANameCannotBreakOutOfItsComment) {
  Plan named_oddly = planned("base: fp8");
  named_oddly.name = "a\nport: 1\u2028b";
  EXPECT_THAT(file_for(kVllm, named_oddly), mentions(R"("a\nport: 1\u2028b")"));
}

TEST(Vllm, RefusesACaptureOfSomeLayersAndAFileNameThatItWouldNotRead) {
  ModelShape part = model_shape(32);
  part.layers.resize(3);
  EXPECT_THAT(input_error([&] { file_for(kVllm, planned("base: fp8", part)); }),
              mentions("only 3 of 32 layers"));
  EXPECT_THAT(input_error([&] { prepare_export(planned("base: fp8"), kVllm, {}, "serve.txt"); }),
              mentions(".yaml or .yml"));
}

TEST(LlamaCpp, MixedTypesNameTheBuildOptionThatTheyNeed) {
  EXPECT_THAT(file_for(kLlamaCpp, planned("key: q8_0\nvalue: q4_0")),
              mentions("-DGGML_CUDA_FA_QUANTS=q8_0-q4_0", "-DGGML_CUDA_FA_ALL_QUANTS=ON",
                       "\nllama-server --cache-type-k q8_0 --cache-type-v q4_0 --flash-attn on"));
  EXPECT_THAT(file_for(kLlamaCpp, planned("base: q8_0")), Not(mentions("-DGGML")));
}

TEST(LlamaCpp, RotatesBothSidesOrNeitherAndSkipsNoLayer) {
  const std::string unrotated = "key: {base: q4_0, rotation: none}\n";
  EXPECT_THAT(file_for(kLlamaCpp, planned(unrotated)),
              mentions("\nLLAMA_ATTN_ROT_DISABLE=1 llama"));
  EXPECT_THAT(differences(kLlamaCpp, unrotated + "value: q4_0"), Not(IsEmpty()));
  EXPECT_THAT(differences(kLlamaCpp, "base: q4_0\nignore: [3]"),
              ElementsAre(mentions("layer 3: ", "cannot skip")));
}

TEST(Sglang, ItsOneScaleALayerCoversKeysAndValues) {
  const Preset own = calibrated_preset("base: fp8_tensor");
  const ExportPreview preview = preview_export(own, small_capture().shape, kSglang, {});
  EXPECT_THAT(preview.blockers, ElementsAre(mentions("one for both")));
  const LayerPlan layer = resolve(own, small_capture().shape).layers[CacheSlot{0}];
  EXPECT_THAT(fit_in(preview.served.value().layers[CacheSlot{0}], Side::key).scale,
              ElementsAre(std::max(fit_in(layer, Side::key).scale[0],
                                   fit_in(layer, Side::value).scale[0])));
}

TEST(Export, TheNearestPlanStaysNear) {
  const auto nearest = [](const Engine& engine, const std::string& yaml) {
    return summary_of(resolve(nearest_preset(preset(yaml), llama(8), engine).value(), llama(8)));
  };
  EXPECT_EQ(nearest(kVllm, "base: turboquant_4bit_nc\nignore: [4]\nkeep: {last: 8}"),
            summary_of(planned("base: turboquant_4bit_nc\nignore: [0, 1, 4, 6, 7]", llama(8))));
  EXPECT_EQ(nearest(kLlamaCpp, "key: fp8\nvalue: int4_minmax\nignore: [0]"),
            "keys fp8 with values q4_0 in layers 0-7");
  EXPECT_EQ(nearest(kTensorRtLlm, "base: lens2"), "keys fp8 with values fp8 in layers 0-7");
}

TEST(Export, TheServedPlanKeepsItsWarningsAndTheNearestPresetItsOtherParts) {
  Preset fitted = calibrated_preset("base: fp8_tensor\nkeep: {first: 4}\nignore: [99]");
  const ModelShape& shape = small_capture().shape;
  const ExportPreview near = preview_export(fitted, shape, kLlmCompressor, {});
  EXPECT_THAT(near.served.value().warnings, Contains(mentions("'99' matches no layer")));
  fitted.keep = {};
  EXPECT_EQ(preview_export(fitted, shape, kLlmCompressor, {}).served.value().warnings,
            resolve(fitted, shape).warnings);
  fitted.name = "near-" + fitted.name;
  fitted.description.clear();
  fitted.target = kLlmCompressor.name;
  EXPECT_EQ(near.nearest, fitted);
}

/// Every built-in preset, with random layers ignored, goes to every engine: as it is, or as the
/// nearest plan.
TEST(Export, WhatIsWrittenImportsAsTheSamePlan) {
  std::mt19937 random(5);
  const ModelShape shape = llama(8);
  for (const Engine* engine : engines()) {
    std::set<std::string> seen;
    for (Preset tried : builtin_presets()) {
      if (random() % 2 == 0) tried.ignore.emplace_back(std::to_string(random() % 8));
      const ExportPreview preview = preview_export(tried, shape, *engine, {});
      SCOPED_TRACE(fmt::format("{} to {}", tried.name, engine->name));
      const Plan served = preview.served.value();
      EXPECT_EQ(preview.blockers.empty(), !preview.nearest);
      seen.insert(summary_of(served));
      if (lacks_fits(served, *engine)) continue;
      const Scratch scratch;
      const Export written = export_plan(served, *engine, {}, scratch.path());
      // Two formats say "no quantization" by having no KV settings.
      const bool is_silent =
          tried.name == "none" && (engine == &kLlmCompressor || engine == &kFastDeploy);
      if (is_silent) continue;
      EXPECT_EQ(codecs_in_effect(resolve(load_preset(written.files[0].path, shape).preset, shape)),
                codecs_in_effect(served));
    }
    EXPECT_GT(seen.size(), 1) << engine->name;
  }
}

TEST(Export, FastDeploysScalesComeBackInEitherConventionAndFromSeveralRanks) {
  constexpr auto kOlder = ScaleConvention::activation_quanter;
  const ModelShape& shape = small_capture().shape;
  for (const auto& [name, options] : std::vector<std::pair<std::string, ExportOptions>>{
           {"fastdeploy_fp8", {}},
           {"fastdeploy_int8", {}},
           {"fastdeploy_int8", {.convention = kOlder}},
           {"fastdeploy_int4_zp", {.convention = kOlder, .deployment = {.gpus = 2}}}}) {
    const Plan own = resolve(calibrated_preset("base: " + name), shape);
    const Scratch scratch;
    const Export written = export_plan(own, kFastDeploy, options, scratch.path());
    EXPECT_EQ(written.files.size(), 1 + options.deployment.gpus);
    const Plan back = resolve(load_preset(scratch.path(), shape).preset, shape);
    EXPECT_EQ(codecs_in_effect(back), codecs_in_effect(own)) << name;
    for (const CacheSlot slot : own.layers.indices()) {
      for (const Side side : kSides)
        EXPECT_EQ(fit_in(back.layers[slot], side), fit_in(own.layers[slot], side));
    }
  }
  EXPECT_THAT(differences(kFastDeploy, "base: fastdeploy_fp8"), Contains(mentions("calibrate")));
}

TEST(Export, AnEnginesFileKeepsItsOtherSettingsAndComments) {
  const Scratch scratch;
  const std::string file = scratch.write(
      "serve.yaml",
      "port: 81  # for the proxy\nkv_cache_dtype: fp8\nkv-cache-dtype-skip-layers: [3]\n"
      "served-model-name: '007'\n");
  export_plan(planned("base: int8_per_token_head"), kVllm, {}, file);
  const std::string first = read_text(file);
  EXPECT_THAT(first, mentions("port: 81  # for the proxy\n", "served-model-name: '007'"));
  EXPECT_THAT(first, Not(testing::AnyOf(mentions("fp8"), mentions("skip"))));
  export_plan(planned("base: int8_per_token_head"), kVllm, {}, file);
  EXPECT_EQ(read_text(file), first);
}

TEST(Export, NothingIsWrittenIfTheEngineWouldDifferOrTheSourceWouldBeLost) {
  const Scratch scratch;
  EXPECT_THAT(input_error([&] { export_plan(planned("base: lens4"), kVllm, {}, scratch.path()); }),
              mentions("vLLM cannot serve"));
  EXPECT_TRUE(std::filesystem::is_empty(scratch.path()));

  const Plan fp8 = planned("base: fp8_tensor");
  const Imported source = load_preset(scratch.write("mine.yaml", recipe()), llama(32));
  EXPECT_THAT(input_error([&] {
                export_plan(fp8, kVllm, {.source = source.source}, scratch.path("mine.yaml"));
              }),
              mentions("overwrite an input"));
}

}  // namespace
}  // namespace kvlens::test
