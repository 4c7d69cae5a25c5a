#pragma once

#include "core/base/tensor.h"

namespace kvlens {

/// The recurrence of a gated delta net or of Mamba-2. Each value head of each sequence has a state
/// S of [key dim, value dim], and does this for each token:
///
///     S ← exp(g) S
///     S ← S + k uᵀ, where u = β (v − Sᵀk) under the delta rule, and u = β v otherwise
///     output = Sᵀq + D v
///
/// The views' tokens are those of all sequences, one sequence after another.
struct RecurrentScan {
  int64_t sequences = 0;
  int64_t tokens = 0;  ///< of each sequence
  TensorView queries;
  TensorView keys;
  TensorView values;
  TensorView outputs;
  const float* log_decays = nullptr;       ///< g: [all tokens, value heads]
  const float* write_strengths = nullptr;  ///< β: likewise
  const float* skips = nullptr;            ///< D: [value heads]
  /// [sequences, value heads] matrices: S on the CPU, and its transpose on a GPU.
  const float* states = nullptr;
  float* new_states = nullptr;
  bool has_delta_rule = false;
  bool has_tiled_heads = false;  ///< value head h reads key head h % key heads

  KVLENS_PORTABLE int64_t heads() const { return values.extent.heads; }
  /// How many value heads share a key head.
  KVLENS_PORTABLE int64_t group() const { return heads() / keys.extent.heads; }
  KVLENS_PORTABLE int64_t key_head_of(int64_t head) const {
    return has_tiled_heads ? head % keys.extent.heads : head / group();
  }
  KVLENS_PORTABLE int64_t head_of(int64_t key_head, int64_t member) const {
    return has_tiled_heads ? member * keys.extent.heads + key_head : key_head * group() + member;
  }
  KVLENS_PORTABLE int64_t state_offset(int64_t sequence, int64_t head) const {
    return (sequence * heads() + head) * keys.extent.dim * values.extent.dim;
  }
};

/// A g below this leaves nothing of the state that float32 could add to a new token.
constexpr float kLogOfNoMemory = -48;
/// A delta net divides each query and key x by sqrt(|x|² + this).
constexpr float kUnitLengthEpsilon = 1e-6F;

namespace cpu {
/// Token by token, on all cores. The views must be of float32.
void run(const RecurrentScan& scan);
}  // namespace cpu

}  // namespace kvlens
