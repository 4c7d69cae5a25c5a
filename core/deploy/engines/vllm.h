#pragma once

#include "core/deploy/engines/engine.h"

namespace kvlens {

constexpr std::string_view kVllmForkDtype = "turboquant_k8v4_spec_nc";

/// The values of `--kv-cache-dtype` that do what the built-in preset of that name does.
inline constexpr auto kVllmDtypes =
    std::to_array<std::string_view>({"fp8", "fp8_e5m2", "int8_per_token_head", "fp8_per_token_head",
                                     "int4_per_token_head", "turboquant_k8v4", "turboquant_4bit_nc",
                                     "turboquant_k3v4_nc", "turboquant_3bit_nc", kVllmForkDtype});

}  // namespace kvlens
