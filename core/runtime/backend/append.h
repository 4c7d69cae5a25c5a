#pragma once

// Appending, written once for a team of either device; see team.h.

#include "core/runtime/backend/cache_view.h"
#include "core/runtime/codec/stages/runs.h"

namespace kvlens {

/// One side of an `AppendStep`, as plain numbers.
struct SideAppend {
  /// `tables` are the codec's, on the device.
  static SideAppend of(const AppendStep& step, Side side, const float* tables) {
    SideAppend own{step.tokens[side],
                   step.cache.packed.rows[side],
                   step.cache.exact.rows[side],
                   step.packed_slots,
                   step.cache.keeps_tokens() ? step.exact_slots : nullptr,
                   tables};
    if (step.cache.codecs[side] == nullptr) return own;
    own.format = step.cache.codecs[side]->stages;
    own.format.page_starts = step.positions;
    own.format.page_tokens = 1;
    return own;
  }

  /// `memory` holds a `Workspace`.
  template <typename Team>
  KVLENS_PORTABLE void store(const Team& team, int64_t head, int64_t token, float* memory) const {
    const auto copy_to = [&](const TensorView& pool, int64_t slot) {
      if (slot < 0 || slot >= pool.extent.tokens) return;
      team.each(static_cast<int>(tokens.extent.dim),
                [&](int c) { pool.set(head, slot, c, tokens.at(head, token, c)); });
    };
    if (exact_slots != nullptr) copy_to(exact, exact_slots[token]);
    const int64_t slot = packed_slots[token];
    if (format.dim == 0) return copy_to(packed, slot);
    if (slot < 0 || slot >= packed.extent.tokens) return;
    stages::Workspace at(format, tables, memory);
    encode_row(team, at, read_token(team, at, tokens, head, token), packed.vector(head, slot));
  }

  TensorView tokens, packed;
  TensorView exact{};
  const int64_t* packed_slots = nullptr;
  const int64_t* exact_slots = nullptr;
  const float* tables = nullptr;
  StagedFormat format{};  ///< with a dim of 0 where there is no codec
};

}  // namespace kvlens
