#include "core/model/torch/layer_embedding.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/scalar_tensor.h>

#include <cmath>
#include <numbers>

namespace kvlens {

LayerEmbedding::LayerEmbedding(const DecoderConfig& config, const LayerEmbeddingWeights& weights,
                               at::TensorOptions options)
    : config_(config),
      table_(weights.table),
      projection_(weights.projection, options),
      norm_(weights.norm, config, options) {}

at::Tensor LayerEmbedding::operator()(const at::Tensor& ids, const at::Tensor& embeddings) const {
  const int64_t width = config_.layer_input_width;
  at::Tensor inputs =
      at::empty({ids.size(0), ids.size(1), config_.shape.layer_count, width}, embeddings.options());
  const int64_t step = rows_per_pass(inputs.device());
  for (int64_t first = 0; first < ids.numel(); first += step) {
    const auto part = [&](const at::Tensor& all) {
      return all.flatten(0, 1).slice(0, first, first + step);
    };
    const at::Tensor projected =
        projection_(part(embeddings)).div_(std::sqrt(config_.hidden)).unflatten(1, {-1, width});
    const at::Tensor rows =
        scale_embeddings(embedded_rows(table_, part(ids), inputs.options()), width);
    part(inputs).copy_(norm_(projected).add_(rows.view_as(projected)).div_(std::numbers::sqrt2));
  }
  return inputs;
}

at::Tensor scale_embeddings(const at::Tensor& x, int64_t width) {
  return x.mul_(at::scalar_tensor(std::sqrt(width), x.options()));
}

}  // namespace kvlens
