#pragma once

#include <array>
#include <set>

#include "core/model/config/text_config.h"

namespace kvlens {

/// What a config says of how its weights are stored. Which modules are quantized, and with which of
/// these settings, shows in their tensors.
struct WeightQuantization {
  enum class Method {
    none,    ///< floats, and gpt-oss's MXFP4
    scaled,  ///< a weight and its scales: fp8, compressed-tensors and ModelOpt
    awq,
    gptq_v1,
    gptq_v2,
    gguf
  };

  Method method = Method::none;
  std::set<int64_t> bits{};                   ///< of integer codes
  std::set<std::array<int64_t, 2>> blocks{};  ///< outputs and inputs that share a scale
  std::vector<std::string> notes{};           ///< for the user: what is declared but not applied
};

/// Refuses, by name, a method that the forward pass would not honour.
WeightQuantization read_weight_quantization(const TextConfig& config);

}  // namespace kvlens
