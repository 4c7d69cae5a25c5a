#pragma once

#include <optional>

#include "core/backend/backend.h"
#include "core/capture/capture.h"

namespace kvlens {

/// One KV head's keys or values on the host, before and after a codec: what the close-up views
/// are computed from. The bytes come from the backend in use.
struct HeadSample {
  std::optional<FittedCodec> codec;  ///< nothing for codec `none`
  Tensor exact;
  Tensor packed;   ///< empty without a codec
  Tensor decoded;  ///< every token, kept or not; `exact` without a codec
  TokenRange quantized;
  int64_t first_token = 0;

  int64_t tokens() const { return exact.extent.tokens; }
  int dim() const { return static_cast<int>(exact.extent.dim); }
};

/// `layer` must lie on the backend's device.
HeadSample head_sample(Backend& backend, const CapturedLayer& layer, Side side, int kv_head,
                       const Codec& codec, Keep keep);

}  // namespace kvlens
