// Servers' settings in scripts, compose files, manifests, units and presets: read, and edited.

#include <random>

#include "core/base/files.h"
#include "core/base/regex.h"
#include "core/base/text.h"
#include "core/deploy/engines/preview.h"
#include "core/plan/preset/preset_library.h"
#include "tests/core/launch_samples.h"
#include "tests/support/exchange.h"

namespace kvlens::test::launch_files {
namespace {

namespace fs = std::filesystem;
using testing::Contains;
using testing::ElementsAre;
using testing::IsEmpty;
using testing::Not;

std::string old_text(const std::string& marked) {
  std::string text = marked;
  for (const std::string_view part : Regex(R"((?s)\|[^«»|]*»)").find_all(marked))
    text = replace_all(text, part, "");
  return replace_all(text, "«", "");
}

std::string new_text(const std::string& marked) {
  std::string text = marked;
  for (const std::string_view part : Regex(R"((?s)«[^«»|]*\|)").find_all(marked))
    text = replace_all(text, part, "");
  return replace_all(text, "»", "");
}

std::string bytes_of(const fs::path& file) { return std::string(map_file(file).bytes); }
Plan plan_for(const std::string& yaml) { return resolve(preset(yaml), llama(4)); }

class LaunchFile : public testing::TestWithParam<Sample> {};

TEST_P(LaunchFile, GivesItsEngineItsCacheAndItsSizes) {
  const Sample& sample = GetParam();
  const Imported read = imported(old_text(sample.marked), llama(4), sample.name);
  EXPECT_EQ(read.preset.target, sample.engine->name);
  EXPECT_EQ(read.preset.codecs, preset("base: " + sample.before).codecs);
  EXPECT_EQ(read.server.value().sizes, sample.sizes);
  EXPECT_EQ(read.server.value().engine, sample.engine->name);
}

TEST_P(LaunchFile, ChangesOnlyInItsKvSettings) {
  const Sample& sample = GetParam();
  const Scratch scratch;
  for (const bool is_from_windows : {false, true}) {
    const auto saved = [&](const std::string& text) {
      return is_from_windows ? "\uFEFF" + replace_all(text, "\n", "\r\n") : text;
    };
    const fs::path file = scratch.write(sample.name, saved(old_text(sample.marked)));
    fs::permissions(file, fs::perms::owner_all);
    const ExportOptions options{.deployment = {.context = 99, .gpus = 8}, .model = "other"};
    const Export draft = draft_export(plan_for(sample.after), *sample.engine, options, file);
    EXPECT_EQ(draft.files.at(0).before, bytes_of(file));
    EXPECT_TRUE(draft.command.empty() || draft.command.ends_with("--config " + file.string()));
    export_plan(plan_for(sample.after), *sample.engine, options, file);
    EXPECT_EQ(bytes_of(file), saved(new_text(sample.marked)));
    EXPECT_EQ(bytes_of(file), draft.files[0].content);
    EXPECT_EQ(fs::status(file).permissions(), fs::perms::owner_all);
  }
}

/// The sizes among these that the engine has a setting for.
ServerSizes stated(const Engine& engine, ServerSizes sizes) {
  if (&engine == &kLlamaCpp || &engine == &kOllama) sizes.gpus = sizes.utilization = std::nullopt;
  return sizes;
}

/// A seeded walk through the engine's settings and sizes, each exported over the last.
void walk(const Engine& engine, const fs::path& file, int steps) {
  std::mt19937 random(7);
  const ModelShape shape = llama(8);
  const std::vector<EngineSetting> settings = engine.settings(resolve({}, shape), {});
  for (int step = 0; step < steps;) {
    const EngineSetting& setting = settings[random() % settings.size()];
    Preset tried;
    tried.codecs = setting.codecs;
    for (unsigned count = random() % 3; count > 0; --count)
      tried.ignore.emplace_back(std::to_string(random() % 8));
    const Plan plan = resolve(nearest_preset(tried, shape, engine).value(), shape);
    const bool is_unrotated = std::ranges::any_of(kSides, [&](Side side) {
      return rotation_of(plan.layers.front().codecs_in_use()[side]) == Rotation::none &&
             plan.layers.front().codecs[side].is_lossy() &&
             plan.layers.front().codecs[side].code != Code::fp8_e4m3;
    });
    if (is_unrotated && file.extension() == ".ini") continue;  // which holds no variables
    ExportOptions options;
    if (random() % 2 == 0) options.chosen.context = 256 * (1 + random() % 99);
    if (random() % 3 == 0) options.chosen.batch = 1 + random() % 4;
    if (random() % 3 == 0) options.chosen.gpus = 1 + random() % 4;
    if (random() % 3 == 0) options.chosen.utilization = 0.5;
    const ServerSizes before =
        fs::exists(file) ? load_preset(file, shape).server.value().sizes : ServerSizes();
    export_plan(plan, engine, options, file);
    SCOPED_TRACE(read_text(file));
    const Imported read = load_preset(file, shape);
    EXPECT_EQ(codecs_in_effect(resolve(read.preset, shape)), codecs_in_effect(plan));
    EXPECT_EQ(read.server.value().sizes, stated(engine, options.chosen).or_else(before));
    EXPECT_EQ(diff_of(draft_export(plan, engine, options, file)), "");
    ++step;
  }
}

TEST_P(LaunchFile, ReadsBackAsEachPlanThatIsExportedOverIt) {
  const Sample& sample = GetParam();
  const Scratch scratch;
  walk(*sample.engine, scratch.write(sample.name, old_text(sample.marked)), 8);
}

TEST_P(LaunchFile, IsRefusedUntouchedByEveryOtherEngine) {
  const Sample& sample = GetParam();
  const Scratch scratch;
  const fs::path file = scratch.write(sample.name, old_text(sample.marked));
  for (const Engine* engine : engines()) {
    // These have no setting that only one server knows.
    const bool suits_several = sample.title == "ArgumentsInAVariable" || sample.title == "VllmJson";
    if (&engine->server() == sample.engine || suits_several) continue;
    EXPECT_THAT(input_error([&] { check_export_output(*engine, {}, file); }),
                mentions("left as it is"))
        << engine->name;
  }
}

INSTANTIATE_TEST_SUITE_P(Samples, LaunchFile, testing::ValuesIn(samples()),
                         [](const auto& test) { return test.param.title; });

/// The export's notes. `marked` is as in a `Sample`.
std::vector<std::string> expect_edit(const Engine& engine, const std::string& plan,
                                     const std::string& marked, const ExportOptions& options = {},
                                     const std::string& name = "in.yaml") {
  const Scratch scratch;
  const fs::path file = scratch.write(name, old_text(marked));
  Export written = export_plan(plan_for(plan), engine, options, file);
  EXPECT_EQ(read_text(file), new_text(marked));
  return std::move(written.notes);
}

std::string refused_edit(const Engine& engine, const std::string& plan, const std::string& text,
                         const ExportOptions& options = {}) {
  const Scratch scratch;
  const fs::path file = scratch.write("in.yaml", text);
  std::string error = input_error([&] { export_plan(plan_for(plan), engine, options, file); });
  EXPECT_EQ(read_text(file), text);
  return error;
}

TEST(NewConfig, IsCompleteInEachFormAndTakesEachPlan) {
  const ExportOptions options{
      .deployment = {.context = 8192, .batch = 3, .gpus = 2, .utilization = 0.85},
      .model = "org/it's: $a #1.gguf"};
  for (const auto& [engine, name] :
       std::vector<std::pair<const Engine*, std::string>>{{&kVllm, "a.yaml"},
                                                          {&kVllm, "a.sh"},
                                                          {&kSglang, "a.yaml"},
                                                          {&kSglang, "a.sh"},
                                                          {&kTensorRtLlm, "a.yaml"},
                                                          {&kTensorRtLlm, "a.sh"},
                                                          {&kLlamaCpp, "a.sh"},
                                                          {&kLlamaCpp, "a.ini"},
                                                          {&kLlamaCpp, "a.env"},
                                                          {&kOllama, "a.sh"},
                                                          {&kOllama, "a.conf"},
                                                          {&kOllama, ".env"}}) {
    SCOPED_TRACE(fmt::format("{} to {}", engine->name, name));
    const Scratch scratch;
    const Export written =
        export_plan(plan_for("base: none"), *engine, options, scratch.path(name));
    const ServerSetup setup = load_preset(scratch.path(name), llama(4)).server.value();
    const bool has_slots = engine == &kLlamaCpp;
    EXPECT_EQ(setup.sizes,
              stated(*engine, {8192, has_slots ? std::optional(3) : std::nullopt, 2, 0.85}));
    if (engine != &kOllama && (name == "a.sh" || name == "a.yaml")) {
      EXPECT_THAT(written.command, mentions(R"( 'org/it'\''s: $a #1.gguf')"));
      EXPECT_EQ(setup.model, engine == &kTensorRtLlm && name == "a.yaml" ? "" : options.model);
    }
    walk(*engine, scratch.path(name), 6);
  }
}

TEST(NewConfig, AModelsNameStaysInItsCommentAndItsQuotes) {
  const ExportOptions options{.model = "a\nport: 1\u2028b"};
  const std::string text =
      prepare_export(plan_for("base: fp8"), kVllm, options).files.at(0).content;
  EXPECT_THAT(text, Not(mentions("\nport")));
  EXPECT_EQ(imported(text).server.value().model, options.model);
}

TEST(LaunchFiles, TheScriptOfTheFirstReleaseIsReadAndUpdated) {
  const std::string marked = R"(#!/bin/sh
# Written by KV Lens from the preset "«old|q8_0»", for a model of «32|4» layers.
#   sh FILE -m MODEL
«# For these types, build llama.cpp with -DGGML_CUDA_FA_QUANTS=q5_0-q5_0, or before September 2026
# with -DGGML_CUDA_FA_ALL_QUANTS=ON. A default CUDA build runs their attention slowly, older ones on
# the CPU.
|»# mine
«LLAMA_ATTN_ROT_DISABLE=1 |»llama-server --cache-type-k «q5_0|q8_0» --cache-type-v «q5_0|q8_0» --flash-attn on "$@"
)";
  EXPECT_EQ(imported(old_text(marked)).preset.codecs, preset("base: q5_0_unrotated").codecs);
  expect_edit(kLlamaCpp, "name: q8_0\nbase: q8_0", marked);
}

TEST(LaunchFiles, AConflictingSettingIsDroppedAndNamed) {
  EXPECT_THAT(
      expect_edit(kVllm, "base: fp8", "kv-cache-dtype: fp8\n«calculate-kv-scales: true\n|»"),
      Contains(mentions("calculate-kv-scales", "removed")));
  EXPECT_THAT(
      expect_edit(kLlamaCpp, "base: q8_0",
                  "«LLAMA_ARG_CACHE_TYPE_K=q5_0 |»llama-server -ctk «q4_0|q8_0 -ctv q8_0»\n"),
      Contains(mentions("LLAMA_ARG_CACHE_TYPE_K q5_0", "removed")));
  EXPECT_THAT(diagnostics("kv_cache_config: {}\nkv_cache_dtype: fp8"),
              Contains(mentions("in.yaml:2: ", "rejects a top-level")));
}

TEST(LaunchFiles, ADropInIsKnownByItsFolder) {
  const Scratch scratch;
  fs::create_directory(scratch.path("ollama.service.d"));
  const fs::path file = scratch.write("ollama.service.d/override.conf", "[Service]\nUser=me\n");
  export_plan(plan_for("base: none"), kOllama, {}, file);
  EXPECT_EQ(read_text(file), "[Service]\nEnvironment=\"OLLAMA_KV_CACHE_TYPE=f16\"\nUser=me\n");
}

TEST(LaunchFiles, AnOptionThatRestoresASavingGoesIntoTheEnvironmentOrElseTheCommand) {
  ModelShape shape = llama(24);
  for (LayerShape& layer : shape.layers)
    layer.attention.window = to_int(layer.index) % 2 == 0 ? 128 : 0;
  const Plan plan = resolve(preset("base: int8_per_token_head\nignore: [5]"), shape);
  const Scratch scratch;
  const ExportOptions options{.deployment = {.context = 131072}};
  const fs::path compose =
      scratch.write("compose.yml", "services: {a: {image: vllm, command: org/m}}");
  export_plan(plan, kVllm, options, compose);
  EXPECT_THAT(read_text(compose), mentions(R"("environment": ["VLLM_KV_CACHE_LAYOUT=BLNHC"])"));
  const Export config = export_plan(plan, kVllm, options, scratch.path("serve.yaml"));
  EXPECT_THAT(config.command, testing::StartsWith("VLLM_KV_CACHE_LAYOUT=BLNHC vllm serve"));
  EXPECT_THAT(config.notes, Contains(mentions("cannot hold VLLM_KV_CACHE_LAYOUT=BLNHC")));
}

TEST(LaunchFiles, OnlyChosenSizesChange) {
  expect_edit(kVllm, "base: fp8",
              "vllm serve m --max-model-len 1K -tp «2|4» --kv-cache-dtype fp8\n",
              {.chosen = {.context = 1024, .gpus = 4}});
  expect_edit(kLlamaCpp, "base: none", "llama-server -ctk f16 -ctv f16 -c «8192|16384» -np «2|4»\n",
              {.chosen = {.batch = 4}});
}

TEST(LaunchFiles, OtherFlagsThatMatterAreKeptAndSecretsAreNot) {
  EXPECT_EQ(imported("HF_TOKEN=secret VLLM_KV_CACHE_LAYOUT=BLNHC vllm serve m --api-key secret "
                     "--block_size 32 --enforce-eager "
                     "--no-async-scheduling -ac.backend=FLASHINFER --max-num-batched-tokens 2k "
                     R"(--kv-transfer-config '{"password": "secret"}')")
                .server,
            (ServerSetup{"m",
                         {},
                         {{"VLLM_KV_CACHE_LAYOUT", "BLNHC"},
                          {"async-scheduling", "false"},
                          {"attention-config.backend", "FLASHINFER"},
                          {"block-size", "32"},
                          {"enforce-eager", "true"},
                          {"kv-transfer-config", "set"},
                          {"max-num-batched-tokens", "2000"}},
                         "vllm"}));
  EXPECT_EQ(imported("llama-server -m m.gguf -sm tensor --api-key secret").server.value().flags,
            (EngineFlags{{"split-mode", "tensor"}}));
}

TEST(LaunchFiles, AnOverriddenF32IsNotKept) {
  EXPECT_EQ(imported("llama-server -ctk f32 -ctk f16 -ctv f32").server.value().flags,
            (EngineFlags{{"cache-type-v", "f32"}}));
}

constexpr const char* kTwoModels = R"(macros:
  server: llama-server -ctk q4_0 -ctv q4_0
models:
  small:
    cmd: ${server}«| -ctk q8_0» -m Small-1B-Q4_K_M.gguf -c 512
  large:
    cmd: ${server} -m Large-70B.gguf -c 1024
)";

