#pragma once

// SGLang picks one attention backend for the model, and may decode with another.

#include "core/deploy/engines/common/kernel_choice.h"

namespace kvlens::sglang {

/// The one that `--attention-backend` names, or else the default for a model with this layer. It is
/// spelled as SGLang spells it: "fa3".
std::string attention_backend(std::string_view model_type, const LayerShape& shape,
                              const Codec& keys, const Deployment& deployment);
std::string decode_backend(std::string_view model_type, const LayerShape& shape, const Codec& keys,
                           const Deployment& deployment);

/// The default of `--chunked-prefill-size`.
int64_t usual_prefill_chunk(const GpuProfile& gpu);

}  // namespace kvlens::sglang
