#pragma once

#include "core/runtime/codec/transforms/transform.h"

namespace kvlens {

/// y = x / s, with a scale for each head and channel. It folds into the query, as q·x = (q s)·y.
struct Balance {
  bool enabled = false;

  struct Arrays {
    std::vector<float> channel_scale{};  ///< [heads, dim]
  };

  struct Tables {
    TableOffset scale = kNoTable;

    template <typename Team>
    KVLENS_PORTABLE void apply(const Team& team, TransformContext& at, float* x) const {
      if (scale != kNoTable) team.each(at.dim, [=, s = at.of_head(scale)](int c) { x[c] /= s[c]; });
    }
    template <typename Team>
    KVLENS_PORTABLE void invert(const Team& team, TransformContext& at, float* x) const {
      if (scale != kNoTable) team.each(at.dim, [=, s = at.of_head(scale)](int c) { x[c] *= s[c]; });
    }
  };

  static std::vector<TransformOption> options();
  static std::vector<TransformArray> arrays();
  bool is_active() const { return enabled; }
  TransformCost cost(int /*dim*/, Side /*side*/) const { return {}; }
  void fit(FitData& data, TransformFits& fit) const;
  Tables tables(TableBuilder& builder) const;

  auto operator<=>(const Balance&) const = default;
};

}  // namespace kvlens
