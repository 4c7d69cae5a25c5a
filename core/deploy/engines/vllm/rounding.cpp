// Some of vLLM's backends multiply in FP8, and so round the queries.

#include <fmt/core.h>

#include <algorithm>

#include "core/deploy/engines/common/rounding_model.h"
#include "core/deploy/engines/vllm/backend.h"
#include "core/deploy/engines/vllm/vllm.h"
#include "core/runtime/codec/codec_table.h"

namespace kvlens::vllm {
namespace query_rounding {
namespace {

// By their `supports_quant_query_input`. FlashInfer depends on the GPU.
constexpr auto kFp8Queries = std::to_array<std::string_view>(
    {"FLASH_ATTN", "TRITON_ATTN", "TRITON_FLASH_ATTN", "ROCM_AITER_UNIFIED_ATTN", "FLASHMLA",
     "FLASHINFER_MLA", "FLASHINFER_MLA_SPARSE", "CUTLASS_MLA", "TOKENSPEED_MLA", "ROCM_AITER_MLA"});
constexpr auto kExactQueries = std::to_array<std::string_view>(
    {"ROCM_ATTN", "ROCM_AITER_FA", "TRITON_MLA", "FLASH_ATTN_MLA_SPARSE", "B12X"});

constexpr int64_t kShortestTurboQuantPrefill = 129;

std::string title_of(std::string_view backend) { return fmt::format("vLLM's {} backend", backend); }

/// The checkpoint's `q_scale`. Query heads that share a KV head all get the largest of theirs.
std::vector<float> query_scales(const Plan& plan, const LayerPlan& layer) {
  const LayerShape& shape = layer.shape;
  std::vector<float> scales = declared_scales(plan, layer).queries;
  if (scales.size() == 1) return scales;
  if (std::ssize(scales) != shape.heads) return {};
  const int group = shape.heads / shape.kv_heads;
  for (auto first = scales.begin(); first != scales.end(); first += group) {
    const float largest = *std::max_element(first, first + group);
    std::fill_n(first, group, largest);
  }
  return scales;
}

LayerRounding of_flashinfer(const Plan& plan, const LayerPlan& layer,
                            const Deployment& deployment) {
  const std::string title = title_of("FLASHINFER");
  const int generation = gpu_generation(deployment);
  const Code code = layer.codecs.key.code;
  const bool runs_xqa =
      generation == kHopper && attention_switch(deployment, "use_trtllm_attention") != false;
  // Hopper's XQA kernel takes 16-bit queries, and casts them itself.
  if (runs_xqa && code == Code::fp8_e4m3) return e4m3_queries("FlashInfer's XQA kernel");
  const bool takes_fp8 =
      generation == kBlackwell || (generation == kHopper && !runs_xqa && code != Code::fp4_e2m1);
  if (!takes_fp8 || attention_switch(deployment, "disable_flashinfer_q_quantization") == true)
    return exact_queries(title);
  return code == Code::fp8_e5m2 ? e5m2_queries(title)
                                : e4m3_queries(title, query_scales(plan, layer));
}

LayerRounding of_float_cache(const Plan& plan, const LayerPlan& layer, const std::string& backend,
                             const Deployment& deployment) {
  if (backend == "FLASHINFER") return of_flashinfer(plan, layer, deployment);
  const std::string title = title_of(backend);
  if (std::ranges::count(kExactQueries, backend) > 0) return exact_queries(title);
  if (std::ranges::count(kFp8Queries, backend) == 0) return unknown_queries(title);
  if (!is_stored_as_e4m3(layer.codecs)) return {};  // these backends refuse the other types
  const bool dequantizes = backend == "FLASH_ATTN" && gpu_generation(deployment) == kHopper &&
                           layer.shape.dim.key == 512;
  return dequantizes ? exact_queries(title) : e4m3_queries(title, query_scales(plan, layer));
}

LayerRounding of_layer(const Plan& plan, const LayerPlan& layer, const Deployment& deployment) {
  const BySide<Codec>& codecs = layer.codecs;
  const std::string backend = attention_backend(layer.shape, codecs, deployment);
  LayerRounding result;
  if (is_stored_as_e4m3(codecs) || is_stored_as_e5m2(codecs) || is_stored_as_nvfp4(codecs)) {
    result = of_float_cache(plan, layer, backend, deployment);
  } else if (is_stored_as(codecs, {"ultraquant_key", "ultraquant_value"})) {
    result = e4m3_queries(title_of("ULTRAQUANT"));
    result.simulated.queries.transforms = codecs.key.transforms;
  }
  if (layer.shape.mla || backend == "TURBOQUANT") {
    result.simulated.prefill = {
        count_flag(deployment, "max-num-batched-tokens", usual_prefill_chunk(deployment.gpu)),
        layer.shape.mla ? 0 : kShortestTurboQuantPrefill};
  }
  return result;
}

}  // namespace
}  // namespace query_rounding

const RoundingModel kRounding{query_rounding::of_layer};

}  // namespace kvlens::vllm
