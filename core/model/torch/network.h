#pragma once

#include <memory>
#include <span>

#include "core/model/capture/capture.h"
#include "core/model/forward/model_request.h"
#include "core/model/torch/decoder_block.h"

namespace kvlens {

/// A model's parts on a device, each loaded when it is first asked for.
class Network {
 public:
  /// The first blocks stay loaded, as many as fit in `room` bytes. `files` must outlive it.
  Network(const ModelFiles& files, Device device, int64_t room);

  const ModelFiles& files() const { return files_; }
  const std::vector<LayerShape>& layers() const { return files_.config.shape.layers; }
  at::TensorOptions options() const { return options_; }

  /// The [batch, tokens, hidden] states of [batch, tokens] ids on the host, from position `start`.
  at::Tensor embed(const at::Tensor& ids, int64_t start) const;
  std::shared_ptr<const DecoderBlock> block(size_t layer);
  /// Of [rows, hidden] states after the last block, in float32.
  at::Tensor logits(const at::Tensor& hidden);

 private:
  const ModelFiles& files_;
  at::TensorOptions options_;
  int64_t room_;
  int64_t passing_room_;  // for a block that does not stay, if it is to keep its experts meanwhile
  std::vector<std::shared_ptr<const DecoderBlock>> resident_;
  Norm final_norm_;
  Linear output_;
};

/// Runs the exact model and keeps what each layer caches, and the queries at these positions.
Capture record(Network& network, const std::vector<int64_t>& ids,
               const std::vector<int64_t>& query_positions, const Progress& progress);

}  // namespace kvlens
