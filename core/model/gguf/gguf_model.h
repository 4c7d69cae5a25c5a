#pragma once

// A GGUF as the checkpoint that it was converted from, so that nothing else need know the format.

#include "core/model/gguf/gguf_file.h"

namespace kvlens {

/// Its config.json. Throws `InputError` for an architecture that is not understood.
Json gguf_config(const GgufFile& file);
/// Under transformers' names and in its channel order. Quantized ones stay packed.
Tensors gguf_tensors(const GgufFile& file);

}  // namespace kvlens
