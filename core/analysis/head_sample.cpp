#include "core/analysis/head_sample.h"

namespace kvlens {

HeadSample head_sample(Backend& backend, const CapturedLayer& layer, Side side, int kv_head,
                       const Codec& codec, Keep keep) {
  const Tensor head = layer.cache[side].head(kv_head);
  HeadSample sample;
  sample.decoded = sample.exact = backend.to_host(head);
  sample.first_token = layer.first_token;
  if (!codec.is_lossy()) return sample;

  const FittedCodec& fitted = sample.codec.emplace(codec, sample.dim());
  const Tensor packed = backend.encoded(fitted, head);
  const Tensor decoded = backend.allocate(DType::float32, head.extent);
  backend.decode(fitted, packed, decoded);
  sample.packed = backend.to_host(packed);
  sample.decoded = backend.to_host(decoded);
  sample.quantized = layer.quantized_tokens(keep);
  return sample;
}

}  // namespace kvlens
