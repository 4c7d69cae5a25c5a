#pragma once

#include "core/runtime/codec/transforms/transform.h"

namespace kvlens {

/// y = x − RoPE(position) μ, where μ is the head's mean before RoPE.
///
/// An attention sink is short and far from the mean. So if the row has a flag, a vector that
/// centring would lengthen is left as it is, and the flag is set.
struct Centre {
  bool enabled = false;

  struct Arrays {
    std::vector<float> mean{};  ///< [heads, dim]
  };

  struct Tables {
    TableOffset mean = kNoTable;
    TableOffset length_scale = kNoTable;  ///< [heads, dim]; lengths are those of x / this
    bool follows_rope = false;
    int rope_block = 0;  ///< positions count from the start of each; 0 for no blocks
    bool may_skip = false;

    template <typename Team>
    KVLENS_PORTABLE void apply(const Team& team, TransformContext& at, float* x) const {
      if (mean == kNoTable) return;
      const float* mu = mean_at_position(team, at);
      if (may_skip) {
        const float* scale = length_scale == kNoTable ? nullptr : at.of_head(length_scale);
        // ‖x‖² − ‖x − μ‖²
        const float shortening = stages::sum(team, at.dim, [=](int c) {
          return mu[c] * (2 * x[c] - mu[c]) / (scale == nullptr ? 1 : scale[c] * scale[c]);
        });
        at.flag = shortening < 0;
        if (at.flag) return;
      }
      team.each(at.dim, [=](int c) { x[c] -= mu[c]; });
    }

    template <typename Team>
    KVLENS_PORTABLE void invert(const Team& team, TransformContext& at, float* x) const {
      if (mean == kNoTable || (may_skip && at.flag)) return;
      team.each(at.dim, [=, mu = mean_at_position(team, at)](int c) { x[c] += mu[c]; });
    }

    /// In the context's scratch.
    template <typename Team>
    KVLENS_PORTABLE const float* mean_at_position(const Team& team, TransformContext& at) const {
      stages::copy(team, at.of_head(mean), at.scratch, at.dim);
      const int64_t position = rope_block > 0 ? at.position % rope_block : at.position;
      if (follows_rope)
        apply_rope(team, at.tables, at.rope, static_cast<float>(position), at.scratch);
      return at.scratch;
    }
  };

  static std::vector<TransformOption> options();
  static std::vector<TransformArray> arrays();
  bool is_active() const { return enabled; }
  TransformCost cost(int /*dim*/, Side /*side*/) const { return {}; }
  void fit(FitData& data, TransformFits& fit) const;
  Tables tables(TableBuilder& builder) const;

  auto operator<=>(const Centre&) const = default;
};

}  // namespace kvlens
