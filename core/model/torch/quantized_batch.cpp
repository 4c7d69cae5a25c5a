#include "core/model/torch/quantized_batch.h"

namespace kvlens {

QuantizedBatch::QuantizedBatch(const Transformer& transformer,
                               std::vector<QuantizingCache::Sequence> sequences, int64_t capacity,
                               Backend& backend)
    : transformer_(transformer),
      sequences_(std::move(sequences)),
      capacity_(capacity),
      backend_(backend),
      caches_(transformer.shape().layers.size()),
      states_(transformer.shape().layer_count) {}

MixerMemory QuantizedBatch::memory_of(LayerIndex index) {
  const std::optional<CacheSlot> slot = transformer_.shape().slot_read_by(index);
  if (!slot) return {nullptr, &states_[index]};
  if (!caches_[*slot]) {
    if (transformer_.shape().index_of(*slot) != index)
      throw std::logic_error("a shared cache was read before its owner ran");
    caches_[*slot] =
        std::make_unique<QuantizingCache>(transformer_, *slot, sequences_, capacity_, backend_);
  }
  return {caches_[*slot].get(), nullptr};
}

void QuantizedBatch::release(LayerIndex index) {
  states_[index] = {};
  const ModelShape& shape = transformer_.shape();
  const std::optional<CacheSlot> slot = shape.slot_read_by(index);
  if (slot && last_reader(shape.layers[*slot]) == index) caches_[*slot].reset();
}

}  // namespace kvlens
