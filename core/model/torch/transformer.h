#pragma once

#include <memory>
#include <span>

#include "core/model/capture/capture.h"
#include "core/model/forward/model_request.h"
#include "core/model/torch/decoder_block.h"
#include "core/model/torch/norm.h"

namespace kvlens {

/// A model's parts on a device, each loaded when it is first asked for.
class Transformer {
 public:
  /// The first blocks stay loaded, as many as fit in `budget_bytes`. `files` must outlive it.
  Transformer(const ModelFiles& files, Device device, int64_t budget_bytes);

  const ModelFiles& files() const { return files_; }
  const ModelShape& shape() const { return files_.config.shape; }
  at::TensorOptions options() const { return options_; }

  /// Of all layers' unquantized keys and values, for one sequence.
  int64_t cache_bytes(int64_t tokens) const;

  /// The [batch, tokens, hidden] states of [batch, tokens] ids on the host, from position `start`.
  at::Tensor embed(const at::Tensor& ids, int64_t start) const;
  std::shared_ptr<const DecoderBlock> block(LayerIndex index);
  /// Of [rows, hidden] states after the last block, in float32.
  at::Tensor logits(const at::Tensor& hidden);

 private:
  const ModelFiles& files_;
  at::TensorOptions options_;
  int64_t budget_bytes_;
  int64_t streamed_block_bytes_;  // a streamed block up to this size keeps its experts loaded
  ByLayer<std::shared_ptr<const DecoderBlock>> resident_;
  Norm final_norm_;
  Linear output_;
};

/// Runs the exact model and keeps what each layer caches, and the queries at these positions.
Capture capture_pass(Transformer& transformer, const std::vector<int64_t>& ids,
                     const std::vector<int64_t>& query_positions, const Progress& progress);

}  // namespace kvlens
