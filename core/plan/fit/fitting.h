#pragma once

#include <span>

#include "core/runtime/codec/fitted_codec.h"

namespace kvlens {

/// Everything that `codec` freezes, each stage fitted on what the stages before it leave.
Fit fit_codec(const Codec& codec, const Site& site, std::span<const FitSample> samples);

/// For synthetic data on the host: `codec`, fitted on that very tensor if it needs that.
FittedCodec fitted_on(const Codec& codec, const Tensor& tensor, Side side = Side::key,
                      Rope rope = {}, int64_t first_position = 0);

}  // namespace kvlens
