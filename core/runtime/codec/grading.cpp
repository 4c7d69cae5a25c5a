#include "core/runtime/codec/grading.h"

#include <algorithm>
#include <array>

#include "core/runtime/codec/format/byte_layout.h"

namespace kvlens {

std::vector<int> graded_widths(std::span<const float> weights, int dim, int bits, int extra) {
  // How much an unbiased trellis's squared error on N(0, 1) falls from each width to the next.
  constexpr std::array kGains{0.0F, 0.356F, 0.0711F, 0.018F, 0.0048F, 0.00126F, 0.00033F, -1.0F};
  const int whole = dim / kGradedGroup;
  std::vector<int> widths(whole, 1);
  for (int left = whole * (bits - 1) + extra; left > 0; --left) {
    int best = 0;
    const auto gain = [&](int group) { return weights[group] * kGains[widths[group]]; };
    for (int group = 1; group < whole; ++group) best = gain(group) > gain(best) ? group : best;
    ++widths[best];
  }
  widths.resize(weights.size(), bits);
  return widths;
}

}  // namespace kvlens
