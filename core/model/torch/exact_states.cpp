#include "core/model/torch/exact_states.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/tensor.h>

namespace kvlens {

at::Tensor RecordingCache::store_and_attend(const Queries& asking,
                                            const BySide<at::Tensor>& new_kv) {
  for (const Side side : kSides) {
    at::Tensor& all = keys_and_values[side];
    all = all.defined() ? at::cat({all, new_kv[side]}, 2) : new_kv[side].contiguous();
  }
  return attend_as_reader(asking, shape_.index);
}

at::Tensor RecordingCache::attend_as_reader(const Queries& asking, LayerIndex /*reader*/) {
  sinks = asking.sinks;
  queries.push_back(asking.vectors.detach());
  return outputs.emplace_back(attend(asking, keys_and_values, shape_));
}

ExactStates::ExactStates(Transformer& transformer, const std::vector<int64_t>& ids,
                         const Progress& progress)
    : shared_caches_(transformer.shape().layers.size()) {
  const ModelShape& shape = transformer.shape();
  const int64_t length = std::ssize(ids);
  room_ = transformer.reserve(shape.layer_count * transformer.hidden_bytes(length));
  const ResidentBlocks::Reservation working =
      transformer.reserve(2 * transformer.pass_bytes(length));
  const WithAutograd states;
  const EmbeddedTokens tokens = transformer.embed(at::tensor(ids).unsqueeze(0), {});
  inputs_ = tokens.inputs;
  for (const LayerIndex index : shape.layer_indices()) {
    states_.push_back(tokens.hidden.clone());
    const std::optional<CacheSlot> slot = shape.slot_read_by(index);
    std::optional<RecordingCache> cache;
    if (slot) cache.emplace(shape.layers[*slot], length, shared_caches_[*slot]);
    RecurrentState state;
    transformer.block(index)->forward(
        tokens.hidden, inputs_, {cache ? &*cache : nullptr, &state},
        [&] { progress.step("Running the model", to_int(index), shape.layer_count); });
    if (slot && cache && !shape.layers[*slot].readers.empty())
      shared_caches_[*slot] = cache->keys_and_values;
  }
  states_.push_back(tokens.hidden);
}

}  // namespace kvlens
