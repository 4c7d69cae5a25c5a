#pragma once

#include <algorithm>

#include "core/measure/errors/analysis.h"

namespace kvlens {

constexpr int kMaxCompared = 4;

/// What every view looks at.
struct Selection {
  CacheSlot slot{};
  int head = 0;   ///< a query head
  int query = 0;  ///< counts the positions that have captured queries
  Side side = Side::key;
  Metric metric = Metric::output_nmse;
  /// The layer whose queries are looked at, if it is among the cache's `readers`; else the owner.
  std::optional<LayerIndex> reader{};

  /// A tensor metric belongs to one side, so each of these two moves the other along.
  Selection with(Side chosen) const {
    Selection next = *this;
    next.side = chosen;
    if (!is_attention(metric)) next.metric = is_output_kl(metric) ? kl_of(chosen) : nmse_of(chosen);
    return next;
  }
  Selection with(Metric chosen) const {
    Selection next = *this;
    next.metric = chosen;
    if (!is_attention(chosen))
      next.side = chosen == Metric::key_nmse || chosen == Metric::key_kl ? Side::key : Side::value;
    return next;
  }

  /// Which of a layer's numbers for the metric is the selected head's.
  int row_in(const LayerShape& shape) const {
    return is_attention(metric) ? head : shape.kv_head_of(head);
  }

  /// The same in another cache, or in one of its readers.
  Selection with(CacheSlot chosen, std::optional<LayerIndex> by = {}) const {
    Selection next = *this;
    next.slot = chosen;
    next.reader = by;
    return next;
  }
  /// 0 for the cache's owner, and from 1 on for its `readers`.
  int reader_in(const LayerShape& shape) const {
    const auto found = std::ranges::find_if(
        shape.readers, [&](const CacheReader& one) { return one.index == reader; });
    return found == shape.readers.end() ? 0 : static_cast<int>(found - shape.readers.begin()) + 1;
  }

  bool operator==(const Selection&) const = default;
};

}  // namespace kvlens
