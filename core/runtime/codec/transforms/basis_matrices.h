#pragma once

// The linear algebra of `Basis`. Its users need not compile Eigen.

#include "core/runtime/codec/transforms/basis.h"

namespace kvlens {

Basis::Arrays fit_basis(BasisKind kind, FitData& data);

/// Each [dim, dim] matrix, followed by its inverse. Throws `InputError` if one has none.
std::vector<float> with_inverses(const std::vector<float>& matrices, int dim);

}  // namespace kvlens
