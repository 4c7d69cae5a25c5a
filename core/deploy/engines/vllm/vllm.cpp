// vLLM 0.36 takes one cache dtype and a list of layers to skip.

#include "core/deploy/engines/vllm/vllm.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>

#include "core/deploy/engines/common/flags.h"
#include "core/deploy/engines/common/rewriting.h"
#include "core/plan/preset/preset_library.h"

namespace kvlens::vllm {
namespace {

/// A recipe's plan is for the checkpoint that the recipe will make.
bool awaits_checkpoint(const Plan& plan, const ExportOptions& options) {
  return plan.kv_scheme == KvScheme::none && options.source &&
         (options.source->format == "llm-compressor" || options.source->format == "checkpoint");
}

std::vector<EngineSetting> settings(const Plan& plan, const ExportOptions& /*options*/) {
  if (plan.kv_scheme == KvScheme::other) return {};
  std::vector<EngineSetting> all{{"auto", {}, true},
                                 {"fp8", {served_fp8(plan), served_fp8(plan)}, true}};
  for (const std::string_view dtype : std::span(kDtypes).subspan(1)) {
    if (dtype == "fp8_e5m2" && plan.kv_scheme != KvScheme::none) continue;
    all.push_back({std::string(dtype), find_builtin(dtype)->codecs, true});
    all.back().needs_fork = dtype == kForkDtype;
  }
  for (const char* name : {"fp8_tensor", "fp8_head"}) {
    if (plan.kv_scheme == KvScheme::none) all.push_back({"fp8", on_both_sides(name), true});
  }
  return all;
}

std::string why_turboquant_unsupported(const Plan& plan, const LayerPlan& layer) {
  const LayerShape& shape = layer.shape;
  const int edge = plan.is_hybrid ? 0 : std::min(2, plan.layer_count / 2);
  if (to_int(shape.index) < edge || to_int(shape.index) >= plan.layer_count - edge) {
    return "quantized here, but vLLM's TurboQuant always skips the first two and last two layers";
  }
  if (shape.attention.window > 0 || shape.attention.cap > 0 || shape.has_sinks) {
    return "vLLM's TurboQuant does not support sliding windows, logit soft-capping or attention "
           "sinks; ignore these layers";
  }
  if (shape.dim.key != shape.dim.value ||
      (rotation_of(layer.codecs.key) != Rotation::none &&
       !std::has_single_bit(static_cast<unsigned>(shape.dim.key)))) {
    return "vLLM's TurboQuant needs one head size for keys and values, which must be a power of "
           "two if the keys are rotated";
  }
  return {};
}

std::string why_unsupported(const Plan& plan, const LayerPlan& layer, const EngineSetting& setting,
                            const ExportOptions& options) {
  if (setting.needs_fork && !options.vllm_fork) {
    return fmt::format("{} exists only in a fork of vLLM, amd-dlimpus/vllm", kForkDtype);
  }
  if (layer.shape.mla && setting.name != "fp8")
    return "vLLM does not support this dtype with MLA; use fp8";
  if (setting.name.starts_with("turboquant_")) return why_turboquant_unsupported(plan, layer);
  if (!setting.codecs.key.has_static_scale()) return {};
  if (has_two_mla_scales(layer)) return kTwoMlaScales;
  if (plan.kv_scheme != KvScheme::none || awaits_checkpoint(plan, options))
    return unreadable_scales(layer);
  return "this checkpoint has no KV scales, so vLLM would use 1; export to llm-compressor to "
         "calibrate a checkpoint";
}

Export write(const ExportJob& job) {
  const Plan& plan = job.plan;
  // With `auto`, a checkpoint's own scheme would apply unless every layer is skipped.
  const std::vector<LayerIndex> skipped = layers_where(plan, [&](const LayerPlan& layer) {
    return !layer.quantized() && (job.setting.name != "auto" || plan.kv_scheme != KvScheme::none);
  });
  Export result{{}, "vllm serve MODEL --kv-cache-dtype " + job.setting.name};
  std::string flags = fmt::format("kv-cache-dtype: {}\n", job.setting.name);
  if (!skipped.empty()) {
    result.command += fmt::format(" --kv-cache-dtype-skip-layers {}", fmt::join(skipped, " "));
    flags += fmt::format("kv-cache-dtype-skip-layers: [{}]\n", fmt::join(skipped, ", "));
  }
  const Codec& codec = job.setting.codecs.key;
  if (job.setting.needs_fork)
    result.notes.emplace_back("This dtype needs the vLLM fork amd-dlimpus/vllm.");
  if (codec.has_static_scale() && awaits_checkpoint(plan, job.options)) {
    result.notes.emplace_back(
        "Use this config with the calibrated checkpoint. If a checkpoint has no KV scales, vLLM "
        "uses a scale of 1.");
  }
  if (codec.per == Per::head)
    result.notes.emplace_back("Per-head scales need vLLM's FlashAttention backend.");

  // vLLM turns every key into a flag, so all else goes in comments.
  constexpr auto kOwnFlags =
      std::to_array<std::string_view>({"kv-cache-dtype", "kv-cache-dtype-skip-layers"});
  result.files = {{job.output,
                   flag_file(plan, result, file_to_keep(job.options, kVllm), kOwnFlags, flags),
                   &kVllm}};
  return result;
}

int recognize(const YamlEntry& root, std::string_view text) {
  static const KnownFlags flags(
      "kv-cache-dtype(-skip-layers)?|calculate-kv-scales",
      "max-model-len|max-num-(seqs|batched-tokens|partial-prefills)|gpu-memory-utilization|"
      "block-size|swap-space|kv-cache-memory-bytes|num-gpu-blocks-override|enforce-eager|"
      "enable-(prefix-caching|chunked-prefill|expert-parallel|auto-tool-choice|sleep-mode)|"
      "(compilation|speculative|kv-transfer|structured-outputs|(override-)?generation)-config|"
      "async-scheduling|stream-interval|max-cudagraph-capture-size|distributed-executor-backend|"
      "limit-mm-per-prompt|mm-processor-kwargs|hf-overrides|rope-scaling|lora-modules|max-loras|"
      "max-logprobs|uvicorn-log-level|disable-log-(stats|requests)|api-server-count");
  return flags.server_score(root, text, "vllm serve");
}

}  // namespace

}  // namespace kvlens::vllm

const kvlens::Engine kvlens::kVllm{
    .name = "vllm",
    .title = "vLLM",
    .file_name = "vllm-serve.yaml",
    .settings = vllm::settings,
    .why_unsupported = vllm::why_unsupported,
    .write = vllm::write,
    .read = vllm::read,
    .recognize = vllm::recognize,
    .check_name = [](const std::filesystem::path& path) { require_yaml_name(path, kVllm); }};