TEST(SeveralServers, AreReadIfTheyAgreeOrIfOneIsMeant) {
  const Imported agreeing = imported(old_text(kTwoModels));
  EXPECT_EQ(agreeing.preset.codecs, preset("base: q4_0").codecs);
  EXPECT_EQ(agreeing.server.value().sizes, ServerSizes());

  const std::string text = new_text(kTwoModels);
  EXPECT_THAT(refusal(text),
              mentions("--server NAME", "small (line 4): llama.cpp, cache-type-k q8_0", "large"));
  EXPECT_EQ(import_preset({"a", text, "", "large"}, llama(4)).server.value().sizes.context, 1024);
  EXPECT_THAT(input_error([&] {
                import_preset({"a", text, "", "tiny"}, llama(4));
              }),
              mentions("no such server", "large"));
  ModelShape small = llama(4);
  small.name = "org/small-1b";
  EXPECT_EQ(for_model(import_preset({"a", text}, {}), small).preset.codecs, preset(kMixed).codecs);
}

TEST(SeveralServers, OnlyTheOneThatIsMeantIsEditedEvenIfTheyShareAMacro) {
  EXPECT_THAT(refused_edit(kLlamaCpp, kMixed, old_text(kTwoModels)), mentions("--server NAME"));
  expect_edit(kLlamaCpp, kMixed, kTwoModels, {.server = "small"});
  expect_edit(kLlamaCpp, kMixed, kTwoModels, {.model = "org/Small-1B"});
  const Scratch scratch;
  EXPECT_THAT(preview_export(preset(kMixed), llama(4), kLlamaCpp, {},
                             scratch.write("a", old_text(kTwoModels)))
                  .servers,
              ElementsAre("small", "large"));
}

