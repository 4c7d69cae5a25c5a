#pragma once

#include <span>
#include <vector>

#include "core/measure/errors/analyzer.h"

namespace kvlens {

/// One query's attention over the tokens that it sees. With a sink, weights add up to less than 1.
struct AttentionWeights {
  TokenRange tokens;
  std::vector<double> exact;
  std::vector<std::vector<double>> by_plan;  ///< NaN throughout if a key overflows

  /// At most `count` offsets into the weights: from each equal stretch of tokens, the one that
  /// weighs most, exactly or under any plan.
  std::vector<size_t> heaviest(size_t count) const;
};

/// `query` counts the captured queries. The layer must have some.
AttentionWeights attention_weights(Analyzer& analyzer, std::span<const Plan> plans, CacheSlot slot,
                                   int head, int query);

}  // namespace kvlens
