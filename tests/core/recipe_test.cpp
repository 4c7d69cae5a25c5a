#include "tests/support/exchange.h"

namespace kvlens::test {
namespace {

using testing::Contains;
using testing::ElementsAre;
using testing::IsEmpty;
using testing::Not;

constexpr const char* kWeights =
    "config_groups: {g: {targets: [Linear], weights: {num_bits: 4, group_size: 128}}}";
constexpr const char* kEnds = R"(ignore: [lm_head, "re:.*layers.0..*", "re:.*layers.79..*"])";

Codec codec_of(const std::string& scheme) { return imported(recipe("", scheme)).preset.codecs.key; }

/// The recipe that is written for `preset`, over an imported one.
Export rewritten(const Imported& source, const Preset& preset) {
  return prepare_export(resolve(preset, llama(32)), kLlmCompressor, {.source = source.source},
                        "out.yaml");
}

TEST(Recipe, EachSchemeIsItsCodec) {
  EXPECT_EQ(codec_of("num_bits: 8, type: float"), codec("fp8_tensor"));
  EXPECT_EQ(codec_of("type: float, strategy: attn_head"), codec("fp8_head"));
  EXPECT_EQ(codec_of("num_bits: 4"), codec("int4_tensor"));
  EXPECT_EQ(codec_of("symmetric: false"), codec("int8_tensor_zp"));
  EXPECT_EQ(codec_of("dynamic: true, strategy: token"), codec("int8_token"));
  EXPECT_EQ(codec_of("num_bits: 4, dynamic: true, group_size: 32").group, 32);
  EXPECT_EQ(codec_of("observer: mse").observer, Observer::mse);
  EXPECT_EQ(codec_of("num_bits: 4, type: float, strategy: tensor_group, group_size: 16"),
            codec("nvfp4"));
}

TEST(Recipe, WhatCannotBeRepresentedIsRefusedByNameAtItsLine) {
  for (const auto& [scheme, name] : {std::pair{"strategy: channel", "strategy 'channel'"},
                                     {"dynamic: true, strategy: tensor", "strategy 'tensor'"},
                                     {"observer: imatrix", "observer 'imatrix'"},
                                     {"type: float, num_bits: 6", "type 'float' of 6 bits"},
                                     {"symetric: true", "symetric"}}) {
    EXPECT_THAT(refusal(recipe("", scheme)), mentions("in.yaml:4: ", name));
  }
  EXPECT_THAT(refusal(recipe() + "    SpinQuantModifier: {rotations: [R1, R2]}"),
              mentions("in.yaml:5: ", "SpinQuantModifier"));
  EXPECT_THAT(refusal(recipe() + "    GPTQModifier: {kv_cache_scheme: {num_bits: 4}}"),
              mentions("two schemes"));
}

TEST(Recipe, OneForWeightsAloneHasNoKvSettings) {
  for (const char* scheme : {"", ", kv_cache_scheme: null"}) {
    EXPECT_THAT(refusal(fmt::format("a_stage: {{a_modifiers: {{GPTQModifier: {{{}{}}}}}}}",
                                    kWeights, scheme)),
                mentions("no KV settings"));
  }
}

TEST(Recipe, TheSchemeIsFoundInAnyStageAndModifier) {
  const std::string text = fmt::format(
      "prune_stage:\n  prune_modifiers: {{SparseGPTModifier: {{sparsity: 0.5}}}}\n"
      "last_stage:\n  run_type: oneshot\n  other_modifiers:\n"
      "    AWQModifier: {{ignore: ['re:.*layers.3.*'], {}}}\n"
      "    GPTQModifier: {{kv_cache_scheme: {{type: float, observer: static_minmax}}}}\n",
      kWeights);
  EXPECT_EQ(plan_of(text).layers, plan_of(recipe()).layers);
  EXPECT_THAT(diagnostics(text), IsEmpty());
}

TEST(Recipe, ANestingThatTheToolDropsIsTakenAsMeantAndReported) {
  for (const char* text :
       {"\nQuantizationModifier: {kv_cache_scheme: {type: float}}",
        "quant:\n  mods: {QuantizationModifier: {kv_cache_scheme: {type: float}}}",
        "a_stage:\n  QuantizationModifier: {kv_cache_scheme: {type: float}}"}) {
    EXPECT_EQ(plan_of(text).layers, plan_of(recipe()).layers);
    EXPECT_THAT(diagnostics(text), Contains(mentions("in.yaml:2: ", "silently drops this")));
  }
}

TEST(Recipe, AnArgumentThatTheToolHasRetiredIsReported) {
  EXPECT_THAT(diagnostics(recipe("sequential_update: false")),
              ElementsAre(mentions("in.yaml:4: ", "sequential_update")));
}

TEST(Recipe, IgnoringTheEndsOfEightyLayersWarnsOnThirtyTwo) {
  EXPECT_THAT(unquantized(plan_of(recipe(kEnds), llama(80))), ElementsAre(0, 79));
  EXPECT_THAT(diagnostics(recipe(kEnds), llama(80)),
              ElementsAre(mentions("in.yaml:4: ", "layer 0 unquantized", "never sets"),
                          mentions("layer 79 unquantized")));
  EXPECT_THAT(unquantized(plan_of(recipe(kEnds))), ElementsAre(0));
  EXPECT_THAT(diagnostics(recipe(kEnds)), Contains(mentions("layers.79..*' matches no layer")));
}

TEST(Recipe, ALayerAfterAnIgnoredOneKeepsItsOwnStatistics) {
  const Capture capture = synthetic_capture(3, 40);
  const auto scale_of_layer_one = [&](const std::string& text) {
    return cpu_analyzer(capture)
        .analyze(plan_of(text, capture.shape))
        .errors(CacheSlot{1})
        .scales.key.least_scale;
  };
  EXPECT_GT(scale_of_layer_one(recipe(kEnds)), 0);
  EXPECT_EQ(scale_of_layer_one(recipe(kEnds)), scale_of_layer_one(recipe()));
}

TEST(Recipe, IgnoreMatchesAsTheToolDoes) {
  const auto ignored = [](const std::string& entry) {
    return unquantized(plan_of(recipe("ignore: ['" + entry + "']"), llama(13)));
  };
  EXPECT_THAT(ignored("re:.*layers.1..*"), ElementsAre(1, 10, 11, 12));
  EXPECT_THAT(ignored(R"(re:.*layers\.1\..*)"), ElementsAre(1));
  EXPECT_THAT(ignored(R"(re:.*layers\.1{1,2}\.)"), ElementsAre(1, 11));
  EXPECT_THAT(ignored("model.layers.1.self_attn"), ElementsAre(1));
  EXPECT_EQ(ignored("LlamaAttention").size(), 13);
  for (const char* entry : {"re:layers.0", "model.layers.0", "*.layers.0.*", "0", "Linear",
                            "Qwen2Attention", "re:.*layers.0.self_attn.k_proj"})
    EXPECT_THAT(ignored(entry), IsEmpty()) << entry;
  EXPECT_THAT(diagnostics(recipe("ignore: ['re:.*layers.1..*']")),
              Contains(mentions("in.yaml:4: ", "1, 10-19", "To match only layer 1")));
  EXPECT_THAT(diagnostics(recipe("ignore: [lm_head, 're:.*down_proj']")), IsEmpty());
}

TEST(Recipe, AnAttentionGroupQuantizesQueriesTooInTheLayersThatItTargets) {
  const Plan plan = plan_of(
      "a_stage: {a_modifiers: {QuantizationModifier: {config_groups: {attention: {\n"
      R"(  targets: ['re:.*layers\.[12]\.self_attn$'],)"
      "\n  input_activations: {type: float, strategy: attn_head}}}}}}",
      llama(4));
  EXPECT_THAT(unquantized(plan), ElementsAre(0, 3));
  EXPECT_EQ(plan.layers[CacheSlot{1}].codecs.value, codec("fp8_head"));
  EXPECT_TRUE(plan.layers[CacheSlot{1}].arithmetic.is_lossy());
}

TEST(Recipe, APythonTagIsReadAsDataAndNothingRuns) {
  const Scratch scratch;
  const std::string text = recipe(
      fmt::format("note: !!python/object/apply:os.mkdir ['{}']", scratch.path("ran").string()),
      "type: float, group_size: null, observer_kwargs: {}, "
      "strategy: !!python/object/apply:some.Enum [attn_head]");
  EXPECT_EQ(imported(text).preset.codecs.key, codec("fp8_head"));
  EXPECT_THAT(diagnostics(text), Contains(mentions("in.yaml:5: strategy", "Python tag")));
  EXPECT_FALSE(std::filesystem::exists(scratch.path("ran")));
  EXPECT_EQ(codec_of("type: float, strategy: !!python/object/apply:some.Enum [tensor]"),
            codec("fp8_tensor"));
}

TEST(Recipe, HowItWasSavedChangesNothing) {
  const Scratch scratch;
  const Plan clean = plan_of(recipe(kEnds, "num_bits: 4, symmetric: false"));
  for (const std::string& text : std::vector<std::string>{
           "\xEF\xBB\xBF# mine\r\n---\r\na_stage:\r\n  a_modifiers:\r\n    "
           "QuantizationModifier:\r\n"
           "      ignore: re:.*layers.0..*  # why\r\n      kv_cache_scheme:\r\n"
           "        num_bits: '4'\r\n        symmetric: no\r\n",
           recipe(kEnds, "NUM_BITS: \"4\", Type: INT, Symmetric: False, strategy: Tensor"),
           "shared: &four {num_bits: 4}\n" + recipe(kEnds, "<<: *four, symmetric: false"),
           R"({"a_stage": {"a_modifiers": {"QuantizationModifier": {"ignore": ["re:.*layers.0..*"],
               "kv_cache_scheme": {"num_bits": 4, "symmetric": false}}}}})"}) {
    const Imported read = load_preset(scratch.write("recipe", text), llama(32));
    EXPECT_EQ(resolve(read.preset, llama(32)).layers, clean.layers) << text;
  }
}

