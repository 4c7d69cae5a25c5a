#pragma once

// The general path of core/runtime/codec/stages, on the host's cores.

#include <vector>

#include "core/runtime/backend/cache_view.h"
#include "core/runtime/codec/stages/error_sums.h"

namespace kvlens::cpu {

void staged_encode(const FittedCodec& codec, const TensorView& from, const TensorView& to);
void staged_decode(const FittedCodec& codec, const TensorView& from, const TensorView& to);
/// On this thread, some `tokens` of one head, of which the first has this position. `to` is
/// float32, and has only those. `memory` holds a `Workspace`.
void staged_decode(const FittedCodec& codec, const TensorView& from, const TensorView& to,
                   int64_t head, TokenRange tokens, int64_t first_position, float* memory);
void append(const AppendStep& step);
void gather(const AppendStep& step);
/// Head by head.
std::vector<HeadSums> staged_sweep(const FittedCodec& codec, const TensorView& tensor,
                                   TokenRange quantized);
std::vector<HeadSums> compare(const TensorView& exact, const TensorView& decoded,
                              TokenRange quantized);

/// A host tensor as the quantizer gets it, in float32.
Tensor transformed(const FittedCodec& codec, const TensorView& tensor);

/// One head's values in the units of the levels. An outlier that is stored separately is NaN.
std::vector<float> scaled_values(const FittedCodec& codec, const TensorView& head);

/// What the quantizer did with each value of one head, token after token.
struct Trace {
  std::vector<float> scaled;   ///< see `scaled_values`
  std::vector<uint8_t> level;  ///< the code, or a trellis's index of the level
  std::vector<float> error;
  std::vector<uint8_t> flushed;
};
/// Codes and errors come from `packed`, which any backend may have written.
Trace trace(const FittedCodec& codec, const TensorView& head, const TensorView& packed);

}  // namespace kvlens::cpu
