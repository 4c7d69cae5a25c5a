#pragma once

#include "core/model/torch/transformer.h"

namespace kvlens {

/// One sequence's exact cache, which autograd can follow. It keeps all that passes through it.
class RecordingCache final : public KvCache {
 public:
  /// A layer that shares another's cache starts with that one's `keys_and_values`.
  RecordingCache(const LayerShape& shape, int64_t capacity, BySide<at::Tensor> stored = {})
      : keys_and_values(std::move(stored)), shape_(shape), capacity_(capacity) {}

  int64_t capacity() const override { return capacity_; }
  at::Tensor store_and_attend(const Queries& asking, const BySide<at::Tensor>& new_kv) override;
  at::Tensor attend_as_reader(const Queries& asking, LayerIndex reader) override;

  // Each tensor is [1, heads, tokens, dim].
  BySide<at::Tensor> keys_and_values;
  std::vector<at::Tensor> queries;  ///< chunk by chunk
  std::vector<at::Tensor> outputs;
  at::Tensor sinks;

 private:
  const LayerShape& shape_;
  int64_t capacity_;
};

/// What the exact model has computed for one window, so that a pass can start at any layer.
class ExactStates {
 public:
  ExactStates(Transformer& transformer, const std::vector<int64_t>& ids, const Progress& progress);

  /// [1, tokens, hidden]. One past the last layer gives the states after that.
  const at::Tensor& before(LayerIndex index) const { return states_[index]; }
  const at::Tensor& after_last() const { return states_.back(); }
  const TokenInputs& inputs() const { return inputs_; }
  /// Undefined unless later layers read that cache.
  const BySide<at::Tensor>& shared_cache(CacheSlot slot) const { return shared_caches_[slot]; }

 private:
  ResidentBlocks::Reservation room_;
  ByLayer<at::Tensor> states_;
  TokenInputs inputs_;
  BySlot<BySide<at::Tensor>> shared_caches_;
};

}  // namespace kvlens
