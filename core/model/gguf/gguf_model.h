#pragma once

// A GGUF as the checkpoint that it was converted from, so that nothing else need know the format.

#include "core/base/model_shape.h"
#include "core/model/gguf/gguf_file.h"

namespace kvlens {

/// Its config.json, whose messages name the GGUF's keys. Where the converter dropped a setting, it
/// has what llama.cpp assumes. Throws `InputError` for a cache layout that is not understood.
Json gguf_config(const GgufFile& file);
/// Throws `InputError` if the model can only be sized.
void check_gguf_runs(const GgufFile& file);

/// Under transformers' names and in its channel order. Quantized ones stay packed, every matrix is
/// [outputs, inputs], and each keeps the GGUF's `name`. Throws as `check_gguf_runs` does.
Tensors gguf_tensors(const GgufFile& file);
/// What this GGUF would call a tensor that transformers calls `name`.
std::string gguf_tensor_name(const GgufFile& file, const std::string& name);

/// The scales of an FP8 cache, named as in a checkpoint, even if the model can only be sized.
Tensors gguf_kv_scales(const GgufFile& file, const ModelShape& shape);

/// The bytes of the tensors that llama.cpp loads.
struct GgufBytes {
  int64_t model = 0;
  int64_t on_host = 0;  ///< of those, the embedding tables, which it does not offload
  int64_t draft = 0;    ///< beside those, the layers for multi-token prediction
};
GgufBytes gguf_bytes(const GgufFile& file, int layer_count);

}  // namespace kvlens
