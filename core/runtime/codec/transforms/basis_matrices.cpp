#include "core/runtime/codec/transforms/basis_matrices.h"

#include <Eigen/Cholesky>
#include <Eigen/Eigenvalues>
#include <Eigen/LU>

#include <algorithm>
#include <bit>
#include <numeric>

#include "core/base/error.h"
#include "core/base/parallel.h"
#include "core/runtime/codec/transforms/second_moments.h"
#include "core/runtime/codec/transforms/transforms.h"

namespace kvlens {
namespace {

using StoredMatrix = Eigen::Matrix<float, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

/// What is added to the diagonal of each moment, as a share of that diagonal's mean.
struct Damping {
  double vectors;
  double cost;
};
constexpr Damping kWushDamping{0.01, 0.01};
/// More holds up better on texts unlike the calibration's.
constexpr Damping kGradedDamping{0.05, 0.15};

/// The identity if the moment is zero, or was spoiled by an overflow.
Matrix damped(Matrix moment, double share) {
  const double mean = moment.diagonal().mean();
  if (!(mean > 0) || !moment.allFinite()) return Matrix::Identity(moment.rows(), moment.cols());
  moment.diagonal().array() += share * mean;
  return moment;
}

/// Orthonormal, in blocks of the largest power of two that divides the size. The rows are dealt to
/// the blocks in turn, so that each block gets its share of a sorted spectrum.
Matrix hadamard(int64_t size) {
  const int64_t block = size & -size;
  const int64_t blocks = size / block;
  return Matrix::NullaryExpr(size, size, [=](int64_t i, int64_t j) {
    const double sign = std::popcount(static_cast<uint64_t>(i / blocks & j)) % 2 == 0 ? 1 : -1;
    return i % blocks == j / block ? sign / std::sqrt(block) : 0;
  });
}

/// With H = L Lᵀ and Lᵀ M L = U Λ Uᵀ, the matrix L U Λ^(−1/4), whose columns descend in λ. In its
/// channels, both the variance and the cost of an error are √λ.
struct Whitening {
  Whitening(const SecondMoments& moments, Damping damping) {
    const Matrix factor = damped(moments.cost, damping.cost).llt().matrixL();
    const Matrix spread = damped(moments.vectors, damping.vectors) * factor;
    const Eigen::SelfAdjointEigenSolver<Matrix> solver(Matrix(factor.transpose() * spread));
    variances = solver.eigenvalues().reverse().cwiseSqrt();
    const Matrix axes = solver.eigenvectors().rowwise().reverse();
    matrix = factor * axes;
    matrix.array().rowwise() /= variances.cwiseSqrt().transpose().array();
  }

  Eigen::VectorXd variances;
  Matrix matrix;
};

Matrix wush_basis(const SecondMoments& moments) {
  const Whitening whitening(moments, kWushDamping);
  const double energy = damped(moments.vectors, kWushDamping.vectors).trace();
  return whitening.matrix * hadamard(moments.vectors.rows()) *
         std::sqrt(energy / whitening.variances.sum());
}

/// A Hadamard matrix evens out each group, whose variance then becomes 1.
Matrix graded_basis(const SecondMoments& moments, std::span<float> weights) {
  auto [variances, matrix] = Whitening(moments, kGradedDamping);
  for (int64_t first = 0; first < matrix.cols(); first += kGradedGroup) {
    const int64_t size = std::min<int64_t>(kGradedGroup, matrix.cols() - first);
    const double variance = variances.segment(first, size).mean();
    const Matrix group = matrix.middleCols(first, size);
    matrix.middleCols(first, size) = group * hadamard(size) / std::sqrt(variance);
    weights[first / kGradedGroup] = static_cast<float>(std::pow(variance / variances.mean(), 2));
  }
  return matrix;
}

/// U H P: the target's eigenvectors in ascending order, a Hadamard matrix, and a permutation that
/// takes the i-th column from the end to the bit-reversed place of i.
Matrix oscar_rotation(const Matrix& target) {
  const int64_t dim = target.rows();
  const Matrix axes = Eigen::SelfAdjointEigenSolver<Matrix>(damped(target, 0)).eigenvectors();
  Matrix mixed = axes * hadamard(dim);
  if (!std::has_single_bit(static_cast<uint64_t>(dim))) return mixed;
  Matrix rotation(dim, dim);
  for (int64_t i = 0; i < dim; ++i) {
    int64_t reversed = 0;
    for (int64_t bit = 1; bit < dim; bit *= 2) reversed = 2 * reversed + i / bit % 2;
    rotation.col(reversed) = mixed.col(dim - 1 - i);
  }
  return rotation;
}

}  // namespace

Basis::Arrays fit_basis(BasisKind kind, FitData& data) {
  const Site& site = data.site();
  std::vector<BasisSample> samples;
  for (const FitSample& sample : data.samples())
    samples.push_back({&sample, data.inputs_of(sample)});
  const int block = data.earlier().get<BlockRope>().tokens;
  const size_t groups = ceil_div(site.dim, kGradedGroup);
  Basis::Arrays arrays{std::vector<float>(size_t{1} * site.heads * site.dim * site.dim),
                       std::vector<float>(site.heads * groups, 1)};

  std::vector<Matrix> matrices(site.heads);
  parallel_for(site.heads, [&](int64_t index) {
    const int head = static_cast<int>(index);
    const bool are_keys = site.side == Side::key;
    if (kind == BasisKind::graded) {
      matrices[head] = graded_basis(are_keys ? attended_moments(samples, site, head, block)
                                             : plain_moments(samples, site, head),
                                    std::span(arrays.group_weight).subspan(head * groups, groups));
    } else if (kind == BasisKind::wush) {
      matrices[head] = wush_basis(plain_moments(samples, site, head));
    } else {
      matrices[head] = are_keys ? plain_query_moment(samples, site, head)
                                : score_weighted_values(samples, site, head);
    }
  });
  if (kind == BasisKind::oscar) {
    Matrix target = Matrix::Zero(site.dim, site.dim);
    for (const Matrix& own : matrices) target += own;
    std::ranges::fill(matrices, oscar_rotation(target));
  }
  for (float* to = arrays.basis.data(); const Matrix& matrix : matrices) {
    Eigen::Map<StoredMatrix>(to, site.dim, site.dim) = matrix.cast<float>();
    to += matrix.size();
  }
  return arrays;
}

std::vector<float> with_inverses(const std::vector<float>& matrices, int dim) {
  const int64_t size = int64_t{dim} * dim;
  std::vector<float> both(2 * matrices.size());
  parallel_for(std::ssize(matrices) / size, [&](int64_t head) {
    std::copy_n(&matrices[head * size], size, &both[2 * head * size]);
    const Matrix matrix =
        Eigen::Map<const StoredMatrix>(&matrices[head * size], dim, dim).cast<double>();
    Eigen::Map<StoredMatrix>(&both[(2 * head + 1) * size], dim, dim) =
        Matrix(matrix.inverse()).cast<float>();
  });
  if (!std::ranges::all_of(both, [](float number) { return std::isfinite(number); }))
    throw InputError("basis has no inverse");
  return both;
}

}  // namespace kvlens
