#include "core/model/torch/transformer.h"

#include <algorithm>
#include <bit>

namespace kvlens {
namespace {

/// On a GPU: tiles of scores or blocks of logits, and weights while they are expanded or batched.
constexpr int64_t kGpuScratchBytes = int64_t{3} << 29;

/// What is not a block, and does not grow with the text.
int64_t fixed_bytes(const ModelFiles& files, at::TensorOptions options) {
  const DecoderConfig& config = files.config;
  const MoeConfig& moe = config.moe;
  const int64_t widest_mlp =
      std::max({*std::ranges::max_element(config.mlp_widths), moe.shared_width, moe.expert_width});
  // The activations of a chunk.
  int64_t bytes = rows_per_pass(options.device()) *
                  (3 * widest_mlp + (8 + moe.top_k) * config.hidden) * size_of(files.dtype);
  if (options.device().is_cuda()) bytes += kGpuScratchBytes;
  if (const auto& head = files.checkpoint.head) bytes += device_bytes(head->output, options);
  if (const auto& embedding = files.checkpoint.layer_embedding)
    bytes += device_bytes(embedding->projection, options);
  return bytes;
}

}  // namespace

Transformer::Transformer(const ModelFiles& files, Device device, int64_t memory_bytes)
    : files_(files),
      options_(options_for(files.dtype, device)),
      blocks_(files, options_, memory_bytes - fixed_bytes(files, options_)) {}

int64_t Transformer::hidden_bytes(int64_t tokens) const {
  return tokens * files_.config.hidden * size_of(files_.dtype);
}

int64_t Transformer::cache_bytes(int64_t tokens) const {
  int64_t values = 0;
  for (const LayerShape& layer : shape().layers)
    values += tokens * layer.kv_heads * (layer.dim.key + layer.dim.value);
  return values * size_of(files_.dtype);
}

int64_t Transformer::pass_bytes(int64_t tokens) const {
  const DecoderConfig& config = files_.config;
  // The states; experts' normed inputs, and their sum in float32; a few copies of a layer's cache.
  return (config.moe.experts > 0 ? 6 : 1) * hidden_bytes(tokens) +
         4 * cache_bytes(tokens) / std::ssize(shape().layers) +
         tokens * shape().layer_count * config.layer_input_width * size_of(files_.dtype);
}

EmbeddedTokens Transformer::embed(const at::Tensor& ids, Positions positions) {
  const Checkpoint& checkpoint = files_.checkpoint;
  EmbeddedTokens tokens{embedded_rows(checkpoint.token_embedding, ids, options_), {positions}};
  if (files_.config.family->architecture->is_gemma)
    scale_embeddings(tokens.hidden, files_.config.hidden);
  if (const auto& table = checkpoint.position_embedding) {
    const at::Tensor all = mapped_tensor(*table);
    const at::Tensor rows =
        positions.ragged != nullptr
            ? all.index_select(0, positions.ragged->on_device.cpu()).unsqueeze(1)
            : all.narrow(0, positions.start, ids.size(1));
    check_finite(rows, *table);
    tokens.hidden.add_(rows.to(options_));
  }
  if (checkpoint.layer_embedding) {
    if (!layer_embedding_)
      layer_embedding_.emplace(files_.config, *checkpoint.layer_embedding, options_);
    tokens.inputs.by_layer = (*layer_embedding_)(ids, tokens.hidden);
  }
  return tokens;
}

int64_t Transformer::logit_rows() const {
  // On a CPU, larger blocks would be mapped anew by each allocation.
  const int64_t logits = options_.device().is_cuda() ? 1 << 26 : 7 << 20;
  return static_cast<int64_t>(
      std::bit_floor<uint64_t>(std::max<int64_t>(logits / files_.config.vocabulary, 1)));
}

at::Tensor Transformer::logits(const at::Tensor& hidden) {
  if (!output_.defined()) {
    const WithAutograd weights;
    const HeadWeights& head = files_.checkpoint.head.value();
    final_norm_ = {head.norm, files_.config, options_};
    output_ = {head.output, options_};
  }
  // Logits in 16 bits would add more KL than many codecs do.
  return softcap(output_.wide(final_norm_(hidden)), files_.config.logit_cap);
}

}  // namespace kvlens
