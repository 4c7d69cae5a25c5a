#pragma once

// The checks with which vLLM 0.36 stops as it builds a layer's attention.

#include "core/deploy/engines/common/engine.h"

namespace kvlens::vllm {

/// Whether the checkpoint's quantization gives attention layers scales to load.
bool has_kv_cache_method(const Plan& plan);

/// In multimodal Gemma, an image's tokens attend to each other in both directions, unless the
/// config turns images off.
bool has_image_attention(const Plan& plan, const LayerShape& layer, const Deployment& deployment);

/// Why vLLM would not start if this layer had this dtype, which is "auto" for a skipped layer.
/// Empty if it would. The GPU must be known.
std::string startup_error(const Plan& plan, const LayerPlan& layer, std::string_view dtype,
                          const Deployment& deployment);

}  // namespace kvlens::vllm
