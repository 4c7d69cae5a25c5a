#include "core/deploy/timing/synthetic_layer.h"

#include <cmath>

#include "core/base/error.h"
#include "core/plan/fit/fitting.h"
#include "core/plan/preset/footprint.h"

namespace kvlens {
namespace {

constexpr int64_t kFittedTokens = 256;
constexpr float kRopeBase = 500'000;

int64_t held_tokens(const LayerShape& shape, Workload workload) {
  return kvlens::held_tokens(shape, workload.tokens).size();
}

TensorView numbers_of(const TensorView& tensor, int64_t first, int64_t count) {
  return TensorView::dense(tensor.vector(0, 0) + first * size_of(tensor.dtype), tensor.dtype,
                           {1, 1, count}, tensor.device);
}

}  // namespace

std::string_view name_of(Operation operation) {
  constexpr std::array kNames{"encode", "decode", "attend"};
  return kNames[static_cast<size_t>(operation)];
}

Tensor synthetic_tensor(Backend& backend, Extent extent) {
  static const Tensor random = random_normal(DType::bfloat16, {16, 1, 65537}, 1);
  Tensor tensor = backend.allocate(DType::bfloat16, extent);
  int64_t filled = std::min(random.extent.elements(), extent.elements());
  backend.copy(numbers_of(random, 0, filled), numbers_of(tensor, 0, filled));
  for (; filled < extent.elements(); filled *= 2) {
    const int64_t count = std::min(filled, extent.elements() - filled);
    backend.copy(numbers_of(tensor, 0, count), numbers_of(tensor, filled, count));
  }
  return tensor;
}

FittedCodecs synthetic_codecs(const BySide<Codec>& codecs, const LayerShape& shape) {
  FittedCodecs fitted;
  for (const Side side : kSides) {
    if (!codecs[side].is_lossy()) continue;
    const int dim = shape.dim[side];
    std::vector<float> frequencies;
    for (int i = 0; side == shape.rotated_side() && dim % 2 == 0 && i < dim; i += 2)
      frequencies.push_back(std::pow(kRopeBase, -static_cast<float>(i) / static_cast<float>(dim)));
    fitted[side] = fitted_on(
        codecs[side], random_normal(DType::bfloat16, {shape.kv_heads, kFittedTokens, dim}, 2), side,
        {std::move(frequencies)});
  }
  return fitted;
}

SyntheticLayer::SyntheticLayer(const Stopwatch& stopwatch, const LayerShape& shape,
                               FittedCodecs codecs, Workload workload)
    : stopwatch_(stopwatch),
      cache_(stopwatch.backend, shape, std::move(codecs),
             std::vector(workload.batch, held_tokens(shape, workload))),
      queries_(synthetic_tensor(stopwatch.backend, {shape.heads, workload.batch, shape.dim.key})),
      is_mla_(shape.mla) {
  for (const Side side : kSides) {
    plain_[side] = synthetic_tensor(stopwatch.backend, cache_.plain_extent(side));
    cache_.store(side, plain_[side]);
  }
}

int64_t SyntheticLayer::bytes_for(const LayerShape& shape, Workload workload) {
  constexpr int kCopies = 3;  // plain, packed, and decoded for attention
  return workload.batch * held_tokens(shape, workload) * shape.kv_heads *
         (shape.dim.key + shape.dim.value) * size_of(DType::bfloat16) * kCopies;
}

int64_t SyntheticLayer::packed_bytes() const {
  return static_cast<int64_t>(cache_.pool(Side::key).bytes() + cache_.pool(Side::value).bytes());
}

int64_t SyntheticLayer::plain_bytes() const {
  return static_cast<int64_t>(plain_.key.bytes() + plain_.value.bytes());
}

Timing SyntheticLayer::encode() {
  return stopwatch_.time(plain_bytes() + packed_bytes(), Traffic::writes, [&] {
    for (const Side side : kSides) cache_.store(side, plain_[side]);
  });
}

Timing SyntheticLayer::decode() {
  return stopwatch_.time(plain_bytes() + packed_bytes(), Traffic::writes, [&] {
    for (const Side side : kSides) cache_.restore(side, plain_[side]);
  });
}

Timing SyntheticLayer::attend() {
  if (is_mla_)
    throw InputError("there is no kernel for MLA attention, so it can be estimated but not timed");
  const Tensor outputs = stopwatch_.backend.allocate(
      DType::bfloat16, {queries_.extent.heads, queries_.extent.tokens, plain_.value.extent.dim});
  PagedAttention attention(cache_, queries_, outputs);
  is_fused_ = attention.is_fused();
  return stopwatch_.time(packed_bytes(), Traffic::reads, [&] { attention.run(); });
}

}  // namespace kvlens
