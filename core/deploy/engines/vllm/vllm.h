#pragma once

#include "core/deploy/engines/common/engine.h"

namespace kvlens {

extern const Engine kVllm;

namespace vllm {

constexpr std::string_view kForkDtype = "turboquant_k8v4_spec_nc";

/// The values of `--kv-cache-dtype` that do what the built-in preset of that name does.
inline constexpr auto kDtypes =
    std::to_array<std::string_view>({"fp8", "fp8_e5m2", "int8_per_token_head", "fp8_per_token_head",
                                     "int4_per_token_head", "turboquant_k8v4", "turboquant_4bit_nc",
                                     "turboquant_k3v4_nc", "turboquant_3bit_nc", kForkDtype});

bool read(const ImportJob& job);

}  // namespace vllm
}  // namespace kvlens
