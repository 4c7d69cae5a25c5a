#include "core/deploy/engines/vllm/settings.h"

#include <fmt/format.h>

#include <algorithm>

#include "core/base/error.h"
#include "core/deploy/engines/common/any_gpu.h"
#include "core/deploy/engines/common/static_scales.h"
#include "core/deploy/engines/vllm/startup.h"
#include "core/plan/preset/preset_library.h"

namespace kvlens::vllm {
namespace dtypes {
namespace {

constexpr std::string_view kForkDtype = "turboquant_k8v4_spec_nc";

/// The values of `--kv-cache-dtype` that quantize.
constexpr auto kDtypes = std::to_array<std::string_view>({"fp8",
                                                          "fp8_e5m2",
                                                          "int8_per_token_head",
                                                          "fp8_per_token_head",
                                                          "int4_per_token_head",
                                                          "turboquant_k8v4",
                                                          "turboquant_4bit_nc",
                                                          "turboquant_k3v4_nc",
                                                          "turboquant_3bit_nc",
                                                          "nvfp4",
                                                          "nvfp4_4over6",
                                                          "nvfp4_swa_fp8",
                                                          "nvfp4_4over6_swa_fp8",
                                                          "fp8_ds_mla",
                                                          "nvfp4_ds_mla",
                                                          "mxfp4_mla",
                                                          "ultraquant_4bit",
                                                          "octave_k3v4",
                                                          "octave_k3v3",
                                                          "octave_k3v3_compact",
                                                          kForkDtype});

const Preset& builtin_of(std::string_view dtype, const ModelShape& shape = {}) {
  return *find_builtin(dtype == "nvfp4" ? "vllm_nvfp4" : dtype, shape);
}

bool takes_scales(std::string_view dtype) {
  return dtype == "fp8" || (dtype.starts_with("nvfp4") && !dtype.ends_with("_mla"));
}

bool rejects_checkpoint(const Plan& plan) { return plan.kv_scheme == KvScheme::other; }

bool loads_scales(const Plan& plan) { return has_kv_scales(plan) && has_kv_cache_method(plan); }

/// What `auto` stands for. AutoFP8's and Quark's schemes do not count, nor in MLA those of
/// compressed-tensors.
std::string_view auto_dtype(const Plan& plan) {
  const std::string& method = plan.checkpoint.quant_method;
  if (plan.kv_scheme == KvScheme::none || method == "fp8" || method == "quark" ||
      (has_mla(plan) && method != "modelopt"))
    return "auto";
  return plan.kv_scheme == KvScheme::nvfp4 ? "nvfp4" : "fp8";
}

/// A recipe's plan is for the checkpoint that the recipe will make.
bool awaits_checkpoint(const Plan& plan, const ExportOptions& options) {
  return plan.kv_scheme == KvScheme::none && options.source &&
         (options.source->format == "llm-compressor" || options.source->format == "checkpoint");
}

std::vector<std::string> notes_on(const EngineSetting& setting, const Plan& plan,
                                  const ExportOptions& options) {
  std::vector<std::string> notes;
  const Codec& codec = setting.codecs.key;
  if (setting.needs_fork) notes.emplace_back("This dtype needs the vLLM fork amd-dlimpus/vllm.");
  if (codec.observes_range() && awaits_checkpoint(plan, options)) {
    notes.emplace_back(
        "Use this config with the calibrated checkpoint. If a checkpoint has no KV scales, vLLM "
        "uses a scale of 1.");
  }
  if (codec.per == Per::head)
    notes.emplace_back("Per-head scales need vLLM's FlashAttention backend.");
  return notes;
}

std::string why_scales_unsupported(const Plan& plan, const LayerPlan& layer,
                                   const ExportOptions& options) {
  const Codec& codec = layer.codecs.key;
  if (codec.observes_range() && awaits_checkpoint(plan, options))
    return why_scales_are_unreadable(layer);
  const std::string why = why_scales_differ(plan, layer, loads_scales(plan), "vLLM");
  return codec.has_static_scale() && !has_kv_scales(plan)
             ? why + "; export to llm-compressor to calibrate a checkpoint"
             : why;
}

}  // namespace
}  // namespace dtypes

std::vector<EngineSetting> settings(const Plan& plan, const ExportOptions& options) {
  using namespace dtypes;
  if (rejects_checkpoint(plan)) return {};
  const size_t sliding =
      layers_where(plan, [](const LayerPlan& layer) { return slides(layer.shape); }).size();
  const bool is_loaded = loads_scales(plan);
  const bool is_per_head = plan.kv_scheme == KvScheme::fp8_head;
  std::vector<EngineSetting> all{{"auto", {}, true}};
  for (const std::string_view dtype : kDtypes) {
    EngineSetting setting{std::string(dtype), builtin_of(dtype).codecs, true};
    setting.needs_fork = dtype == kForkDtype;
    if (dtype.ends_with("_swa_fp8")) {
      if (sliding == 0 || sliding == plan.layers.size()) continue;
      setting.sliding_codecs = on_both_sides("fp8");
    }
    all.push_back(setting);
    if (!takes_scales(dtype)) continue;
    if (!is_per_head) all.push_back(with_static_scales(setting, is_loaded));
    if (dtype == "fp8" && (is_per_head || !is_loaded))
      all.push_back(with_static_scales(setting, is_loaded, Per::head));
  }
  for (EngineSetting& setting : all) setting.notes = notes_on(setting, plan, options);
  return all;
}

std::string why_unsupported(const Plan& plan, const LayerPlan& layer, const EngineSetting& setting,
                            const ExportOptions& options) {
  using namespace dtypes;
  if (layer.is_coded() && setting.needs_fork && !options.vllm_fork)
    return fmt::format("{} exists only in a fork of vLLM, amd-dlimpus/vllm", kForkDtype);
  const bool is_fp8 = setting.sliding_codecs && slides(layer.shape);
  const std::string dtype = !layer.is_coded() ? "auto" : is_fp8 ? "fp8" : setting.name;
  std::string why = why_not_on_gpu(options.deployment, [&](const Deployment& deployment) {
    return startup_error(plan, layer, dtype, deployment);
  });
  if (why.empty() && takes_scales(dtype)) why = why_scales_unsupported(plan, layer, options);
  return why;
}

Preset preset_of(std::string_view dtype, const ModelShape& shape) {
  using namespace dtypes;
  const Plan model = resolve({}, shape);
  if (rejects_checkpoint(model))
    throw InputError("vLLM does not support the KV quantization that this model's config declares");
  if (dtype == "auto") dtype = auto_dtype(model);
  if (dtype == "auto" || dtype == "float16" || dtype == "bfloat16") return {};
  if (dtype == "fp8_e4m3") dtype = "fp8";
  // Only the plugin for Intel Gaudi serves fp8_inc, so it is read and never written.
  if (std::ranges::count(kDtypes, dtype) == 0 && dtype != "fp8_inc") {
    throw InputError(
        "kv-cache-dtype '{}' is not supported; the supported values are auto, float16, bfloat16, "
        "fp8_e4m3, fp8_inc, {}",
        dtype, fmt::join(kDtypes, ", "));
  }
  return with_scales_of(settings(model, {}), builtin_of(dtype, shape), shape);
}

}  // namespace kvlens::vllm
