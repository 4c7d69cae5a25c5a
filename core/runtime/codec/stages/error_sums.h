#pragma once

#include "core/base/portable.h"

namespace kvlens {

/// The two sums behind a normalised mean squared error.
struct SquaredError {
  double error = 0;   ///< Σ(x − x̂)²
  double energy = 0;  ///< Σx²

  KVLENS_PORTABLE SquaredError& operator+=(const SquaredError& other) {
    error += other.error;
    energy += other.energy;
    return *this;
  }
  double nmse() const { return error == 0 ? 0 : error / energy; }
};

/// What a codec does to one head. Values are counted only under a fixed scale.
struct HeadSums : SquaredError {
  double clipped = 0;  ///< values more than half a step beyond the outermost level
  double flushed = 0;  ///< values other than zero that decode to zero

  KVLENS_PORTABLE HeadSums& operator+=(const HeadSums& other) {
    SquaredError::operator+=(other);
    clipped += other.clipped;
    flushed += other.flushed;
    return *this;
  }
};

}  // namespace kvlens
