#pragma once

// vLLM picks an attention backend for each layer.

#include "core/deploy/engines/common/kernel_choice.h"

namespace kvlens::vllm {

/// The one that the flags name, or else the first in the platform's order that takes this layer.
/// It is spelled as vLLM spells it: "FLASH_ATTN".
std::string attention_backend(const LayerShape& shape, const BySide<Codec>& codecs,
                              const Deployment& deployment);

/// The default of `--max-num-batched-tokens`.
int64_t usual_prefill_chunk(const GpuProfile& gpu);

/// A field of `--attention-config` that is true or false, if it is given.
std::optional<bool> attention_switch(const Deployment& deployment, const std::string& field);

}  // namespace kvlens::vllm
