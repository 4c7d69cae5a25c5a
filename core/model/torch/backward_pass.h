#pragma once

#include "core/model/torch/exact_states.h"
#include "core/model/torch/sampled_attention.h"

namespace kvlens {

/// Goes back from the logits at the `scored` positions, with one block's graph at a time.
BySlot<SampledCache> backward_pass(Transformer& transformer, const ExactStates& states,
                                   std::span<const int64_t> scored, GradientEffort effort,
                                   const Progress& progress);

}  // namespace kvlens
