#pragma once

#include <span>

#include "core/runtime/codec/fitted_codec.h"

namespace kvlens {

/// One text's share of what a side is fitted on, on the host.
struct FitSample {
  Tensor cache;
  int64_t first_position = 0;
  Tensor queries{};  ///< those that read it, for keys; may be empty
};

/// Everything that `codec` freezes, each stage fitted on what the stages before it leave.
Fit fit_codec(const Codec& codec, const Site& site, std::span<const FitSample> samples);

/// For synthetic data on the host: `codec`, fitted on that very tensor if it needs that.
FittedCodec fitted_on(const Codec& codec, const Tensor& tensor, Side side = Side::key,
                      Rope rope = {}, int64_t first_position = 0);

}  // namespace kvlens
