#pragma once

#include "core/runtime/codec/transforms/transform.h"

namespace kvlens {

/// How the matrices of a `Basis` are fitted; docs/codecs.md gives the formulas.
enum class BasisKind {
  none,
  graded,  ///< groups of channels from the most important on, each with a variance of 1
  oscar,   ///< one rotation for all heads
  wush,
};
inline constexpr auto kBasisNames =
    std::to_array<std::string_view>({"none", "graded", "oscar", "wush"});

/// y = x A, with a fitted matrix for each head. It folds into the query and the output.
struct Basis {
  BasisKind kind = BasisKind::none;

  struct Arrays {
    std::vector<float> basis{};  ///< A: [heads, dim, dim]
    /// [heads, groups of `kGradedGroup` channels]: what a squared error costs in each.
    std::vector<float> group_weight{};
  };

  struct Tables {
    TableOffset matrices = kNoTable;  ///< [heads, 2, dim, dim]: A, and then its inverse

    template <typename Team>
    KVLENS_PORTABLE void apply(const Team& team, TransformContext& at, float* x) const {
      multiply_by(team, at, x, 0);
    }
    template <typename Team>
    KVLENS_PORTABLE void invert(const Team& team, TransformContext& at, float* x) const {
      multiply_by(team, at, x, 1);
    }

    template <typename Team>
    KVLENS_PORTABLE void multiply_by(const Team& team, TransformContext& at, float* x,
                                     int which) const {
      if (matrices == kNoTable) return;
      stages::copy(team, x, at.scratch, at.dim);
      stages::multiply(team, at.scratch,
                       at.tables + matrices + (2 * at.head + which) * at.dim * at.dim, x, at.dim);
    }
  };

  static std::vector<TransformOption> options();
  static std::vector<TransformArray> arrays();
  bool is_active() const { return kind != BasisKind::none; }
  TransformCost cost(int dim, Side /*side*/) const { return {0, 2.0 * dim}; }
  void fit(FitData& data, TransformFits& fit) const;
  Tables tables(TableBuilder& builder) const;

  auto operator<=>(const Basis&) const = default;
};

}  // namespace kvlens
