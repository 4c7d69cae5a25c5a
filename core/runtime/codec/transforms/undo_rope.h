#pragma once

#include "core/runtime/codec/transforms/transform.h"

namespace kvlens {

/// y = RoPE(−position) x, so that keys are quantized as they were before RoPE (KVQuant).
struct UndoRope {
  bool enabled = false;

  struct Tables {
    bool enabled = false;

    template <typename Team>
    KVLENS_PORTABLE void apply(const Team& team, TransformContext& at, float* x) const {
      if (enabled) apply_rope(team, at.tables, at.rope, -static_cast<float>(at.position), x);
    }
    template <typename Team>
    KVLENS_PORTABLE void invert(const Team& team, TransformContext& at, float* x) const {
      if (enabled) apply_rope(team, at.tables, at.rope, static_cast<float>(at.position), x);
    }
  };

  static std::vector<TransformOption> options();
  bool is_active() const { return enabled; }
  TransformCost cost(int /*dim*/, Side /*side*/) const { return {}; }
  Tables tables(TableBuilder& builder) const;

  auto operator<=>(const UndoRope&) const = default;
};

}  // namespace kvlens
