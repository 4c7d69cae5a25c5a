#pragma once

// How fast an engine's own kernels run a plan. docs/estimates.md gives the formulas.

#include "core/deploy/engines/common/memory_model.h"

namespace kvlens {

/// The seconds of one layer's append and attention, for the last `new_tokens` of each sequence.
using LayerSeconds =
    std::function<double(CacheSlot, int batch, int64_t tokens, int64_t new_tokens)>;

/// One GPU's share of a plan that the engine serves.
struct SpeedJob {
  const MemoryJob& served;
  /// Of the whole model. Nothing unless they have 16 bits and every token multiplies them all.
  std::optional<DenseWeights> weights;
  /// KV Lens's own kernels on this GPU; empty if its profile has no rates.
  LayerSeconds own_kernels{};
};

/// Each gives seconds, and is empty where a kernel that it needs was not measured.
struct EngineSpeed {
  /// One layer's cache write and attention, for one new token of each sequence.
  std::function<double(CacheSlot, int batch, int64_t tokens)> attention{};
  std::function<double(int batch, int64_t tokens)> decode_step{};
  std::function<double(int64_t tokens)> prefill{};  ///< of one prompt
  int64_t shortest_prompt = 1;                      ///< that `prefill` is good for
  std::vector<std::string> notes{};                 ///< what was measured, and what was not
};

struct SpeedModel {
  EngineSpeed (*of)(const SpeedJob&) = nullptr;
};

}  // namespace kvlens
