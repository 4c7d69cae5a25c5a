#pragma once

// Attention in 8-bit arithmetic rounds its queries and its probabilities, as well as the cache.

#include <array>
#include <compare>
#include <string_view>

#include "core/base/float_formats.h"

namespace kvlens {

enum class OperandType { none, int8, fp8 };
inline constexpr auto kOperandTypeNames = std::to_array<std::string_view>({"none", "int8", "fp8"});

struct Operand {
  OperandType type = OperandType::none;
  float scale =
      0;  ///< the value of one step; 0 fits it to each query's, or row's, largest magnitude

  KVLENS_PORTABLE bool is_lossy() const { return type != OperandType::none; }

  KVLENS_PORTABLE float rounded(float value, float largest) const {
    const float max_level = type == OperandType::int8 ? 127 : kLargestE4m3;
    const float step = scale > 0 ? scale : largest / max_level;
    if (!is_lossy() || step == 0) return value;
    const float scaled = lesser(greater(value / step, -max_level), max_level);
    return step * (type == OperandType::int8 ? round_to_integer(scaled) : round_to_e4m3(scaled));
  }
  auto operator<=>(const Operand&) const = default;
};

struct Arithmetic {
  Operand queries;
  Operand probabilities;

  bool is_lossy() const { return queries.is_lossy() || probabilities.is_lossy(); }
  auto operator<=>(const Arithmetic&) const = default;
};

}  // namespace kvlens
