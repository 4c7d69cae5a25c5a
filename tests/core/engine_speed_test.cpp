// Estimates of an engine's speed, against the measurements of the engine itself.

#include <nlohmann/json.hpp>

#include <fstream>

#include "core/deploy/cost/estimate_curves.h"
#include "core/deploy/engines/registry.h"
#include "core/model/config/config.h"
#include "core/plan/preset/preset_library.h"
#include "core/workbench/charts/estimate_charts.h"
#include "core/workbench/tables/estimate_tables.h"
#include "tests/support/fixtures.h"

namespace kvlens::test {
namespace {

ModelShape llama_8b(const std::string& more = "") {
  return read_model_shape(
      Json::parse(R"({"model_type": "llama", "num_hidden_layers": 32, "hidden_size": 4096,
          "intermediate_size": 14336, "num_attention_heads": 32, "num_key_value_heads": 8,
          "vocab_size": 128256, "max_position_embeddings": 131072)" +
                      more + "}",
                  "config.json"),
      "Llama-3-8B");
}

Deployment on_vllm() { return {.target = {&kVllm}, .context = 8192, .batch = 32}; }

Preset preset_of_dtype(const std::string& dtype) {
  return dtype == "auto" ? Preset() : *find_builtin(dtype);
}

ModelShape measured_shape(nlohmann::json config) {
  // vLLM lets a probe's Llama have a sliding layer, though transformers would not.
  if (config.contains("layer_types")) config["model_type"] = "gemma3_text";
  return read_model_shape(Json::parse(config.dump(), "config.json"), "measured");
}

/// A line of the measurements: one engine, with rows of sizes and then microseconds.
class MeasuredEngine {
 public:
  explicit MeasuredEngine(const std::string& text)
      : line(nlohmann::json::parse(text)),
        shape_(measured_shape(line["config"])),
        preset_(preset_of_dtype(line["dtype"])) {
    if (line["kind"] == "probe") preset_.ignore.clear();
    for (const std::string layers : line["skip_layers"])
      preset_.ignore.push_back(preset("base: fp8\nignore: [" + layers + "]").ignore.at(0));
  }

  Estimate estimate(int batch, int64_t context) const {
    return {preset_,
            shape_,
            {.target = {&kVllm}, .context = context, .batch = batch, .flags = EngineFlags()}};
  }

  const nlohmann::json line;

 private:
  ModelShape shape_;
  Preset preset_;
};

/// Estimated time / measured time - 1.
struct SpeedErrors {
  std::vector<double> all;

