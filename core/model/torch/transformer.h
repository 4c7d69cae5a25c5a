#pragma once

#include <memory>
#include <span>

#include "core/model/capture/capture.h"
#include "core/model/forward/model_request.h"
#include "core/model/torch/layer_embedding.h"
#include "core/model/torch/resident_blocks.h"

namespace kvlens {

struct EmbeddedTokens {
  at::Tensor hidden;  ///< [batch, tokens, hidden]
  TokenInputs inputs;
};

/// A model's parts on a device, each loaded when it is first asked for.
class Transformer {
 public:
  /// Blocks stay loaded as far as the whole model and its passes then fit in `memory_bytes`.
  /// `files` must outlive it.
  Transformer(const ModelFiles& files, Device device, int64_t memory_bytes);

  const ModelFiles& files() const { return files_; }
  const ModelShape& shape() const { return files_.config.shape; }
  at::TensorOptions options() const { return options_; }

  // For one sequence of so many tokens.
  /// Of its states between two blocks.
  int64_t hidden_bytes(int64_t tokens) const;
  /// Of all layers' unquantized keys and values.
  int64_t cache_bytes(int64_t tokens) const;
  /// Of all that it takes to pass through one block, beside the work on a chunk.
  int64_t pass_bytes(int64_t tokens) const;

  [[nodiscard]] ResidentBlocks::Reservation reserve(int64_t bytes) {
    return blocks_.reserve(bytes);
  }
  int64_t room_for_windows(int64_t bytes) const { return blocks_.room_for_windows(bytes); }

  /// Of [batch, tokens] ids on the host.
  EmbeddedTokens embed(const at::Tensor& ids, Positions positions);
  std::shared_ptr<const DecoderBlock> block(LayerIndex index) { return blocks_[index]; }
  /// Of [rows, hidden] states after the last block, in float32.
  at::Tensor logits(const at::Tensor& hidden);
  /// How many rows of those to make at a time.
  int64_t logit_rows() const;

 private:
  const ModelFiles& files_;
  at::TensorOptions options_;
  ResidentBlocks blocks_;
  std::optional<LayerEmbedding> layer_embedding_;
  Norm final_norm_;
  Linear output_;
};

/// Runs the exact model and keeps what each layer caches, and the wanted queries.
std::vector<Capture> capture_pass(Transformer& transformer,
                                  std::span<const DocumentToCapture> documents,
                                  const Progress& progress);

}  // namespace kvlens
