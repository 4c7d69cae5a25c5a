#pragma once

#include "core/base/portable.h"
#include "core/runtime/codec/format/tables.h"

namespace kvlens {

/// A `Rope` among a codec's tables.
struct RopeTable {
  int pairs = 0;
  bool adjacent_pairs = false;
  TableOffset frequencies = kNoTable;
};

struct CosSin {
  float cos;
  float sin;
};

/// Written out, because the math libraries of the two backends differ in the last bit.
KVLENS_PORTABLE CosSin cos_sin(float angle) {
  constexpr double kHalfPi = 1.5707963267948966;
  const double quarters = angle * (1 / kHalfPi);
  const double whole = (quarters + 0x1.8p52) - 0x1.8p52;
  const auto x = static_cast<float>((quarters - whole) * kHalfPi);
  const float s = x * x;
  const float sin =
      x + x * s * (-1.0F / 6 + s * (1.0F / 120 + s * (-1.0F / 5040 + s * (1.0F / 362880))));
  const float cos = 1 + s * (-0.5F + s * (1.0F / 24 + s * (-1.0F / 720 + s * (1.0F / 40320))));
  const auto quadrant = static_cast<int32_t>(whole);
  const float sign = (quadrant & 2) != 0 ? -1.0F : 1.0F;
  return {sign * ((quadrant & 1) != 0 ? -sin : cos), sign * ((quadrant & 1) != 0 ? cos : sin)};
}

/// Each pair (a, b) ← (a cos θ − b sin θ, b cos θ + a sin θ), where θ = position · frequency.
/// A negative position undoes it.
template <typename Team>
KVLENS_PORTABLE void apply_rope(const Team& team, const float* tables, const RopeTable& rope,
                                float position, float* x) {
  if (rope.frequencies == kNoTable) return;
  const float* frequencies = tables + rope.frequencies;
  const int stride = rope.adjacent_pairs ? 2 : 1;
  const int apart = rope.adjacent_pairs ? 1 : rope.pairs;
  team.each(rope.pairs, [=](int i) {
    const CosSin by = cos_sin(position * frequencies[i]);
    const int c = i * stride;
    const float first = x[c];
    x[c] = first * by.cos - x[c + apart] * by.sin;
    x[c + apart] = x[c + apart] * by.cos + first * by.sin;
  });
}

}  // namespace kvlens
