#pragma once

// How an engine allocates its cache. docs/memory.md gives each engine's rules.

#include "core/deploy/engines/common/engine.h"

namespace kvlens {

/// A plan that the engine serves with `setting`, on one GPU.
struct MemoryJob {
  const Plan& plan;
  std::string_view setting;
  const Deployment& deployment;
  const EngineFlags& flags;  ///< the deployment's, or else those that an export would set
  int64_t context;           ///< the serving length

  MemoryJob with(const EngineFlags& other) const {
    return {plan, setting, deployment, other, context};
  }

  /// Empty if the flag is not given.
  std::string_view text(const std::string& flag) const;
  /// Nothing if neither the switch nor its `no-` form is given.
  std::optional<bool> is_on(const std::string& flag) const;
  /// Of a number in the dtype that the flag names; nothing if it names none, as with "auto".
  std::optional<int> dtype_bytes(const std::string& flag) const;
  /// Nothing unless the flag is a count from 1 to `kMaxTokens`.
  std::optional<int64_t> count(const std::string& flag) const;
};

/// Of `sequences` that each hold `tokens` and decode. It never falls as either grows. A double is
/// exact up to 8 PiB, and cannot overflow.
using CacheBytes = std::function<double(int64_t tokens, int sequences)>;

struct MemoryModel {
  CacheBytes (*bytes)(const MemoryJob&);
  /// Sentences on what takes more than the encoded bytes, and on what would mend it.
  std::vector<std::string> (*notes)(const MemoryJob&);
  /// Null if it has none.
  std::vector<MemoryOption> (*options)(const MemoryJob&) = nullptr;
  /// What its cache must hold for it to start with a context of `tokens`. Null if it only needs
  /// room for the sequences.
  CacheBytes (*to_start)(const MemoryJob&) = nullptr;
  /// What it takes for a hybrid's recurrent state, beside `bytes`.
  CacheBytes (*state)(const MemoryJob&) = nullptr;
  bool knows_compressed_caches = false;
  /// It gives each GPU whole layers, unless its `split-mode` is "tensor".
  bool deals_layers = false;
  bool keeps_embeddings_on_host = false;
};

/// A ratio of sizes below this is not worth a note or an option.
constexpr double kNotableExcess = 1.03;

/// Of one token in one layer: all its KV heads, with keys, values and their scales.
int64_t token_bytes(const LayerShape& shape, const BySide<Codec>& codecs);

/// Of one token's key for an indexer, or 0 if the layer has none. Servers keep DeepSeek's in FP8,
/// with a float32 scale for each 128 channels, and MiniMax's in 16 bits.
int64_t served_indexer_bytes(const LayerShape& shape);
/// Of one token in `fp8_ds_mla`: the latent in FP8 with such scales, and the RoPE key in 16 bits.
int64_t ds_mla_bytes(const LayerShape& shape);

/// Whether the plan tells enough of its recurrent layers for an engine's rules.
inline bool knows_state(const Plan& plan) {
  return plan.state.matrix > 0 && !plan.recurrent_layers.empty();
}
/// Of one sequence in one recurrent layer, with numbers of these sizes.
inline int64_t layer_state_bytes(const Plan& plan, int convolution_bytes, int matrix_bytes) {
  return plan.state.convolution * convolution_bytes + plan.state.matrix * matrix_bytes;
}

/// The bytes of one token in all layers of each kind.
struct TokenBytes {
  double full = 0;
  double sliding = 0;
  int64_t window = 0;  ///< the largest; 0 if no layer slides

  void add(const LayerShape& layer, int64_t bytes);
};

inline int64_t padded_to(int64_t count, int64_t step) { return ceil_div(count, step) * step; }

/// "2.4 times the encoded size", of one sequence at the serving length. Nothing if that is little
/// more than 1.
std::optional<std::string> excess_text(const MemoryJob& job, const CacheBytes& bytes);

}  // namespace kvlens
