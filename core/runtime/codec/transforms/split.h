#pragma once

#include "core/runtime/codec/transforms/transform.h"

namespace kvlens {

/// y[c] = x[order[c]], which sorts each head's channels by energy, the largest first. The first of
/// them then form a part of their own, with one more bit (TurboQuant's outlier channels).
struct Split {
  int percent = 0;

  struct Arrays {
    std::vector<float> channel_order{};  ///< [heads, dim]
  };

  struct Tables {
    TableOffset order = kNoTable;

    template <typename Team>
    KVLENS_PORTABLE void apply(const Team& team, TransformContext& at, float* y) const {
      if (order == kNoTable) return;
      stages::copy(team, y, at.scratch, at.dim);
      team.each(at.dim, [y, x = at.scratch, from = at.of_head(order)](int c) {
        y[c] = x[static_cast<int>(from[c])];
      });
    }
    template <typename Team>
    KVLENS_PORTABLE void invert(const Team& team, TransformContext& at, float* x) const {
      if (order == kNoTable) return;
      stages::copy(team, x, at.scratch, at.dim);
      team.each(at.dim, [x, y = at.scratch, to = at.of_head(order)](int c) {
        x[static_cast<int>(to[c])] = y[c];
      });
    }
  };

  static std::vector<TransformOption> options();
  static std::vector<TransformArray> arrays();
  bool is_active() const { return percent > 0; }
  TransformCost cost(int /*dim*/, Side /*side*/) const { return {}; }
  void fit(FitData& data, TransformFits& fit) const;
  Tables tables(TableBuilder& builder) const;

  /// How many channels get the extra bit.
  int wide_channels(int dim) const { return dim * percent / 100; }

  auto operator<=>(const Split&) const = default;
};

}  // namespace kvlens
