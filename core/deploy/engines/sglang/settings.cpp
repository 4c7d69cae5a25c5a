#include "core/deploy/engines/sglang/settings.h"

#include <fmt/format.h>

#include <algorithm>

#include "core/base/error.h"
#include "core/deploy/engines/common/any_gpu.h"
#include "core/deploy/engines/common/kernel_choice.h"
#include "core/deploy/engines/common/static_scales.h"

namespace kvlens::sglang {
namespace dtypes {
namespace {

struct Dtype {
  std::string_view name;
  std::string_view codec;
  bool takes_scales = false;
};

/// The values of `--kv-cache-dtype` that quantize, but for Ascend's int8.
constexpr auto kDtypes = std::to_array<Dtype>({{"fp8_e4m3", "fp8", true},
                                               {"fp8_e5m2", "fp8_e5m2", true},
                                               {"nvfp4", "nvfp4_unit", true},
                                               {"fp4_mx_block16", "fp4_mx_block16"},
                                               {"fp4_e4m3_block16", "fp4_e4m3_block16"},
                                               {"mxfp8", "mxfp8"}});

/// Of the families that we know, these load a file of scales, unless a multimodal model wraps them.
constexpr auto kLoadScaleFiles =
    std::to_array<std::string_view>({"llama", "mistral", "qwen2", "qwen3"});

/// The models of these families give their attention no scales, or do not map the tensors' names.
constexpr auto kDropScales = std::to_array<std::string_view>(
    {"qwen2", "qwen2_vl_text", "qwen2_5_vl_text", "qwen3", "qwen3_vl_text", "qwen3_moe",
     "qwen3_vl_moe_text", "glm4_moe", "glm4v_moe_text", "gpt_oss", "gpt2", "mimo_v2_flash"});

/// The default MLA backends of Hopper and Blackwell store the latent unscaled.
bool loads_scales(const Plan& plan) {
  const std::string& method = plan.checkpoint.quant_method;
  const bool has_method = plan.kv_scheme == KvScheme::fp8_tensor ||
                          plan.kv_scheme == KvScheme::nvfp4 || method == "fp8" || method == "quark";
  return has_kv_scales(plan) && has_method && !has_mla(plan) &&
         std::ranges::count(kDropScales, plan.model.type) == 0;
}

/// `auto` follows only per-tensor FP8, and not as AutoFP8 and Quark declare it.
bool auto_is_fp8(const Plan& plan) {
  const std::string& method = plan.checkpoint.quant_method;
  return plan.kv_scheme == KvScheme::fp8_tensor && method != "fp8" && method != "quark";
}

/// Its only other 16-bit type is bfloat16, which must be the model's. It runs float32 in float16.
std::optional<EngineSetting> unquantized(const Plan& plan) {
  const std::string& dtype = plan.checkpoint.dtype;
  // With sparse MLA, `auto` is FP8 on Blackwell.
  if ((plan.kv_scheme != KvScheme::none || has_sparse_attention(plan)) && dtype == "bfloat16")
    return EngineSetting{"bfloat16", {}};
  if (!auto_is_fp8(plan)) return EngineSetting{"auto", {}};
  if (!dtype.empty()) return std::nullopt;
  return EngineSetting{.name = "bfloat16",
                       .codecs = {},
                       .notes = {"The model's config names no dtype. This cache works only if "
                                 "SGLang runs the model in bfloat16."}};
}

/// Its default backends do not read these two dtypes.
EngineFlags needs_of(std::string_view dtype, const Plan& plan, const Deployment& deployment) {
  if (dtype == "mxfp8") return {{"attention-backend", "fa4"}, {"page-size", "128"}};
  if (dtype != "fp4_mx_block16") return {};
  const std::string own = lower_case_flag(deployment, "attention-backend");
  if (has_mla(plan)) return {{"attention-backend", "flashinfer"}};
  if (own == "torch_native" || own == "flex_attention" || own == "trtllm_mha") return {};
  return {{"attention-backend", "triton"}};
}

std::string startup_error(const Plan& plan, const LayerShape& layer, std::string_view dtype,
                          const Deployment& deployment) {
  const int generation = gpu_generation(deployment);
  if (dtype == "fp8_e4m3") return {};
  if (has_sparse_attention(plan)) return "with sparse MLA, SGLang quantizes only to fp8_e4m3";
  if (deployment.gpu.is_amd) {
    return dtype == "fp8_e5m2" ? "on AMD GPUs, SGLang stores E4M3 even if it is asked for fp8_e5m2"
                               : fmt::format("SGLang has {} only on NVIDIA GPUs", dtype);
  }
  if (dtype == "fp8_e5m2") return {};
  const int block = dtype == "mxfp8" ? 32 : 16;
  if (layer.dim.key % block != 0 || layer.dim.value % block != 0)
    return fmt::format("SGLang's {} needs head sizes that are multiples of {}", dtype, block);
  if (dtype == "fp4_mx_block16") return {};
  if (layer.mla) return fmt::format("SGLang does not support {} with MLA", dtype);
  if (dtype == "fp4_e4m3_block16" && !plan.model.type.starts_with("qwen4"))
    return "SGLang has fp4_e4m3_block16 only for Qwen4-Exp";
  if (dtype != "mxfp8") {
    return generation == kBlackwell || generation == 12
               ? ""
               : fmt::format("SGLang's {} needs a GPU of compute capability 10 or 12", dtype);
  }
  // Elsewhere its kernel needs scales for the queries, which only Inkling's models compute.
  return generation == 12 || (generation >= kHopper && plan.model.type.starts_with("inkling"))
             ? ""
             : "for this model, SGLang's mxfp8 needs a GPU of compute capability 12";
}

std::string why_no_scale_file(const Plan& plan, const LayerPlan& layer) {
  if (std::ranges::count(kLoadScaleFiles, plan.model.type) == 0 || is_multimodal(layer.shape)) {
    return fmt::format("SGLang does not load a scale file {}for this model family",
                       has_kv_scales(plan) ? "or this checkpoint's scales " : "");
  }
  const Fit* key = saved_fit(layer, Side::key);
  const Fit* value = saved_fit(layer, Side::value);
  if (key == nullptr || value == nullptr) return kNoSavedScales;
  return *key == *value ? ""
                        : "this plan has separate scales for keys and values, but SGLang's scale "
                          "file holds one for both";
}

}  // namespace
}  // namespace dtypes

std::vector<EngineSetting> settings(const Plan& plan, const ExportOptions& options) {
  using namespace dtypes;
  std::vector<EngineSetting> all;
  if (const std::optional<EngineSetting> plain = unquantized(plan)) all.push_back(*plain);
  const bool is_loaded = loads_scales(plan);
  for (const Dtype& dtype : kDtypes) {
    all.push_back({.name = std::string(dtype.name),
                   .codecs = on_both_sides(dtype.codec),
                   .needs = needs_of(dtype.name, plan, options.deployment)});
    if (!dtype.takes_scales || (!is_loaded && dtype.name != "fp8_e4m3")) continue;
    all.push_back(with_static_scales(all.back(), is_loaded));
    all.back().shares_scales = !is_loaded;
  }
  return all;
}

std::string why_unsupported(const Plan& plan, const LayerPlan& layer, const EngineSetting& setting,
                            const ExportOptions& options) {
  using namespace dtypes;
  std::string why = why_not_on_gpu(options.deployment, [&](const Deployment& deployment) {
    return startup_error(plan, layer.shape, setting.name, deployment);
  });
  if (!why.empty() || !setting.codecs.key.has_fixed_scale()) return why;
  return setting.shares_scales ? why_no_scale_file(plan, layer)
                               : why_scales_differ(plan, layer, loads_scales(plan), "SGLang");
}

Preset preset_of(std::string_view dtype, const ModelShape& shape) {
  using namespace dtypes;
  const Plan model = resolve({}, shape);
  if (dtype == "auto" && auto_is_fp8(model)) dtype = "fp8_e4m3";
  if (dtype == "auto" || dtype == "bf16" || dtype == "bfloat16") return {};
  if (dtype == "fp4_e2m1") dtype = "fp4_mx_block16";  // its name in older releases
  if (dtype == "int8")
    throw InputError(
        "kv-cache-dtype 'int8' is not supported: KV Lens has no codec for SGLang's Ascend format");
  const auto found = std::ranges::find(kDtypes, dtype, &Dtype::name);
  if (found == kDtypes.end()) {
    std::vector<std::string_view> names{"auto", "bf16", "bfloat16"};
    std::ranges::transform(kDtypes, std::back_inserter(names), &Dtype::name);
    throw InputError("SGLang has no kv-cache-dtype '{}'; the supported values are {}", dtype,
                     fmt::join(names, ", "));
  }
  Preset preset;
  preset.codecs = on_both_sides(found->codec);
  return with_scales_of(settings(model, {}), preset, shape);
}

}  // namespace kvlens::sglang
