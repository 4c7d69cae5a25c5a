#pragma once

// Appending, written once for a team of either device; see team.h.

#include "core/runtime/backend/cache_view.h"
#include "core/runtime/codec/stages/runs.h"

namespace kvlens {

/// One side of an `AppendStep`, as plain numbers.
struct SideAppend {
  /// `tables` are the codec's, on the device.
  SideAppend(const AppendStep& step, Side side, const float* tables)
      : tokens(step.tokens[side]),
        packed(step.cache.packed.rows[side]),
        exact(step.cache.exact.rows[side]),
        packed_slots(step.packed_slots),
        exact_slots(step.cache.keeps_tokens() ? step.exact_slots : nullptr),
        tables(tables) {
    if (step.cache.codecs[side] == nullptr) return;
    format = step.cache.codecs[side]->stages;
    format.page_starts = step.positions;
    format.page_tokens = 1;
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

  TensorView tokens, packed, exact;
  const int64_t* packed_slots;
  const int64_t* exact_slots;
  StagedFormat format{};  ///< with a dim of 0 where there is no codec
  const float* tables;
};

}  // namespace kvlens
