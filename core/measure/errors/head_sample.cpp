#include "core/measure/errors/head_sample.h"

#include "core/measure/errors/channel_order.h"

namespace kvlens {

HeadSample head_sample(Analyzer& analyzer, const Plan& plan, CacheSlot slot, Side side,
                       int kv_head) {
  Backend& backend = analyzer.backend();
  const CapturedLayer captured = analyzer.resident(slot);
  const LayerPlan planned = plan.layers[slot].of_head(kv_head);
  const Tensor head = captured.cache[side].head(kv_head);
  HeadSample sample;
  sample.decoded = sample.exact = backend.to_host(head);
  sample.first_token = captured.first_token;
  if (!planned.codecs[side].is_lossy()) return sample;

  const FittedCodec& fitted =
      sample.codec.emplace(analyzer.fitted(slot, planned, side).from(kv_head));
  const int paired_channels = analyzer.paired_channels(slot, planned, side);
  sample.input = paired(sample.exact, paired_channels);
  const Tensor packed =
      backend.encoded(fitted, paired_channels > 0 ? backend.to_device(sample.input) : head);
  const Tensor decoded = backend.allocate(DType::float32, head.extent);
  backend.decode(fitted, packed, decoded);
  sample.packed = backend.to_host(packed);
  sample.decoded = unpaired(backend.to_host(decoded), paired_channels);
  sample.quantized = captured.quantized_tokens(keep_of(planned.codecs[side], plan.keep));
  sample.fit = analyzer.fit_use(slot, planned, side);
  return sample;
}

}  // namespace kvlens
