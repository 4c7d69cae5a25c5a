#include "core/model/torch/round_trip.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>

namespace kvlens {
namespace {

/// A copy of `x` whose last `count` channels, read as a matrix with this many rows, are transposed.
/// Two rows put RoPE's pairs side by side, and `count / 2` rows put them back.
at::Tensor with_last_transposed(const at::Tensor& x, int64_t count, int64_t rows) {
  const int64_t first = x.size(-1) - count;
  at::Tensor result = at::empty(x.sizes(), x.options());
  result.narrow(-1, 0, first).copy_(x.narrow(-1, 0, first));
  result.narrow(-1, first, count)
      .unflatten(-1, {-1, rows})
      .copy_(x.narrow(-1, first, count).unflatten(-1, {rows, -1}).mT());
  return result;
}

}  // namespace

at::Tensor round_trip(const FittedCodec& codec, const at::Tensor& exact, int paired_channels,
                      Backend& backend) {
  const at::Tensor input =
      paired_channels > 0 ? with_last_transposed(exact, paired_channels, 2) : exact;
  const at::Tensor decoded = at::empty(exact.sizes(), exact.options());
  backend.decode(codec, backend.encoded(codec, view_of(input)), view_of(decoded));
  return paired_channels > 0 ? with_last_transposed(decoded, paired_channels, paired_channels / 2)
                             : decoded;
}

at::Tensor round_trip(const FittedLayer& plan, Side side, const at::Tensor& exact, const Rope& rope,
                      int64_t first_position, Backend& backend) {
  const auto decoded = [&](const FittedCodec& codec, int first_head, const at::Tensor& heads) {
    return round_trip(codec.with_frequencies(rope.frequencies).from(first_head, first_position),
                      heads, plan.paired_channels[side], backend);
  };
  if (plan.by_head[side].empty()) return decoded(plan.codecs[side].value(), 0, exact);
  std::vector<at::Tensor> heads = exact.split(1);
  for (int head = 0; head < std::ssize(heads); ++head) {
    if (const std::optional<FittedCodec>& codec = plan.by_head[side][head])
      heads[head] = decoded(*codec, head, heads[head]);
  }
  return at::cat(heads);
}

}  // namespace kvlens
