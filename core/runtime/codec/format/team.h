#pragma once

// The general path is written once, for a team that works on one vector: a warp on a GPU, or one
// thread on a CPU.
//
//   team.each(count, body)      calls body(i) for each i below count, and waits for the team
//   team.reduce(count, start, term, combine)
//                               combines every 32nd term in order, and then the 32 results
//                               pairwise, so that both backends round alike; all get the result
//   team.add_product(x, a, y, dim)
//                               y += x A, adding row after row; A is [dim, dim], row-major
//   team.once(body)             one member calls body(), and the team waits

#include <cmath>

#include "core/base/portable.h"

namespace kvlens::stages {

constexpr int kPartialSums = 32;

template <typename Team, typename Term>
KVLENS_PORTABLE float sum(const Team& team, int count, Term term) {
  return team.reduce(count, 0.0F, term, [](float a, float b) { return a + b; });
}

// Adding zero turns -0 into +0, since the backends may pick either of two equal numbers.
template <typename Team, typename Term>
KVLENS_PORTABLE float minimum(const Team& team, int count, Term term) {
  return team.reduce(count, INFINITY, term, [](float a, float b) { return lesser(b, a); }) + 0.0F;
}

template <typename Team, typename Term>
KVLENS_PORTABLE float maximum(const Team& team, int count, Term term) {
  return team.reduce(count, -INFINITY, term, [](float a, float b) { return greater(b, a); }) + 0.0F;
}

/// The first index at which `term` is largest.
template <typename Team, typename Term>
KVLENS_PORTABLE int argmax(const Team& team, int count, Term term) {
  const float largest = maximum(team, count, term);
  return static_cast<int>(minimum(
      team, count, [&](int i) { return static_cast<float>(term(i) == largest ? i : count - 1); }));
}

template <typename Team>
KVLENS_PORTABLE void copy(const Team& team, const float* from, float* to, int count) {
  team.each(count, [=](int i) { to[i] = from[i]; });
}

/// y = x A; A is [dim, dim], row-major. `x` and `y` must not overlap.
template <typename Team>
KVLENS_PORTABLE void multiply(const Team& team, const float* x, const float* a, float* y, int dim) {
  team.each(dim, [=](int i) { y[i] = 0; });
  team.add_product(x, a, y, dim);
}

}  // namespace kvlens::stages