TEST(SeveralServers, ThoseOfOneModelAreAllEdited) {
  expect_edit(kVllm, "base: fp8", R"(if [ -n "$A" ]; then
  vllm serve m --port 1«| --kv-cache-dtype fp8»
else
  vllm serve m«| --kv-cache-dtype fp8» "$@"
fi
)");
}

TEST(LaunchFiles, WhatTheFileDoesNotSettleGetsAMessage) {
  for (const auto& [text, cause] : std::vector<std::pair<std::string, std::string>>{
           {"vllm serve m --kv-cache-dtype $KV", "depends on $KV, which this file does not define"},
           {"vllm serve m --kv-cache-dtype \"$(cat kv)\"", "depends on $(cat kv)"},
           {"KV=auto\n[ -n \"$A\" ] && KV=fp8\nvllm serve m --kv-cache-dtype $KV",
            "under a condition"},
           {"A=()\nif x; then A+=(--kv-cache-dtype fp8); fi\nvllm serve m \"${A[@]}\"",
            "under a condition"},
           {"A='--kv-cache-dtype fp8'\ncase $1 in a) A=;; esac\nvllm serve m $A",
            "under a condition"},
           {"for KV in auto fp8; do vllm serve m --kv-cache-dtype $KV; done", "depends on $KV"},
           {"echo --kv-cache-dtype fp8 >a\nvllm serve m $(cat a)",
            ":1: KV Lens cannot tell whether"},
           {"vllm serve m --config /nowhere/a.yaml", "are in /nowhere/a.yaml"},
           {"llama-server -C 0xff --models-preset a.ini", "are in a.ini"},
           {"vllm serve m\u00A0--kv-cache-dtype fp8", "no-break spaces"},
           {"vllm serve m \u2013kv-cache-dtype fp8", "typographic dashes"},
           {"vllm serve m \\ \n  --kv-cache-dtype fp8", "a space follows"},
           {"vllm serve 'm --kv-cache-dtype fp8", "never closed"},
           {"services: {a: {image: vllm, command: '--kv-cache-dtype ${KV}'}}",
            "depends on ${KV}"}}) {
    EXPECT_THAT(refusal(text), mentions("in.yaml:", cause)) << text;
    EXPECT_THAT(refused_edit(text.starts_with("llama") ? kLlamaCpp : kVllm, "base: none", text),
                mentions(cause))
        << text;
  }
  EXPECT_THAT(refusal("OLLAMA_KV_CACHE_TYPE=q8_0\nollama serve"), mentions("cannot tell whether"));
  EXPECT_THAT(
      diagnostics("vllm serve m --kv-cache-dtype ${KV:-auto} --max-model-len $N $EXTRA_ARGS"),
      testing::UnorderedElementsAre(mentions("only a default"), mentions("depends on $N"),
                                    mentions("from $EXTRA_ARGS")));
  EXPECT_THAT(refused_edit(kLlamaCpp, kUnrotated, "[a]\nmodel = a.gguf\n"),
              mentions("no sure way to set LLAMA_ATTN_ROT_DISABLE"));
}

