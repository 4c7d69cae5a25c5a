#pragma once

#include <array>

#include "core/runtime/codec/format/team.h"

namespace kvlens::stages {

/// A team of one; see team.h.
struct SingleThread {
  template <typename Body>
  void each(int count, Body body) const {
#ifndef __clang__
#pragma GCC ivdep
#endif
    for (int i = 0; i < count; ++i) body(i);
  }

  template <typename Term, typename Combine>
  float reduce(int count, float start, Term term, Combine combine) const {
    std::array<float, kPartialSums> lanes;
    lanes.fill(start);
    int first = 0;
    for (; first + kPartialSums <= count; first += kPartialSums) {
#pragma omp simd
      for (int i = 0; i < kPartialSums; ++i) lanes[i] = combine(lanes[i], term(first + i));
    }
    for (int i = 0; first + i < count; ++i) lanes[i] = combine(lanes[i], term(first + i));
#pragma GCC unroll 5
    for (int stride = kPartialSums / 2; stride > 0; stride /= 2) {
#pragma omp simd
      for (int i = 0; i < stride; ++i) lanes[i] = combine(lanes[i], lanes[i + stride]);
    }
    return lanes[0];
  }

  void add_product(const float* x, const float* a, float* y, int dim) const {
    const auto term = [=](int i, int j) { return x[j] * a[j * dim + i]; };
    int j = 0;
    for (; j + 4 <= dim; j += 4) {
      each(dim, [=](int i) {
        y[i] = y[i] + term(i, j) + term(i, j + 1) + term(i, j + 2) + term(i, j + 3);
      });
    }
    for (; j < dim; ++j) each(dim, [=](int i) { y[i] += term(i, j); });
  }

  template <typename Body>
  void once(Body body) const {
    body();
  }
};

}  // namespace kvlens::stages
