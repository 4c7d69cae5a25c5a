#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "core/backend/backend.h"
#include "core/model/model_shape.h"

namespace kvlens {

/// The quartiles of repeated runs, in seconds.
struct Timing {
  double low = 0;
  double median = 0;
  double high = 0;
  int64_t bytes = 0;  ///< read plus written in one run

  double gigabytes_per_second() const { return static_cast<double>(bytes) / median / 1e9; }
};

Timing quartiles(std::vector<double> seconds, int64_t bytes);

/// Warms up, then repeats `work` 31 times, or at least 5 times once `budget_seconds` are spent.
Timing time_repeatedly(Backend& backend, int64_t bytes, double budget_seconds,
                       const std::function<void()>& work);

struct CodecTiming {
  Timing encode;
  Timing decode;  ///< back to the type that the cache came in
};

/// Nothing for a side with codec `none`.
using FittedCodecs = BySide<std::optional<FittedCodec>>;

/// Times one layer's lossy sides together. `cache` must lie on the backend's device.
CodecTiming time_codecs(Backend& backend, const FittedCodecs& codecs, const BySide<Tensor>& cache,
                        double budget_seconds);

}  // namespace kvlens
