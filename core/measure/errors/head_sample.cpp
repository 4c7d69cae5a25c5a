#include "core/measure/errors/head_sample.h"

namespace kvlens {

HeadSample head_sample(Analyzer& analyzer, const Plan& plan, CacheSlot slot, Side side,
                       int kv_head) {
  Backend& backend = analyzer.backend();
  const CapturedLayer captured = analyzer.resident(slot);
  const LayerPlan& planned = plan.layers[slot];
  const Tensor head = captured.cache[side].head(kv_head);
  HeadSample sample;
  sample.decoded = sample.exact = backend.to_host(head);
  sample.first_token = captured.first_token;
  if (!planned.codecs[side].is_lossy()) return sample;

  const FittedCodec& fitted =
      sample.codec.emplace(analyzer.fitted(slot, planned, side).from(kv_head));
  const Tensor packed = backend.encoded(fitted, head);
  const Tensor decoded = backend.allocate(DType::float32, head.extent);
  backend.decode(fitted, packed, decoded);
  sample.packed = backend.to_host(packed);
  sample.decoded = backend.to_host(decoded);
  sample.quantized = captured.quantized_tokens(keep_of(planned.codecs[side], plan.keep));
  sample.fit = analyzer.fit_use(slot, planned, side);
  return sample;
}

}  // namespace kvlens