  void add(double seconds, double microseconds) { all.push_back(1e6 * seconds / microseconds - 1); }
  double share_within(double most) const {
    const auto count = std::ranges::count_if(all, [=](double x) { return std::abs(x) <= most; });
    return static_cast<double>(count) / static_cast<double>(all.size());
  }
};

std::vector<MeasuredEngine> held_out(const char* kind) {
  std::vector<MeasuredEngine> engines;
  std::ifstream lines(KVLENS_SOURCE_DIR "/presets/speeds/vllm-h100.jsonl");
  for (std::string text; std::getline(lines, text);) {
    const auto line = nlohmann::json::parse(text);
    if (line["held_out"] && line["kind"] == kind) engines.emplace_back(text);
  }
  return engines;
}

TEST(VllmSpeed, StepsAndPromptsOfHeldOutModelsAreWithinAFifth) {
  const std::vector<MeasuredEngine> engines = held_out("model");
  ASSERT_GE(engines.size(), 23);
  for (const MeasuredEngine& engine : engines) {
    SCOPED_TRACE(engine.line["name"].dump() + engine.line["dtype"].dump());
    for (const auto& row : engine.line["decode"]) {
      const double step = engine.estimate(row[0], row[1]).times(row[1]).decode_step.value();
      EXPECT_NEAR(1e6 * step / row[2].get<double>(), 1, 0.2) << row;
    }
    for (const auto& row : engine.line["prefill"]) {
      const double rate =
          engine.estimate(1, row[0]).times(row[0]).prefill_tokens_per_second.value();
      const double seconds = row[1].get<double>() / 1e6;
      // So short a prefill waits for the CPU, whose speed differed that much between the hosts.
      const double tolerance = seconds < 0.026 ? 0.35 : 0.2;
      EXPECT_NEAR(rate * seconds / row[0].get<double>(), 1, tolerance) << row;
    }
  }
}

TEST(VllmSpeed, AttentionOfHeldOutLayersIsMostlyWithinAFifth) {
  SpeedErrors errors;
  for (const MeasuredEngine& engine : held_out("probe")) {
    for (const auto& row : engine.line["decode"]) {
      size_t column = 2;
      for (const double seconds : engine.estimate(row[0], row[1]).attention_by_layer())
        errors.add(seconds, row.at(column++));
      ASSERT_EQ(column, row.size()) << engine.line["name"] << engine.line["dtype"];
    }
  }
  EXPECT_GE(errors.all.size(), 900);
  EXPECT_GE(errors.share_within(0.2), 0.95);
}

/// These were measured by another script, which prefilled its caches.
TEST(VllmSpeed, AgreesWithAnEarlierMeasurementOfLlama) {
  struct Row {
    const char* dtype;
    double step, rate;
  };
  for (const Row& row :
       {Row{"auto", 18.0e-3, 38900}, Row{"fp8", 13.0e-3, 39100},
        Row{"int4_per_token_head", 37.6e-3, 10300}, Row{"turboquant_4bit_nc", 46.8e-3, 38200}}) {
    const Times times = Estimate(preset_of_dtype(row.dtype), llama_8b(), on_vllm()).times(8192);
    EXPECT_NEAR(times.decode_step.value() / row.step, 1, 0.2) << row.dtype;
    EXPECT_NEAR(times.prefill_tokens_per_second.value() / row.rate, 1, 0.2) << row.dtype;
    EXPECT_FALSE(times.decode || times.prefill);
  }
}

TEST(VllmSpeed, SaysThatTurboQuantIsSlowerThanNoQuantization) {
  const auto notes = [](const char* dtype) {
    return Estimate(preset_of_dtype(dtype), llama_8b(), on_vllm()).speed_notes();
  };
  EXPECT_THAT(notes("turboquant_4bit_nc").at(0), mentions("slower than an unquantized", "2."));
  EXPECT_THAT(notes("fp8"), testing::Not(testing::Contains(mentions("slower than"))));
}

TEST(EngineSpeed, WhatWasNotMeasuredHasNoTimeAndSaysWhy) {
  const auto why = [](const char* dtype, const ModelShape& shape, const Deployment& deployment) {
    const PlanCurve plan = plan_curve(Estimate(preset_of_dtype(dtype), shape, deployment));
    const Times& times = plan.chosen.times;
    EXPECT_FALSE(times.attention || times.decode_step || times.prefill_tokens_per_second ||
                 times.decode || times.prefill || !plan.layers.empty());
    return plan.speed_notes.at(0);
  };
  EXPECT_THAT(why("fp8_e5m2", llama_8b(), on_vllm()), mentions("not measured with fp8_e5m2"));
  EXPECT_THAT(why("q8_0", llama_8b(), on_vllm()), mentions("cannot serve"));
  EXPECT_THAT(why("fp8", llama_8b(R"(, "head_dim": 96)"), on_vllm()), mentions("head size 96"));
  EXPECT_THAT(why("fp8", model_shape(2, 128, 32, 1), on_vllm()), mentions("more than 16 query"));
  Deployment other = on_vllm();
  other.flags = EngineFlags{{"attention-backend", "TRITON_ATTN"}};
  EXPECT_THAT(why("fp8", llama_8b(), other), mentions("fp8 on the backend TRITON_ATTN"));
  other = on_vllm();
  for (const GpuProfile& gpu : builtin_gpus()) {
    other.gpu = gpu;
    if (gpu.compute_capability == 90) continue;
    EXPECT_THAT(why("auto", llama_8b(), other), mentions("not measured on this GPU")) << gpu.name;
  }
  other = on_vllm();
  for (const Engine* engine : engines()) {
    other.target = {engine};
    if (engine->speed != nullptr) continue;
    EXPECT_THAT(why("auto", llama_8b(), other),
                mentions(std::string(engine->title), "not measured"));
  }
}

TEST(VllmSpeed, IsThatOfARecipesCheckpointToo) {
  Deployment for_recipe = on_vllm();
  for_recipe.target = {&kLlmCompressor};
  const Times served = Estimate(preset_of_dtype("fp8"), llama_8b(), on_vllm()).times(8192);
  const Times own = Estimate(preset("base: fp8_tensor"), llama_8b(), for_recipe).times(8192);
  EXPECT_EQ(own.decode_step, served.decode_step.value());
}

TEST(VllmSpeed, QuantizedWeightsLeaveOnlyAttention) {
  Deployment typed = on_vllm();
  typed.weight_bytes = int64_t{5} << 30;
  for (const Estimate& estimate :
       {Estimate({}, llama_8b(), typed),
        Estimate({}, llama_8b(R"(, "quantization_config": {"quant_method": "fp8"})"), on_vllm())}) {
    const Times times = estimate.times(8192);
    EXPECT_TRUE(times.attention && !times.decode_step && !times.prefill_tokens_per_second);
    EXPECT_THAT(estimate.speed_notes(), testing::Contains(mentions("whole step", "not measured")));
  }
}

TEST(VllmSpeed, PromptsThatReplayAGraphHaveNoRate) {
  const Estimate estimate({}, llama_8b(), {.target = {&kVllm}, .context = 512});
  EXPECT_TRUE(estimate.times(512).decode_step && !estimate.times(512).prefill_tokens_per_second);
  EXPECT_TRUE(estimate.times(513).prefill_tokens_per_second);
  EXPECT_THAT(estimate.speed_notes(), testing::Contains(mentions("512 tokens were not measured")));
}

TEST(VllmSpeed, OnlyWhatWaitsForMemoryGainsOnAnH200) {
  Deployment h200 = on_vllm();
  h200.gpu = load_gpu_profile("h200");
  const auto speedup = [&](const char* dtype) {
    return Estimate(preset_of_dtype(dtype), llama_8b(), on_vllm()).times(8192).attention.value() /
           Estimate(preset_of_dtype(dtype), llama_8b(), h200).times(8192).attention.value();
  };
  EXPECT_GT(speedup("auto"), 1.1);
  EXPECT_EQ(speedup("int8_per_token_head"), 1);
  EXPECT_THAT(Estimate({}, llama_8b(), h200).speed_notes(), testing::Contains(mentions("scaled")));
}

TEST(EngineSpeed, TablesAndChartsSayWhoseKernelsTheyShow) {
  Deployment deployment = on_vllm();
  deployment.target.follows_presets = true;
  const std::vector presets{preset_of_dtype("turboquant_4bit_nc"), preset_of_dtype("lens4"),
                            preset_of_dtype("q8_0")};
  const EstimateCurves curves = estimate_curves(presets, llama_8b(), deployment);
  std::vector<std::string> kernels;
  const Table table = speed_table(curves, {});
  kernels.reserve(table.rows.size());
  for (const std::vector<Cell>& row : table.rows) kernels.push_back(row.at(1).text);
  EXPECT_THAT(kernels, testing::ElementsAre("vLLM", "vLLM", "vLLM + KV Lens", "llama.cpp"));
  std::vector<std::string> lines;
  const Chart chart = decode_estimate_chart({}, curves);
  lines.reserve(chart.series.size());
  for (const Series& series : chart.series) lines.push_back(series.name);
  EXPECT_THAT(lines, testing::ElementsAre("bf16 in vLLM", "A in vLLM", "B in vLLM + KV Lens"));
  EXPECT_EQ(decode_estimate_chart({}, estimate_curves(presets, llama_8b(), on_vllm())).title,
            "Decode step in vLLM, estimated");
}

}  // namespace
}  // namespace kvlens::test