TEST(LaunchFiles, TheFilesThatTheyNameCountButAreNotEdited) {
  const Scratch scratch;
  scratch.write(".env", "KV=fp8_e5m2\n");
  scratch.write("serve.yaml", "kv-cache-dtype: fp8_e5m2\n");
  for (const char* text :
       {"services: {a: {image: vllm, command: '--kv-cache-dtype ${KV:-auto}'}}",
        "source .env\nvllm serve m --kv-cache-dtype $KV",
        "[Service]\nEnvironmentFile=-.env\nExecStart=vllm serve m --kv-cache-dtype $KV",
        "vllm serve m --config serve.yaml"}) {
    const fs::path file = scratch.write("launch", text);
    EXPECT_EQ(load_preset(file, llama(4)).preset.codecs, preset("base: fp8_e5m2").codecs) << text;
    export_plan(plan_for("base: fp8"), kVllm, {}, file);
    EXPECT_EQ(load_preset(file, llama(4)).preset.codecs, preset("base: fp8").codecs) << text;
  }
  EXPECT_EQ(read_text(scratch.path(".env")), "KV=fp8_e5m2\n");
}

TEST(LaunchFiles, AFormatThatIsNotReadIsNamed) {
  for (const auto& [text, name] : std::vector<std::pair<std::string, std::string>>{
           {"engine_config:\n  quant_policy: 4\n", "LMDeploy"},
           {R"({"models": {"small": {"kv_cache_bits": 8}}})", "MLX"},
           {"docker run ghcr.io/huggingface/text-generation-inference --kv-cache-dtype fp8_e5m2",
            "Text Generation Inference"},
           {"apiVersion: v1\nargs: [--kv-cache-dtype, {{ .Values.kv }}]", "Helm template"},
           {"llama-server.exe -m m.gguf ^\n  -ctk q8_0\n", "batch file"},
           {"#!/usr/bin/env python3\nLLM(kv_cache_dtype='fp8')", "Python"},
           {"KV_CACHE_DTYPE=fp8\n", "KV_CACHE_DTYPE looks like a KV setting"},
           {"cat > unit <<EOF\nEnvironment=OLLAMA_KV_CACHE_TYPE=q8_0\nEOF\n",
            "looks like a KV setting"}})
    EXPECT_THAT(refusal(text), mentions("in.yaml:", name)) << text;
  for (const char* text :
       {"#!/bin/sh\n# --kv-cache-dtype fp8\nsudo systemctl restart llama-server", "A=1\n",
        "[Service]\nExecStart=/bin/true", "[a]\nmodel = b\n", "services: {db: {image: postgres}}"})
    EXPECT_THAT(refusal(text), mentions("no KV settings")) << text;
}

