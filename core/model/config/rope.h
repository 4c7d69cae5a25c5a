#pragma once

#include "core/base/model_shape.h"
#include "core/model/config/text_config.h"
#include "core/runtime/codec/format/rope.h"

namespace kvlens {

/// The query at position p is multiplied by 1 + rate · ln(1 + floor((p + offset) / period)).
struct QueryGrowth {
  double rate = 0;
  double period = 1;
  int64_t offset = 0;
};

/// How a layer tells positions apart, from a config of transformers 4 or 5.
struct RopeScheme {
  Rope usual;
  Rope when_long;  ///< for all tokens of a sequence that is longer than `long_after`
  int64_t long_after = INT64_MAX;
  float gain = 1;  ///< of each pair
  /// The projection yields adjacent pairs, which the cache may hold apart.
  bool projects_adjacent_pairs = false;
  QueryGrowth query_growth{};

  const Rope& at_length(int64_t tokens) const { return tokens > long_after ? when_long : usual; }
};

/// Has no frequencies if the layer has no RoPE.
RopeScheme read_rope(const TextConfig& config, const LayerShape& layer);

/// What DeepSeek's yarn multiplies the scores by.
double yarn_score_gain(const TextConfig& config);
/// The most tokens that the model takes, which yarn may stretch.
int64_t longest_context(const TextConfig& config);

}  // namespace kvlens
