#pragma once

#include <Eigen/Core>

#include "core/runtime/codec/transforms/transform.h"

namespace kvlens {

using Matrix = Eigen::Matrix<double, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

/// What a basis is fitted to, for one KV head. An error e in a vector costs e H eᵀ.
struct SecondMoments {
  Matrix vectors;  ///< M = E[xᵀx]
  Matrix cost;     ///< H, in any unit; zero if nothing is known of it
};

/// What the fits read of a sample, beside the sample itself.
struct BasisSample {
  const FitSample* cached;
  Tensor inputs;  ///< its vectors, as the earlier transforms leave them
};

/// Every token counts alike. H is the queries' second moment, or the output projection's.
SecondMoments plain_moments(std::span<const BasisSample> samples, const Site& site, int head);

/// E[qᵀq], of the queries that share a KV head.
Matrix plain_query_moment(std::span<const BasisSample> samples, const Site& site, int head);

/// For keys. Each token, and each query in the frame of each block, counts by the attention between
/// the two. A `block` of 0 is the whole text.
SecondMoments attended_moments(std::span<const BasisSample> samples, const Site& site, int head,
                               int block);

/// OSCAR's target for values: E[w vᵀv], where w ∝ k E[qᵀq] kᵀ has a mean of 1.
Matrix score_weighted_values(std::span<const BasisSample> samples, const Site& site, int head);

}  // namespace kvlens
