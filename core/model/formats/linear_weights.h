#pragma once

#include <array>
#include <optional>

#include "core/base/safetensors.h"

namespace kvlens {

constexpr int64_t kMxfp4Block = 32;

/// y = x Wᵀ + b, where W is [outputs, inputs] unless `inputs_first`.
struct LinearWeights {
  StoredTensor weight;
  std::optional<StoredTensor> bias{};
  std::optional<StoredTensor> scales{};  ///< of FP8 blocks, or of an MXFP4 weight's
  std::array<int64_t, 2> fp8_block{};
  bool inputs_first = false;  ///< the weight is [inputs, outputs]
};

/// One of the matrices that a tensor stacks along its first axis.
LinearWeights entry_of(LinearWeights stack, int64_t index);

}  // namespace kvlens
