// Where SGLang multiplies in FP8, it casts the queries to the cache's type, mostly with no scale.

#include <fmt/core.h>

#include "core/deploy/engines/common/rounding_model.h"
#include "core/deploy/engines/sglang/backend.h"
#include "core/deploy/engines/sglang/sglang.h"

namespace kvlens::sglang {
namespace query_rounding {
namespace {

/// Nothing for a backend that we have not read.
std::optional<bool> casts_queries(std::string_view backend, const LayerPlan& layer,
                                  int generation) {
  const LayerShape& shape = layer.shape;
  if (backend == "flashinfer" || backend == "torch_native") return false;
  if (backend == "fa3") return shape.query_dim() <= 256;
  if (backend == "fa4") return shape.query_dim() <= 256 && generation != kHopper;
  if (backend == "triton") return shape.heads > shape.kv_heads;  // only its grouped kernel
  // On Hopper, it is the XQA kernel that casts them.
  if (backend == "trtllm_mha")
    return layer.codecs.key.code == Code::fp8_e4m3 &&
           (generation == kHopper || generation == kBlackwell);
  if (backend == "trtllm_mla" || backend == "flashmla") return true;
  return std::nullopt;
}

LayerRounding of_fp8_cache(const Plan& plan, const LayerPlan& layer, const Deployment& deployment) {
  const std::string backend =
      decode_backend(plan.model.type, layer.shape, layer.codecs.key, deployment);
  const std::string title = fmt::format("SGLang's {} backend", backend);
  const std::optional<bool> casts = casts_queries(backend, layer, gpu_generation(deployment));
  if (!casts) return unknown_queries(title);
  if (!*casts) return exact_queries(title);
  if (layer.codecs.key.code == Code::fp8_e5m2) return e5m2_queries(title);
  std::vector<float> key_scale = declared_scales(plan, layer).cache.key;
  if (backend != "flashmla" || key_scale.size() != 1) key_scale.clear();
  LayerRounding result = e4m3_queries(title, std::move(key_scale));
  if (backend == "triton" && layer.shape.mla) {
    result.left_out.emplace_back("that the queries' RoPE channels stay unquantized");
  }
  return result;
}

LayerRounding in_decoding(const Plan& plan, const LayerPlan& layer, const Deployment& deployment) {
  if (is_stored_as_e4m3(layer.codecs) || is_stored_as_e5m2(layer.codecs))
    return of_fp8_cache(plan, layer, deployment);
  if (is_stored_as_nvfp4(layer.codecs) && gpu_generation(deployment) == kBlackwell)
    return e4m3_queries("SGLang's trtllm_mha backend");
  if (is_stored_as(layer.codecs, {"mxfp8"}) && gpu_generation(deployment) == kBlackwell)
    return {.left_out = {"queries in MXFP8"}};
  return {};
}

LayerRounding of_layer(const Plan& plan, const LayerPlan& layer, const Deployment& deployment) {
  LayerRounding result = in_decoding(plan, layer, deployment);
  // These get the new tokens' keys and values beside the cache.
  const std::string backend =
      attention_backend(plan.model.type, layer.shape, layer.codecs.key, deployment);
  if (layer.shape.mla || backend == "flashinfer" || backend == "triton") {
    result.simulated.prefill.exact_chunk =
        count_flag(deployment, "chunked-prefill-size", usual_prefill_chunk(deployment.gpu));
  }
  return result;
}

}  // namespace
}  // namespace query_rounding

const RoundingModel kRounding{query_rounding::of_layer};

}  // namespace kvlens::sglang
