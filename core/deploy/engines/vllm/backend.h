#pragma once

// vLLM picks an attention backend for each layer.

#include "core/deploy/engines/common/kernel_choice.h"
#include "core/deploy/engines/common/memory_model.h"

namespace kvlens::vllm {

/// The one that the flags name, or else the first in the platform's order that takes this layer.
/// It is spelled as vLLM spells it: "FLASH_ATTN".
std::string attention_backend(const LayerShape& shape, const BySide<Codec>& codecs,
                              const Deployment& deployment);

/// The default of `--max-num-batched-tokens`.
int64_t usual_prefill_chunk(const GpuProfile& gpu);

/// That asynchronous scheduling keeps in flight, in two batches.
int64_t tokens_in_flight(const MemoryJob& job);

/// A field of `--attention-config` in lower case, given with a dot or in JSON; empty if it is not.
std::string attention_option(const Deployment& deployment, const std::string& field);
/// Such a field that is true or false, if it is given.
std::optional<bool> attention_switch(const Deployment& deployment, const std::string& field);

}  // namespace kvlens::vllm
