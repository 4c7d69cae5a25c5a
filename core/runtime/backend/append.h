#pragma once

// Appending and gathering, written once for a team of either device; see team.h.

#include "core/runtime/backend/cache_view.h"
#include "core/runtime/codec/stages/runs.h"

namespace kvlens {

/// One side of an `AppendStep`, as plain numbers.
struct SideAppend {
  /// `tables` are the codec's, on the device.
  static SideAppend of(const AppendStep& step, Side side, const float* tables) {
    SideAppend own{step.tokens[side],
                   step.cache.packed_pool(side),
                   step.cache.exact_pool(side),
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
    const auto copy_to = [&](const Pool& pool, int64_t slot) {
      if (!pool.holds(slot)) return;
      team.each(static_cast<int>(tokens.extent.dim), [&, to = pool.at_slot(head, slot)](int c) {
        to.set(0, 0, c, tokens.at(head, token, c));
      });
    };
    copy_to(exact, exact_slot(token));
    const int64_t slot = packed_slots[token];
    if (format.dim == 0) return copy_to(packed, slot);
    if (!packed.holds(slot)) return;
    stages::Workspace at(format, tables, memory);
    encode_row(team, at, read_token(team, at, tokens, head, token), packed.row(head, slot));
  }

  /// The reverse. A token's exact copy wins.
  template <typename Team>
  KVLENS_PORTABLE void fetch(const Team& team, int64_t head, int64_t token, float* memory) const {
    const auto fill = [&](auto value_at) {
      team.each(static_cast<int>(tokens.extent.dim),
                [&](int c) { tokens.set(head, token, c, value_at(c)); });
    };
    const bool is_exact = exact.holds(exact_slot(token));
    const int64_t slot = is_exact ? exact_slot(token) : packed_slots[token];
    if (!is_exact && !packed.holds(slot)) return;
    const TensorView from = is_exact ? exact.at_slot(head, slot) : packed.at_slot(head, slot);
    if (is_exact || format.dim == 0) return fill([&](int c) { return from.at(0, 0, c); });
    stages::Workspace at(format, tables, memory);
    move_to(at, head, token);
    invert_transforms(team, at, decode_row(team, at, from.vector(0, 0), nullptr));
    fill([x = at.decoded](int c) { return x[c]; });
  }

  KVLENS_PORTABLE int64_t exact_slot(int64_t token) const {
    return exact_slots == nullptr ? -1 : exact_slots[token];
  }

  TensorView tokens;
  Pool packed;
  Pool exact{};
  const int64_t* packed_slots = nullptr;
  const int64_t* exact_slots = nullptr;
  const float* tables = nullptr;
  StagedFormat format{};  ///< with a dim of 0 where there is no codec
};

}  // namespace kvlens
