// KV Lens's vLLM plugin as an engine: what it serves, its sizes and times, and its files.

#include "core/base/files.h"
#include "core/base/text.h"
#include "core/deploy/cost/estimate.h"
#include "core/deploy/engines/plan_warnings.h"
#include "core/deploy/engines/preview.h"
#include "core/deploy/engines/served.h"
#include "core/measure/calibration/calibrate.h"
#include "core/plan/preset/preset_library.h"
#include "core/plan/serving/pool_layout.h"
#include "core/runtime/backend/cpu/cpu_backend.h"
#include "core/workbench/deploying.h"
#include "tests/support/exchange.h"

namespace kvlens::test::with_plugin {
namespace {

namespace fs = std::filesystem;
using testing::Contains;
using testing::ElementsAre;
using testing::IsEmpty;
using testing::Not;

std::string obstacles(const std::string& yaml, const ModelShape& shape = llama(4),
                      const Deployment& deployment = {}) {
  return joined(export_blockers(resolve(preset(yaml), shape), kPlugin, {.deployment = deployment}));
}

ModelShape latent_model() {
  ModelShape shape = llama(4);
  for (LayerShape& layer : shape.layers) layer.mla = MlaHeadDims{128, 128};
  return shape;
}

TEST(Plugin, ServesAnyFusedMixAndNamesWhatItCannot) {
  EXPECT_EQ(obstacles("base: lens3_graded\nignore: [0]\noverrides: [{layers: [1], key: fp8, "
                      "value: fp8}, {layers: [2], heads: [3], key: graded6}]"),
            "");
  EXPECT_EQ(obstacles("base: turboquant_k8v4_spec_nc\nignore: []"), "");
  EXPECT_EQ(obstacles("base: fp8\noverrides: [{layers: [2], heads: [3], value: none}]"),
            "layer 2: no fused CUDA kernel reads keys fp8 with values none");
  EXPECT_THAT(obstacles("base: kivi4"), mentions("layers 0-3: its codec"));
  EXPECT_THAT(obstacles("base: fp8", model_shape(2, 80)), mentions("80", "64, 128 or 256"));
  EXPECT_THAT(obstacles("base: none", latent_model()), mentions("latent attention"));
  ModelShape gguf = llama(4);
  gguf.gguf = "Q4_K_M";
  EXPECT_THAT(obstacles("base: fp8", gguf), mentions("GGUF"));
}

TEST(Plugin, RefusesTheDeploymentsThatItWouldAtStartUp) {
  const auto under = [](const Deployment& one) { return obstacles("base: fp8", llama(4), one); };
  EXPECT_THAT(under({.gpu = {.compute_capability = 75}}), mentions("8.0 or later"));
  EXPECT_THAT(under({.gpu = {.is_amd = true}}), mentions("NVIDIA"));
  EXPECT_EQ(under({.gpu = gpu_with_memory(1 << 30)}), "");
  EXPECT_THAT(under({.drafts = true}), mentions("speculative"));
  const auto with = [&](const char* flag, const char* value) {
    return under({.flags = EngineFlags{{flag, value}}});
  };
  EXPECT_THAT(with("block-size", "24"), mentions("multiple of 16"));
  EXPECT_THAT(with("kv-transfer-config", "set"), mentions("KV connector"));
  EXPECT_THAT(with("decode-context-parallel-size", "2"), mentions("context parallelism"));
  EXPECT_THAT(with("attention-config.backend", "FLASHINFER"), mentions("names a backend"));
  EXPECT_EQ(with("block-size", "48") + with("disable-hybrid-kv-cache-manager", "false"), "");
}

TEST(Plugin, TheNearestPlanChangesOnlyWhatIsRefused) {
  const Preset mixed =
      preset("base: lens3_graded\noverrides: [{layers: [1], key: q5_0, value: q5_0}]");
  const Plan near = preview_export(mixed, llama(4), kPlugin, {}).served.value();
  EXPECT_EQ(near.keep, mixed.keep);
  EXPECT_EQ(layers_where(near, [&](const LayerPlan& one) { return one.codecs != mixed.codecs; }),
            std::vector{LayerIndex{1}});
  EXPECT_THAT(export_blockers(near, kPlugin, {}), IsEmpty());
  EXPECT_FALSE(preview_export(mixed, latent_model(), kPlugin, {}).nearest);
}

TEST(Plugin, IsTheHomeOfLensPresetsWhereItCanServeThem) {
  const std::array presets{*find_builtin("lens4"), *find_builtin("fp8")};
  const Deployment each = deployment_for({}, presets, llama(8));
  EXPECT_EQ(each.target.engine, &kVllm);
  const Plan served = resolve_served(presets[0], llama(8), each);
  EXPECT_EQ(served.target, "plugin");
  EXPECT_THAT(plan_warnings(served, 4096), IsEmpty());
  const Plan unserved = resolve_served(*find_builtin("lens3_graded"), latent_model(), each);
  EXPECT_EQ(unserved.target, "");
  EXPECT_THAT(plan_warnings(unserved, 4096), Contains(mentions("No engine serves")));
}

TEST(Plugin, RoundsNothingButTheCache) {
  for (const char* name : {"fp8", "turboquant_4bit_nc", "q8_0"}) {
    EXPECT_TRUE(resolve_served(*find_builtin(name), llama(8), {{&kPlugin}})
                    .acts_like(resolve(*find_builtin(name), llama(8))));
  }
}

TEST(Plugin, TakesTheBlocksOfItsPoolOnTheFullestGpu) {
  const Preset own =
      preset("base: lens3_graded\noverrides: [{layers: [1], heads: [6, 7], key: graded7}]");
  const Estimate estimate(own, llama(8),
                          {.target = {&kPlugin},
                           .context = 30000,
                           .gpus = 4,
                           .flags = EngineFlags{{"block-size", "48"}}});
  const PoolLayout pool(resolve(own, llama(8)), {.ranks = 4, .block_tokens = 48});
  EXPECT_TRUE(estimate.cache(30000).is_engines);
  EXPECT_EQ(estimate.cache(30000, 3).bytes, 3 * pool.block_bytes * pool.blocks(30000));
  EXPECT_EQ(estimate.needed_bytes(30000, 1), pool.block_bytes * pool.blocks(30000, 2 * 8192));
}

TEST(Plugin, RunsOurKernelsInVllmsStep) {
  ModelShape shape = llama(32);
  shape.non_cache.emplace().dense = {4096, 7'000'000'000, 500'000'000};
  const auto times = [&](const char* name, const Engine* engine, const char* gpu = "h100") {
    return Estimate(*find_builtin(name), shape, {{engine}, load_gpu_profile(gpu), 8192, 32})
        .times(8192);
  };
  const Times own = times("lens3_graded", &kPlugin);
  const Times stock = times("fp8", &kVllm);
  EXPECT_NEAR(own.attention.value(), times("lens3_graded", nullptr).decode.value().seconds(), 1e-9);
  EXPECT_NEAR(own.decode_step.value() - own.attention.value(),
              stock.decode_step.value() - stock.attention.value(), 1e-9);
  EXPECT_EQ(own.prefill_tokens_per_second.value(), times("none", &kVllm).prefill_tokens_per_second);
  const Times elsewhere = times("lens3_graded", &kPlugin, "a100");
  EXPECT_TRUE(elsewhere.attention && !elsewhere.decode_step);
}

TEST(Plugin, IsWhatASearchOfOurCodecsIsForUnlessItCannotServeIt) {
  const Deployment usual{{nullptr, true}};
  const auto engine = [&](const Scope& scope, const Deployment& deployment,
                          const ModelShape& shape) {
    return goal_for(scope, {}, 0, deployment, shape).scope.engine;
  };
  EXPECT_EQ(engine({}, usual, llama(4)), &kPlugin);
  EXPECT_EQ(plugin_fallback_note({}, usual, llama(4)), "");
  EXPECT_EQ(engine({.base = *find_builtin("lens4")}, usual, llama(4)), &kPlugin);
  EXPECT_EQ(engine({}, {}, llama(4)), nullptr);
  EXPECT_EQ(engine({.candidates = {on_both_sides("q5_0")}}, usual, llama(4)), nullptr);
  EXPECT_EQ(engine({}, usual, latent_model()), nullptr);
  EXPECT_THAT(plugin_fallback_note({}, usual, latent_model()), mentions("codecs alone", "latent"));
  EXPECT_THAT(
      plugin_fallback_note({.pins = {{LayerIndex{2}, on_both_sides("q5_0")}}}, usual, llama(4)),
      mentions("layer 2", "q5_0"));
}

TEST(PluginExport, ThePlanComesBackWithItsFitsAndItsModel) {
  const Capture capture = synthetic_capture(4, 64);
  const Preset bare = preset(
      "base: lens3_graded\nignore: [0]\n"
      "overrides: [{layers: [1], value: unbiased5}, {layers: [1, 2], heads: [1], key: graded5}]");
  const Scratch scratch;
  const fs::path config = scratch.path("it's a #1 $plan.yaml");
  const auto write = [&](const Plan& plan) {
    return export_plan(plan, kPlugin, {.model = "m"}, config);
  };
  EXPECT_THAT(input_error([&] { write(resolve(bare, capture.shape)); }), mentions("no fits"));
  EXPECT_TRUE(fs::is_empty(scratch.path()));

  const Preset fitted =
      calibrated(bare, std::array{CalibrationText{"noise", {capture}}}, *make_cpu_backend());
  const Plan plan = resolve(fitted, capture.shape);
  const Export written = write(plan);
  EXPECT_EQ(written.files.size(), 3);
  EXPECT_THAT(written.commands(),
              testing::MatchesRegex("pip install .*/app/python'?\nvllm serve m --config .*"));
  const Preset back = load_preset(config, capture.shape).preset;
  EXPECT_EQ(back.target, "plugin");
  EXPECT_EQ(back.tuned_for, ModelIdentity(capture.shape));
  const Plan read = resolve(back, capture.shape);
  EXPECT_EQ(read.keep, plan.keep);
  EXPECT_THAT(unquantized(read), ElementsAre(0));
  for (const int slot : {1, 2, 3})
    EXPECT_EQ(read.layers[CacheSlot{slot}], plan.layers[CacheSlot{slot}]);

  ModelShape other = capture.shape;
  other.name = "other";
  other.weights_id = "";
  EXPECT_THAT(input_error([&] { write(resolve(fitted, other)); }),
              mentions("was made on", "other"));
  write(resolve(preset("base: fp8"), capture.shape));
  scratch.write(written.files[1].path.filename(), read_text(written.files[1].path) + "# mine\n");
  EXPECT_THAT(input_error([&] { write(plan); }), mentions("changed since"));
}

struct Edit {
  std::string name;
  std::string text;
  std::string kept;  ///< of the edited file
};

TEST(PluginExport, EditsAServerInPlaceAndAnExportForVllmUndoesThat) {
  const std::string compose = "services:\n  llm:\n    image: vllm/vllm-openai\n    command:";
  for (const auto& [name, text, kept] : std::vector<Edit>{
           {"a.yaml", "model: m\nkv-cache-dtype: fp8\nport: 1\n",
            "\nadditional-config:\n  kvlens_plan: "},
           {"a.yaml", "kv-cache-dtype: fp8\nadditional_config:\n  a: 1\n",
            "  a: 1\n  kvlens_plan: "},
           {"a.yaml", "kv-cache-dtype: fp8\nadditional-config: {a: 1}\n", "{a: 1, kvlens_plan: "},
           {"a.sh", "vllm serve m --kv-cache-dtype fp8\n", " --additional-config.kvlens_plan "},
           {"a.sh", "vllm serve m --kv-cache-dtype fp8 --additional-config.a 1\n", ".a 1"},
           {"a.sh", R"(vllm serve m --kv-cache-dtype fp8 --additional-config '{"a":1}')",
            R"('{"a":1,"kvlens_plan":")"},
           {"c.yaml", compose + " --model m --kv-cache-dtype fp8\n", "KVLENS"},
           {"c.yaml", compose + R"( [--kv-cache-dtype, fp8, --additional-config, '{"a":1}'])",
            R"('{"a":1,"kvlens_plan":")"}}) {
    SCOPED_TRACE(text);
    const Scratch scratch;
    fs::create_directory(scratch.path("my plans"));
    const fs::path file = scratch.write("my plans/" + name, text);
    const Plan plan = resolve(preset("base: q8_0\nignore: [1]"), llama(4));
    const Export written = export_plan(plan, kPlugin, {}, file);
    EXPECT_THAT(read_text(file), mentions(kept));
    EXPECT_EQ(joined(written.notes).find("container") != std::string::npos, name == "c.yaml");
    EXPECT_EQ(diff_of(draft_export(plan, kPlugin, {}, file)), "");
    const Imported back = load_preset(file, llama(4));
    EXPECT_EQ(codecs_in_effect(resolve(back.preset, llama(4))), codecs_in_effect(plan));
    EXPECT_FALSE(back.server.value().flags.contains("attention-backend"));
    export_plan(resolve(preset("base: fp8"), llama(4)), kVllm, {}, file);
    EXPECT_EQ(read_text(file), text);
  }
}

TEST(PluginExport, TurnsOffTheImagesOfGemmaAndSaysSo) {
  ModelShape shape = llama(4);
  shape.type = "gemma3_text";
  for (LayerShape& layer : shape.layers) layer.module_name.insert(6, "language_model.");
  const Scratch scratch;
  for (const auto& [file, setting] :
       {std::pair(scratch.path("new.yaml"), "language-model-only: true"),
        {scratch.write("a.sh", "vllm serve m --kv-cache-dtype fp8\n"), " --language-model-only"}}) {
    const Export written = export_plan(resolve(preset("base: q8_0"), shape), kPlugin, {}, file);
    EXPECT_THAT(read_text(file), mentions(setting));
    EXPECT_THAT(joined(written.notes), mentions("text alone"));
  }
}

TEST(PluginExport, MendsOrRefusesTheServersOtherSettings) {
  const Scratch scratch;
  const auto edited = [&](const std::string& text) {
    const fs::path file = scratch.write("a.sh", text + "\n");
    const std::string error = input_error(
        [&] { export_plan(resolve(preset("base: fp8"), llama(4)), kPlugin, {}, file); });
    return error == "no error" ? read_text(file) : error;
  };
  EXPECT_THAT(edited("VLLM_KV_CACHE_LAYOUT=BLNHC vllm serve m --attention-backend FLASHINFER "
                     "--kv-cache-dtype-skip-layers 0"),
              testing::AllOf(mentions("=BLHNC", "backend KVLENS"), Not(mentions("skip"))));
  EXPECT_THAT(edited("vllm serve m -pp 2"), mentions("a.sh:1", "pipeline parallelism"));
  EXPECT_THAT(edited("vllm serve m --speculative-config.method ngram"), mentions("speculative"));
  EXPECT_THAT(edited(R"(vllm serve m --additional-config "$MORE")"), mentions("plain JSON"));
  scratch.write("more.yaml", "kv-cache-dtype: fp8\nadditional-config: {a: 1}\n");
  EXPECT_THAT(edited("vllm serve m --config more.yaml"), mentions("export to that file"));
}

TEST(PluginImport, SaysWhenThePlanIsMissing) {
  EXPECT_THAT(refusal("kv-cache-dtype: kvlens\n"), mentions("no kvlens_plan"));
  EXPECT_THAT(refusal("kv-cache-dtype: kvlens\nadditional-config: {kvlens_plan: /no/such.yaml}\n"),
              mentions("in.yaml:2", "/no/such.yaml", "not on this machine"));
}

}  // namespace
}  // namespace kvlens::test::with_plugin
