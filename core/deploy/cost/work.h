#pragma once

// What one layer's operations do, counted. docs/estimates.md gives the formulas.

#include <array>

#include "core/plan/preset/plan.h"

namespace kvlens {

/// One pass of the model over a batch of sequences of one length.
struct Pass {
  int batch = 1;
  int64_t tokens = 0;      ///< of each sequence, the new ones included
  int64_t new_tokens = 1;  ///< likewise
};

struct Work {
  std::array<double, kOperandTypeNames.size()> matrix{};  ///< operations, by their operands' type
  double vector = 0;                                      ///< operations
  double bytes_read = 0;
  double bytes_written = 0;
  double bytes_streamed = 0;   ///< of the cache, counted again for each time that it is read
  double partial_outputs = 0;  ///< that each worker on a packed cache leaves to be merged

  double& matrix_in(OperandType type) { return matrix[static_cast<size_t>(type)]; }
  double matrix_total() const { return matrix[0] + matrix[1] + matrix[2]; }
  double bytes() const { return bytes_read + bytes_written; }
  Work& operator+=(const Work& other);
};

/// Of the new keys and values, and of the queries if attention rounds them. Nothing if it does
/// neither.
Work quantize_work(const LayerPlan& layer, Pass pass);
Work cache_write_work(const LayerPlan& layer, Pass pass);
/// By a kernel that reads the packed cache: in decoding, once for every `heads_per_read` query
/// heads.
Work attention_work(const LayerPlan& layer, Keep keep, Pass pass, int heads_per_read = kMaxHeads);

}  // namespace kvlens
