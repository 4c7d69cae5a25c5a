#include "core/model/torch/transformer.h"

#include <ATen/ops/scalar_tensor.h>

#include <cmath>

namespace kvlens {

Transformer::Transformer(const ModelFiles& files, Device device, int64_t budget_bytes)
    : files_(files),
      options_(options_for(files.dtype, device)),
      budget_bytes_(budget_bytes),
      streamed_block_bytes_(budget_bytes / 3),
      resident_(shape().layer_count) {}

int64_t Transformer::cache_bytes(int64_t tokens) const {
  int64_t values = 0;
  for (const LayerShape& layer : shape().layers)
    values += tokens * layer.kv_heads * (layer.dim.key + layer.dim.value);
  return values * size_of(files_.dtype);
}

at::Tensor Transformer::embed(const at::Tensor& ids, int64_t start) const {
  const auto checked = [&](const at::Tensor& rows, const StoredTensor& table) {
    check_finite(rows, table);
    return rows.to(options_);
  };
  at::Tensor hidden = embedded_rows(files_.checkpoint.token_embedding, ids, options_);
  if (files_.config.family->architecture->is_gemma)
    hidden.mul_(at::scalar_tensor(std::sqrt(files_.config.hidden), options_));
  if (const auto& positions = files_.checkpoint.position_embedding) {
    hidden.add_(checked(mapped_tensor(*positions).narrow(0, start, ids.size(1)), *positions));
  }
  return hidden;
}

std::shared_ptr<const DecoderBlock> Transformer::block(LayerIndex index) {
  if (resident_[index]) return resident_[index];
  const LayerWeights& weights = files_.checkpoint.layers[index];
  const int64_t bytes = weights.parameters * size_of(files_.dtype);
  auto block =
      std::make_shared<const DecoderBlock>(files_.config, index, weights, options_,
                                           bytes <= std::max(budget_bytes_, streamed_block_bytes_));
  if (bytes <= budget_bytes_) {
    budget_bytes_ -= bytes;
    resident_[index] = block;
  }
  return block;
}

at::Tensor Transformer::logits(const at::Tensor& hidden) {
  if (!output_.defined()) {
    const HeadWeights& head = files_.checkpoint.head.value();
    final_norm_ = {head.norm, files_.config, options_};
    output_ = {head.output, options_};
  }
  // Logits in 16 bits would add more KL than many codecs do.
  return softcap(output_.wide(final_norm_(hidden)), files_.config.logit_cap);
}

}  // namespace kvlens