TEST(LaunchFiles, WhatWouldGrowWithoutBoundIsRefused) {
  std::string doubling = "A=aaaaaaaa\n";
  std::string calling = "f0() { vllm serve m; }\n";
  for (int step = 1; step < 60; ++step) {
    doubling += "A=$A$A\n";
    calling += fmt::format("f{0}() {{ f{1}; f{1}; }}\n", step, step - 1);
  }
  EXPECT_THAT(refusal(doubling + "vllm serve $A"), mentions("too large"));
  EXPECT_THAT(refusal(calling + "f59"), mentions("too "));
}

TEST(SglangScales, AreReadAloneAndThroughTheirConfig) {
  const Scratch scratch;
  const fs::path scales =
      scratch.write("s.json", R"({"model_type": "llama", "kv_cache": {"dtype": "float8_e4m3fn",
      "scaling_factor": {"0": {"0": 0.5, "1": 0.25}, "1": {"0": 0.5, "1": 0.25}}}})");
  const std::string config = "kv-cache-dtype: fp8_e4m3\nquantization-param-path: s.json\n";
  for (const fs::path& file : {scales, scratch.write("a.yaml", config + "tp-size: 2\n")}) {
    const Imported read = load_preset(file, llama(2));
    EXPECT_THAT(fit_in(resolve(read.preset, llama(2)).layers[CacheSlot{1}], Side::value).scale,
                ElementsAre(0.25));
    EXPECT_EQ(read.server.value().sizes.gpus, 2);
    EXPECT_THAT(audit(read, llama(2)), IsEmpty());
  }
  EXPECT_EQ(load_preset(scratch.write("b.yaml", config), llama(2)).preset.codecs,
            preset("base: fp8").codecs);
}

}  // namespace
}  // namespace kvlens::test::launch_files
