#pragma once

#include "core/measure/errors/analysis.h"

namespace kvlens {

constexpr int kMaxCompared = 4;

/// What every view looks at.
struct Selection {
  CacheSlot slot{};
  int head = 0;   ///< a query head
  int query = 0;  ///< a position in the captured queries
  Side side = Side::key;
  Metric metric = Metric::output_nmse;

  /// A tensor metric belongs to one side, so each of these two moves the other along.
  Selection with(Side chosen) const {
    Selection next = *this;
    next.side = chosen;
    if (!is_attention(metric)) next.metric = nmse_of(chosen);
    return next;
  }
  Selection with(Metric chosen) const {
    Selection next = *this;
    next.metric = chosen;
    if (!is_attention(chosen)) next.side = chosen == Metric::key_nmse ? Side::key : Side::value;
    return next;
  }

  /// Which of a layer's numbers for the metric is the selected head's.
  int row_in(const LayerShape& shape) const {
    return is_attention(metric) ? head : shape.kv_head_of(head);
  }

  bool operator==(const Selection&) const = default;
};

}  // namespace kvlens
