#pragma once

#include "core/measure/tuning/search_space.h"

namespace kvlens {

struct FrontierPoint {
  int64_t bytes = 0;
  double cost = 0;
  Assignment assignment;
};

/// The plans that no other beats in both bytes and summed cost, the smallest first.
using Frontier = std::vector<FrontierPoint>;

using CostOf = std::function<double(const Placement&)>;

/// Of one option set, with bytes at this length. It is exact up to 4,096 points, and thinned
/// beyond. A placement of infinite cost is left out, so the result may be empty.
Frontier frontier_of(const SearchSpace& space, size_t option_set, int64_t context,
                     const CostOf& cost);
/// Of all option sets.
Frontier frontier_of(const SearchSpace& space, int64_t context, const CostOf& cost);

/// The best point of at most this size; null if there is none.
const FrontierPoint* best_within(const Frontier& frontier, int64_t bytes);

}  // namespace kvlens
