#pragma once

#include "core/plan/fit/fitting.h"

namespace kvlens {

/// Blocks of the samples' keys and queries, as RoPE would turn them at positions from the samples'
/// end up to `context`. A slow pair of channels hardly turns within a short text, so one of the two
/// may seem small, and its scale would clip later tokens. Empty if there is no RoPE, or no such
/// position.
std::vector<FitSample> at_later_positions(std::span<const FitSample> samples, const Rope& rope,
                                          int64_t context);

}  // namespace kvlens