TEST(Recipe, AnExportOverItKeepsTheWeightsAndCalibratesEveryLayer) {
  const Imported source = imported("# mine\n" + recipe(fmt::format("{}\n{}", kEnds, kWeights)));
  Preset changed = source.preset;
  changed.codecs = on_both_sides("fp8_head");
  const Export written = rewritten(source, changed);
  EXPECT_THAT(written.files.at(0).content,
              mentions("# mine", "group_size: 128", "strategy: attn_head", "'lm_head'",
                       "'re:(?!.*(self_attn|attention)$)(?:.*layers.0..*)'"));
  EXPECT_THAT(written.files.at(1).content, mentions("kv-cache-dtype-skip-layers: [0]\n"));
  const Imported again = imported(written.files[0].content);
  EXPECT_EQ(resolve(again.preset, llama(32)).layers, resolve(changed, llama(32)).layers);
  EXPECT_THAT(diagnostics(written.files[0].content), Not(Contains(mentions("never sets"))));
  changed.name = again.preset.name;
  EXPECT_EQ(rewritten(again, changed).files[0].content, written.files[0].content);
}

TEST(Recipe, ADroppedModifierIsRunOnceExported) {
  const Imported source =
      imported(fmt::format("GPTQModifier: {{{}, kv_cache_scheme: {{type: float}}}}", kWeights));
  const std::string text = rewritten(source, source.preset).files.at(0).content;
  EXPECT_THAT(text, mentions("group_size: 128"));
  EXPECT_THAT(diagnostics(text), IsEmpty());
}

}  // namespace
}  // namespace kvlens::test
