#include "core/deploy/engines/sglang/backend.h"

#include <algorithm>

namespace kvlens::sglang {
namespace selector {
namespace {

constexpr std::array kTrtllmHeadSizes{64, 128, 256, 512};
constexpr int64_t kLargeHopperBytes = int64_t{60} << 30;

/// `get_default_attn_backend`, after the overrides for single families.
std::string_view default_backend(std::string_view model_type, const LayerShape& shape,
                                 const Deployment& deployment) {
  const int generation = gpu_generation(deployment);
  const BySide<int> dim = shape.dim;
  if (model_type == "gemma4_text" && generation != kBlackwell) return "triton";
  if (deployment.gpu.is_amd) return "aiter";
  if (generation == kHopper) return "fa3";
  if (shape.mla) {
    if (generation != kBlackwell) return "triton";
    return model_type == "deepseek_v2" ? "flashinfer" : "trtllm_mla";
  }
  if (generation == kBlackwell) {
    const bool fits = dim.key == dim.value && std::ranges::count(kTrtllmHeadSizes, dim.key) > 0;
    return fits ? "trtllm_mha" : "fa4";
  }
  return !shape.has_sinks && dim.key % 64 == 0 && dim.value % 64 == 0 ? "flashinfer" : "triton";
}

}  // namespace
}  // namespace selector

std::string attention_backend(std::string_view model_type, const LayerShape& shape,
                              const Codec& keys, const Deployment& deployment) {
  std::string name = lower_case_flag(deployment, "attention-backend");
  if (name.empty()) name = selector::default_backend(model_type, shape, deployment);
  return name == "fa3" && keys.code == Code::fp8_e5m2 ? "triton" : name;
}

std::string decode_backend(std::string_view model_type, const LayerShape& shape, const Codec& keys,
                           const Deployment& deployment) {
  std::string name = lower_case_flag(deployment, "decode-attention-backend");
  if (!name.empty()) return name;
  const bool prefers_flashinfer = model_type.starts_with("qwen3_vl") &&
                                  gpu_generation(deployment) == kHopper &&
                                  deployment.gpu.memory_bytes >= selector::kLargeHopperBytes &&
                                  lower_case_flag(deployment, "attention-backend").empty();
  return prefers_flashinfer ? "flashinfer" : attention_backend(model_type, shape, keys, deployment);
}

int64_t usual_prefill_chunk(const GpuProfile& gpu) {
  const int64_t gib = gpu.memory_bytes >> 30;
  return gib < 20 ? 2048 : gib < 60 ? 4096 : gib < 160 ? 8192 : 16384;
}

}  // namespace kvlens::sglang
