#pragma once

#include "core/model/forward/fitted_plan.h"
#include "core/model/torch/operations.h"
#include "core/runtime/backend/backend.h"

namespace kvlens {

/// What [heads, tokens, dim] vectors decode to. The codec gets their last channels in pairs.
at::Tensor round_trip(const FittedCodec& codec, const at::Tensor& exact, int paired_channels,
                      Backend& backend);
/// The same for a lossy side of a layer, from the token at `first_position` on.
at::Tensor round_trip(const FittedLayer& plan, Side side, const at::Tensor& exact, const Rope& rope,
                      int64_t first_position, Backend& backend);

}  // namespace kvlens
