#include "core/model/torch/network.h"

#include <ATen/ops/mm.h>

namespace kvlens {

Network::Network(const ModelFiles& files, Device device, int64_t room)
    : files_(files),
      options_(options_for(files.dtype, device)),
      room_(room),
      resident_(layers().size()) {}

at::Tensor Network::embed(const at::Tensor& ids, int64_t start) const {
  const auto checked = [&](const at::Tensor& rows, const StoredTensor& table) {
    check_finite(rows, table);
    return rows.to(options_);
  };
  const StoredTensor& tokens = files_.checkpoint.token_embedding;
  at::Tensor hidden = checked(mapped_tensor(tokens).index_select(0, ids.flatten()), tokens)
                          .unflatten(0, ids.sizes());
  if (const auto& positions = files_.checkpoint.position_embedding) {
    hidden.add_(checked(mapped_tensor(*positions).narrow(0, start, ids.size(1)), *positions));
  }
  return hidden;
}

std::shared_ptr<const DecoderBlock> Network::block(size_t layer) {
  if (resident_[layer]) return resident_[layer];
  const LayerWeights& weights = files_.checkpoint.layers[layer];
  auto block =
      std::make_shared<const DecoderBlock>(files_.config, layers()[layer], weights, options_);
  if (const int64_t bytes = weights.parameters() * size_of(files_.dtype); bytes <= room_) {
    room_ -= bytes;
    resident_[layer] = block;
  }
  return block;
}

at::Tensor Network::logits(const at::Tensor& hidden) {
  if (!output_.weight.defined()) {
    const HeadWeights& head = files_.checkpoint.head.value();
    final_norm_ = Parameters::load(head.norm, options_);
    output_ = Parameters::load(head.output, options_);
  }
  const at::Tensor normed = norm(hidden, final_norm_, files_.config);
  // Logits in 16 bits would add more KL than many codecs do, and only CUDA can leave them wide.
  return normed.is_cuda() && normed.scalar_type() != at::kFloat
             ? at::mm(normed, output_.weight.t(), at::kFloat)
             : linear(normed, output_).to(at::kFloat);
}

}  // namespace kvlens
