// SGLang 1.0 takes one FP8 type for all layers, with a checkpoint's scales or those of a file.

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include <algorithm>

#include "core/deploy/engines/rewriting.h"

namespace kvlens {
namespace {

/// Of the families that we know, these load a file of scales, unless a multimodal model wraps them.
constexpr auto kLoadScaleFiles =
    std::to_array<std::string_view>({"llama", "mistral", "qwen2", "qwen3"});

std::vector<Offer> offers(const Plan& plan, const ExportOptions& /*options*/) {
  // With `auto`, a checkpoint's own scheme would apply.
  std::vector<Offer> all{{plan.kv_scheme == KvScheme::none ? "auto" : "bfloat16", {}}};
  if (plan.kv_scheme == KvScheme::none) {
    all.push_back({"fp8_e4m3", on_both_sides("fp8")});
    all.push_back({"fp8_e5m2", on_both_sides("fp8_e5m2")});
  }
  if (plan.kv_scheme == KvScheme::none || plan.kv_scheme == KvScheme::fp8_tensor)
    all.push_back({.setting = "fp8_e4m3",
                   .codecs = on_both_sides("fp8_tensor"),
                   .shares_scales = plan.kv_scheme == KvScheme::none});
  return all;
}

std::string objection(const Plan& plan, const LayerPlan& layer, const Offer& offer,
                      const ExportOptions& /*options*/) {
  if (has_two_mla_scales(layer)) return kTwoMlaScales;
  if (!offer.shares_scales) return foreign_scales(layer);
  if (std::ranges::count(kLoadScaleFiles, plan.model_type) == 0 ||
      layer.shape.module_name.starts_with("model.language_model."))
    return "SGLang loads no file of scales for this kind of model";
  const Fit* key = saved_fit(layer, Side::key);
  const Fit* value = saved_fit(layer, Side::value);
  if (key == nullptr || value == nullptr)
    return "the preset has no saved scales; calibrate it first";
  return *key == *value
             ? ""
             : "keys and values have their own scales here, but SGLang's file holds one for both";
}

std::string scale_file(const ExportJob& job) {
  nlohmann::ordered_json layers;
  for (const LayerPlan& layer : job.plan.layers)
    layers[std::to_string(layer.shape.index)] = saved_fit(layer, Side::key)->scale[0];
  nlohmann::ordered_json ranks;
  for (int rank = 0; rank < job.options.tensor_parallel; ++rank)
    ranks[std::to_string(rank)] = layers;
  return nlohmann::ordered_json{
             {"model_type", job.plan.model_type},
             {"kv_cache", {{"dtype", "float8_e4m3fn"}, {"scaling_factor", ranks}}}}
             .dump(2) +
         "\n";
}

Export write(const ExportJob& job) {
  require_yaml_name(job, "SGLang");
  Export result{{{job.output, {}}},
                "python -m sglang.launch_server --model-path MODEL --config FILE"};
  std::vector<std::string_view> replaced{"kv-cache-dtype", "quantization-param-path"};
  YAML::Emitter flags;
  flags << YAML::BeginMap << "kv-cache-dtype" << job.offer.setting;
  if (job.offer.shares_scales) {
    result.files.push_back(
        {std::filesystem::path(job.output).replace_extension(".scales.json"), scale_file(job)});
    flags << "quantization-param-path" << YAML::DoubleQuoted
          << std::filesystem::absolute(result.files.back().path).string() << "tp-size"
          << job.options.tensor_parallel;
    replaced.insert(replaced.end(), {"tp-size", "tensor-parallel-size"});
    result.notes.emplace_back(
        "If the scales' file is missing, or is for another tp-size, SGLang only logs that and uses "
        "1.");
  }
  flags << YAML::EndMap;
  result.files[0].content = flag_file(job, file_to_keep(job.options, kSglang), result, replaced,
                                      std::string(flags.c_str()) + "\n");
  return result;
}

}  // namespace

const Engine kSglang{"sglang", "SGLang", "sglang.yaml", offers, objection, write};

}  // namespace kvlens
