#pragma once

#include <array>

#include "core/model/config/text_config.h"

namespace kvlens {

/// What a config says of how its weights are stored.
struct WeightQuantization {
  std::array<int64_t, 2> fp8_block{};  ///< rows and columns that share a scale; 0 without FP8
};

/// Refuses, by name, a method that the forward pass would not honour.
WeightQuantization read_weight_quantization(const TextConfig& config);

}  // namespace kvlens
