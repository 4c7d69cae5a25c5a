#include "core/deploy/engines/vllm/startup.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>

#include "core/deploy/engines/vllm/backend.h"

namespace kvlens::vllm {
namespace startup {
namespace {

constexpr int kFirstWithFp8 = 89;

/// One layer with one dtype.
struct Attempt {
  const Plan& plan;
  const LayerShape& shape;
  const BySide<Codec>& codecs;
  std::string_view dtype;
  const Deployment& deployment;

  bool is_amd() const { return deployment.gpu.is_amd; }
  int generation() const { return gpu_generation(deployment); }
  std::string backend() const { return attention_backend(shape, codecs, deployment); }
  bool has_power_of_two_heads() const {
    return std::has_single_bit(static_cast<unsigned>(shape.dim.key));
  }
};

std::string per_head_error(const Attempt& at) {
  if (at.dtype != "auto" && at.dtype != "fp8") {
    return "this checkpoint has a KV scale for each head, so vLLM needs its FlashAttention "
           "backend, which takes only fp8";
  }
  const bool is_fp8_with_images =
      at.dtype == "fp8" && has_image_attention(at.plan, at.shape, at.deployment);
  if (attention_backend(at.shape, on_both_sides("fp8_head"), at.deployment) == "FLASH_ATTN" &&
      (at.generation() == kHopper || at.generation() == kBlackwell) &&
      !(is_fp8_with_images && at.generation() == kHopper))
    return {};
  return "with a KV scale for each head, vLLM needs FlashAttention 3 or 4, which it does not have "
         "for this model on this GPU";
}

std::string sparse_mla_error(const Attempt& at) {
  if (!at.shape.mla || !has_sparse_attention(at.plan))
    return fmt::format("vLLM has {} only for sparse MLA, as in DeepSeek-V3.2", at.dtype);
  if (at.dtype == "mxfp4_mla")
    return "vLLM has mxfp4_mla only on AMD GPUs, for MLA that has no RoPE key";
  if (at.dtype != "nvfp4_ds_mla") return {};
  if (has_compressed_cache(at.plan)) return "vLLM stores a compressed cache only in FP8";
  return at.generation() == kBlackwell
             ? ""
             : "vLLM has nvfp4_ds_mla only on GPUs of compute capability 10, such as the B200";
}

/// What holds of sparse attention with any dtype.
std::string sparse_error(const Attempt& at) {
  if (has_sparse_attention(at.plan) && !at.is_amd() && at.generation() < kHopper)
    return "vLLM's sparse MLA needs a GPU of compute capability 9.0 or later";
  if (at.dtype == "auto" && has_compressed_cache(at.plan) &&
      std::ranges::any_of(at.plan.layers, &LayerPlan::is_coded))
    return "unquantized here, but vLLM skips no layer of a compressed cache";
  if (at.shape.sparse && !at.shape.mla && at.dtype != "auto" && at.dtype != "fp8" &&
      at.dtype != "fp8_e5m2")
    return "with block-sparse attention, vLLM supports only fp8 and fp8_e5m2";
  return {};
}

/// TurboQuant and UltraQuant.
std::string packed_error(const Attempt& at) {
  const bool is_ultra = at.dtype == "ultraquant_4bit";
  const char* title = is_ultra ? "UltraQuant" : "TurboQuant";
  const LayerShape& shape = at.shape;
  if (is_ultra && !at.is_amd()) return "vLLM has UltraQuant only on AMD GPUs";
  const int edge = at.plan.is_hybrid ? 0 : std::min(2, at.plan.layer_count / 2);
  if (to_int(shape.index) < edge || to_int(shape.index) >= at.plan.layer_count - edge) {
    return fmt::format(
        "quantized here, but vLLM's {} always skips the first two and last two layers", title);
  }
  if (!shape.readers.empty() && to_int(shape.readers.back().index) >= at.plan.layer_count - edge) {
    return fmt::format("layer {} shares this cache, but vLLM's {} always skips the last two layers",
                       shape.readers.back().index, title);
  }
  if (std::ranges::any_of(at.plan.layers,
                          [](const LayerPlan& layer) { return layer.shape.attention.is_chunked; }))
    return fmt::format("vLLM's {} does not support a model with chunked attention", title);
  const bool skips_any = edge > 0 || !std::ranges::all_of(at.plan.layers, &LayerPlan::is_coded);
  if (skips_any && at.generation() == kBlackwell &&
      lower_case_flag(at.deployment, "attention-backend").empty()) {
    return "on compute capability 10, vLLM gives skipped layers FlashInfer, whose cache layout its "
           "TurboQuant does not take";
  }
  if (shape.attention.window > 0 || shape.attention.cap > 0 || shape.has_sinks) {
    return fmt::format(
        "vLLM's {} does not support sliding windows, logit soft-capping or attention sinks; ignore "
        "these layers",
        title);
  }
  if (shape.dim.key != shape.dim.value ||
      (rotation_of(at.codecs.key) != Rotation::none && !at.has_power_of_two_heads())) {
    return fmt::format(
        "vLLM's {} needs one head size for keys and values, which must be a power of two if the "
        "keys are rotated",
        title);
  }
  if (!has_image_attention(at.plan, at.shape, at.deployment)) return {};
  return fmt::format(
      "vLLM's {} does not support this model's attention to images, so it starts only if the "
      "config has language-model-only",
      title);
}

std::string octave_error(const Attempt& at) {
  if (!at.is_amd()) return "vLLM has Octave only on AMD GPUs";
  // Of the known families, only Qwen's hybrids rotate a quarter of such a head.
  return at.shape.dim.key == 256 && at.plan.is_hybrid && at.plan.recurrence != "Mamba-2"
             ? ""
             : "vLLM's Octave needs heads of size 256 with RoPE on 64 channels, as in Qwen3.5";
}

std::string nvfp4_error(const Attempt& at) {
  const int dim = at.shape.dim.key;
  if (at.generation() < kAmpere || at.generation() == 11)
    return "vLLM's NVFP4 needs an NVIDIA GPU of compute capability 8, 9, 10 or 12";
  if (!at.has_power_of_two_heads() || dim < 64 || dim > 512)
    return "vLLM's NVFP4 needs a head size of 64, 128, 256 or 512";
  if (at.generation() == kBlackwell) return {};
  const char* obstacle = at.codecs.key.four_over_six ? "nvfp4_4over6"
                         : dim == 64                 ? "NVFP4 with a head size of 64"
                         : at.shape.has_sinks        ? "NVFP4 with attention sinks"
                                                     : nullptr;
  if (obstacle == nullptr) return {};
  return fmt::format("vLLM has {} only on GPUs of compute capability 10, such as the B200",
                     obstacle);
}

std::string e5m2_error(const Attempt& at) {
  const std::string& method = at.plan.checkpoint.quant_method;
  if (at.plan.kv_scheme != KvScheme::none ||
      (has_kv_cache_method(at.plan) && method != "compressed-tensors"))
    return "vLLM rejects fp8_e5m2 on a checkpoint that is quantized to FP8, or by ModelOpt or "
           "Quark";
  const std::string backend =
      has_image_attention(at.plan, at.shape, at.deployment) ? "TRITON_ATTN" : at.backend();
  if (backend == "TRITON_ATTN") {
    return "this layer goes to vLLM's Triton backend, which rounds queries to FP8 and so rejects "
           "fp8_e5m2";
  }
  if (backend == "FLASHINFER" && at.generation() == kBlackwell &&
      attention_switch(at.deployment, "disable_flashinfer_q_quantization") != true &&
      attention_switch(at.deployment, "use_trtllm_attention") != false) {
    return "on this GPU, vLLM rounds queries to FP8 and so rejects fp8_e5m2, unless its "
           "attention-config has disable_flashinfer_q_quantization";
  }
  return {};
}

/// A backend that a config names is not replaced if it lacks the dtype.
std::string backend_error(const Attempt& at) {
  const std::string backend = at.backend();
  const bool is_fp8 = at.dtype == "fp8" || at.dtype == "fp8_e5m2";
  const bool has_fp8_kernels = at.generation() == kHopper || at.generation() == kBlackwell;
  if ((backend == "FLASH_ATTN" && (at.dtype != "fp8" || !has_fp8_kernels)) ||
      (backend == "FLASHINFER" && !is_fp8 && !at.dtype.starts_with("nvfp4")) ||
      (backend == "TRITON_ATTN" && !is_fp8 && !at.dtype.ends_with("_per_token_head"))) {
    return fmt::format("the config's attention backend, {}, does not take {} on this GPU", backend,
                       at.dtype);
  }
  if (backend.starts_with("TRITON_") && at.dtype.starts_with("fp8") && !at.is_amd() &&
      at.deployment.gpu.compute_capability < kFirstWithFp8) {
    return "this layer goes to vLLM's Triton backend, whose FP8 needs a GPU of compute capability "
           "8.9 or later";
  }
  return {};
}

std::string dtype_error(const Attempt& at) {
  if (at.dtype.ends_with("_mla")) return sparse_mla_error(at);
  if (at.shape.mla && at.dtype != "fp8")
    return "vLLM does not support this dtype with MLA; use fp8";
  if (at.dtype.starts_with("turboquant_") || at.dtype == "ultraquant_4bit") return packed_error(at);
  if (at.shape.dim.key != at.shape.dim.value && at.dtype != "fp8")
    return "where keys and values differ in size, vLLM supports only fp8";
  if (at.dtype.starts_with("octave_")) return octave_error(at);
  if (at.dtype.starts_with("nvfp4")) return nvfp4_error(at);
  return at.dtype == "fp8_e5m2" ? e5m2_error(at) : "";
}

}  // namespace
}  // namespace startup

bool has_kv_cache_method(const Plan& plan) {
  const std::string& method = plan.checkpoint.quant_method;
  if (method == "fp8" || method == "quark") return !has_mla(plan);
  return method == "modelopt" || method == "compressed-tensors" || plan.kv_scheme != KvScheme::none;
}

bool has_image_attention(const Plan& plan, const LayerShape& layer, const Deployment& deployment) {
  const bool is_off = deployment.flags && deployment.flags->contains("language-model-only") &&
                      lower_case_flag(deployment, "language-model-only") != "false";
  return plan.model.type.starts_with("gemma") && is_multimodal(layer) && !is_off;
}

std::string startup_error(const Plan& plan, const LayerPlan& layer, std::string_view dtype,
                          const Deployment& deployment) {
  const startup::Attempt attempt{plan, layer.shape, layer.codecs, dtype, deployment};
  if (std::string why = startup::sparse_error(attempt); !why.empty()) return why;
  const bool is_per_head =
      plan.kv_scheme == KvScheme::fp8_head || (dtype == "fp8" && layer.codecs.key.per == Per::head);
  if (is_per_head && !layer.shape.mla) return startup::per_head_error(attempt);
  if (dtype == "auto") return {};
  const std::string why = startup::dtype_error(attempt);
  return why.empty() ? startup::backend_error(attempt) : why;
}

}  // namespace kvlens::vllm
