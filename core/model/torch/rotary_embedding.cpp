#include "core/model/torch/rotary_embedding.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/mul.h>
#include <ATen/ops/tensor.h>

namespace kvlens {

RopeAngles::RopeAngles(const RopeScheme& rope, const at::Tensor& frequencies,
                       const at::Tensor& positions, at::ScalarType type)
    : rope_(rope) {
  if (rope.usual.pairs() == 0) return;
  const at::Tensor radians = positions.mul(frequencies);
  const auto table = [&](const at::Tensor& waves) {
    return (rope.gain == 1 ? waves : waves.mul_(rope.gain)).to(type);
  };
  cos_ = table(radians.cos());
  sin_ = table(radians.sin());
}

at::Tensor RopeAngles::apply_rope(const at::Tensor& x) const {
  if (rope_.usual.pairs() == 0) return x;
  if (!x.requires_grad()) return rotated(x, false);
  return with_gradient(x, rotated(x.detach(), false), [own = *this](const at::Tensor& gradient) {
    return own.rotated(gradient, true);
  });
}

at::Tensor RopeAngles::rotated(const at::Tensor& x, bool is_transposed) const {
  const int64_t pairs = rope_.usual.pairs();
  const auto halves = [=](const at::Tensor& vectors, bool adjacent) {
    const at::Tensor paired = vectors.narrow(-1, 0, 2 * pairs);
    return adjacent ? paired.unflatten(-1, {-1, 2}).unbind(-1) : paired.chunk(2, -1);
  };
  at::Tensor result = 2 * pairs < x.size(-1) ? x.clone(at::MemoryFormat::Contiguous)
                                             : at::empty(x.sizes(), x.options());
  const std::vector<at::Tensor> from =
      halves(x, is_transposed ? rope_.usual.adjacent_pairs : rope_.projects_adjacent_pairs);
  std::vector<at::Tensor> to =
      halves(result, is_transposed ? rope_.projects_adjacent_pairs : rope_.usual.adjacent_pairs);
  const int sign = is_transposed ? -1 : 1;
  at::mul_out(to[0], from[0], cos_).addcmul_(from[1], sin_, -sign);
  at::mul_out(to[1], from[1], cos_).addcmul_(from[0], sin_, sign);
  return result;
}

RotaryEmbedding::RotaryEmbedding(const RopeScheme& rope, at::TensorOptions options)
    : rope_(rope),
      type_(options.dtype().toScalarType()),
      frequencies_(at::tensor(rope.usual.frequencies, options.dtype(at::kFloat))),
      frequencies_when_long_(at::tensor(rope.when_long.frequencies, options.dtype(at::kFloat))) {}

RopeAngles RotaryEmbedding::angles(Positions positions, int64_t count, int64_t length) const {
  return {rope_, length > rope_.long_after ? frequencies_when_long_ : frequencies_,
          positions.as_tensor(count, frequencies_.options()), type_};
}

at::Tensor RotaryEmbedding::grown(const at::Tensor& queries, Positions positions) const {
  const auto [rate, period, offset] = rope_.query_growth;
  if (rate == 0) return queries;
  const at::Tensor periods = positions.as_tensor(queries.size(2), frequencies_.options())
                                 .add(offset)
                                 .floor_divide_(period);
  return spare(queries).mul_(periods.log1p_().mul_(rate).add_(1));
}

}  // namespace kvlens
