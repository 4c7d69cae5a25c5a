#pragma once

#include "core/model/config/text_config.h"
#include "core/runtime/codec/format/rope.h"

namespace kvlens {

/// A layer's RoPE, from a config of transformers 4 or 5.
struct RopeScheme {
  Rope usual;
  Rope when_long;  ///< for all tokens of a sequence that is longer than `long_after`
  int64_t long_after = INT64_MAX;
  float gain = 1;  ///< of each pair
  /// The projection yields adjacent pairs, which the cache may hold apart.
  bool projects_adjacent_pairs = false;

  const Rope& at_length(int64_t tokens) const { return tokens > long_after ? when_long : usual; }
};

RopeScheme read_rope(const TextConfig& config, int dim, bool slides);

/// What DeepSeek's yarn multiplies the scores by.
double yarn_score_gain(const TextConfig& config);
/// The most tokens that the model takes, which yarn may stretch.
int64_t longest_context(const TextConfig& config);

}  // namespace kvlens
