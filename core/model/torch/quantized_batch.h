#pragma once

#include "core/model/torch/quantizing_cache.h"

namespace kvlens {

/// What a batch of sequences, each under its own plan, carries from layer to layer and from step to
/// step: its caches and its recurrent states. Each is made when a layer first needs it.
class QuantizedBatch {
 public:
  /// The sequences will reach the length `capacity`.
  QuantizedBatch(const Transformer& transformer, std::vector<QuantizingCache::Sequence> sequences,
                 int64_t capacity, Backend& backend);

  MixerMemory memory_of(LayerIndex index);
  /// Once a layer has seen its last token, frees what no later layer reads.
  void release(LayerIndex index);
  /// In place of `part.release`: what it would free becomes that of the sequences from `first_row`
  /// on. The parts must come in the order of their rows.
  void take_over(LayerIndex index, QuantizedBatch& part, int64_t first_row);
  /// Ends the other sequences.
  void keep_only(std::span<const int64_t> rows);

 private:
  const Transformer& transformer_;
  std::vector<QuantizingCache::Sequence> sequences_;
  int64_t capacity_;
  Backend& backend_;
  BySlot<std::unique_ptr<QuantizingCache>> caches_;
  ByLayer<RecurrentState> states_;
};

}  // namespace kvlens
