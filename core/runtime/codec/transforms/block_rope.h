#pragma once

#include "core/runtime/codec/transforms/transform.h"

namespace kvlens {

/// y = RoPE(−start) x, where `start` is the first position of the token's block. Keys then look
/// alike in every block, so a fit holds at any length. It folds into the query, once for each
/// block.
struct BlockRope {
  int tokens = 0;

  struct Tables {
    int tokens = 0;

    template <typename Team>
    KVLENS_PORTABLE void apply(const Team& team, TransformContext& at, float* x) const {
      if (tokens > 0) apply_rope(team, at.tables, at.rope, -start_of(at), x);
    }
    template <typename Team>
    KVLENS_PORTABLE void invert(const Team& team, TransformContext& at, float* x) const {
      if (tokens > 0) apply_rope(team, at.tables, at.rope, start_of(at), x);
    }

    KVLENS_PORTABLE float start_of(const TransformContext& at) const {
      return static_cast<float>(at.position - at.position % tokens);
    }
  };

  static std::vector<TransformOption> options();
  bool is_active() const { return tokens > 0; }
  TransformCost cost(int /*dim*/, Side /*side*/) const { return {}; }
  Tables tables(TableBuilder& builder) const;

  auto operator<=>(const BlockRope&) const = default;
};

}  // namespace kvlens
