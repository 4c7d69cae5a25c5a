#include "core/model/torch/quantized_batch.h"

#include <ATen/ops/cat.h>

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

void QuantizedBatch::take_over(LayerIndex index, QuantizedBatch& part, int64_t first_row) {
  const ModelShape& shape = transformer_.shape();
  if (const std::optional<CacheSlot> slot = shape.slot_read_by(index)) {
    memory_of(index);
    if (last_reader(shape.layers[*slot]) == index)
      caches_[*slot]->take_over(*part.caches_[*slot], first_row);
  }
  for (const auto field : {&RecurrentState::convolution, &RecurrentState::matrices}) {
    at::Tensor& own = states_[index].*field;
    const at::Tensor& more = part.states_[index].*field;
    own = own.defined() ? at::cat({own, more}) : more;
  }
  part.release(index);
}

void QuantizedBatch::keep_only(std::span<const int64_t> rows) {
  for (const std::unique_ptr<QuantizingCache>& cache : caches_) cache->keep_only(rows);
  for (RecurrentState& state : states_) {
    for (at::Tensor* part : {&state.convolution, &state.matrices}) {
      if (part->defined()) *part = part->index_select(0, row_indices(rows, *part));
    }
  }
}

}  // namespace kvlens
