#pragma once

#include <span>
#include <vector>

namespace kvlens {

/// The widths of one head's groups of channels that have the least weighted error: reverse
/// water-filling in whole bits. They sum to `bits` for each group and `extra` more. A last group
/// that is not whole has `bits`.
std::vector<int> graded_widths(std::span<const float> weights, int dim, int bits, int extra);

}  // namespace kvlens
