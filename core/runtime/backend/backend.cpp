#include "core/runtime/backend/backend.h"

#include <algorithm>
#include <stdexcept>

namespace kvlens {
namespace {

void require(bool condition, const char* what) {
  if (!condition) throw std::invalid_argument(what);
}

}  // namespace

Tensor Backend::to_device(const Tensor& tensor) {
  if (tensor.device == device()) return tensor;
  Tensor moved = allocate(tensor.dtype, tensor.extent);
  copy(tensor, moved);
  return moved;
}

std::future<Tensor> Backend::send_ahead(const Tensor& tensor) {
  return std::async(std::launch::deferred, [this, tensor] { return to_device(tensor); });
}

Tensor Backend::to_host(const Tensor& tensor) {
  if (tensor.device == Device::cpu) return tensor;
  Tensor moved = host_tensor(tensor.dtype, tensor.extent);
  copy(tensor, moved);
  return moved;
}

Tensor Backend::encoded(const FittedCodec& codec, const TensorView& tensor) {
  Tensor packed = allocate(DType::uint8, codec.packed_extent(tensor.extent));
  encode(codec, tensor, packed);
  return packed;
}

Tensor Backend::round_trip(const FittedCodec& codec, const TensorView& tensor) {
  Tensor decoded = allocate(DType::float32, tensor.extent);
  decode(codec, encoded(codec, tensor), decoded);
  return decoded;
}

void Backend::check_operands(const FittedCodec& codec, const TensorView& plain,
                             const TensorView& packed) const {
  check_operands(codec, std::span(&plain, 1));
  require(packed.device == device() && packed.dtype == DType::uint8 &&
              packed.extent == codec.packed_extent(plain.extent),
          "the packed buffer does not fit the codec");
}

void Backend::check_operands(const FittedCodec& codec, std::span<const TensorView> tensors) const {
  require(!tensors.empty(), "no tensors were given");
  const TensorView& first = tensors.front();
  require(is_float(first.dtype) && first.extent.dim == codec.stages.dim &&
              (codec.fitted_heads == 0 ||
               codec.stages.first_head + first.extent.heads <= codec.fitted_heads) &&
              first.extent.elements() > 0 && first.extent.tokens <= kMaxTokens,
          "the tensor does not fit the codec");
  for (const TensorView& tensor : tensors) {
    require(tensor.device == device(), "the tensor is on another device");
    require(tensor.dtype == first.dtype && tensor.extent == first.extent &&
                tensor.head_stride == first.head_stride &&
                tensor.token_stride == first.token_stride,
            "the tensors differ in shape or type");
  }
}

void Backend::check_operands(const AttentionProblem& problem) const {
  for (const TensorView& tensor : {problem.queries, problem.keys, problem.values,
                                   problem.decoded_keys, problem.decoded_values}) {
    require(tensor.device == device() && is_float(tensor.dtype) && tensor.extent.elements() > 0,
            "attention needs floating-point tensors on the backend's device");
  }
  const Extent queries = problem.queries.extent;
  const Extent keys = problem.keys.extent;
  const Extent values = problem.values.extent;
  require(problem.decoded_keys.extent == keys && problem.decoded_values.extent == values &&
              values.heads == keys.heads && values.tokens == keys.tokens &&
              queries.dim == keys.dim + (problem.is_latent ? values.dim : 0) &&
              (!problem.is_latent || problem.spec.cap == 0) && queries.heads % keys.heads == 0 &&
              (problem.rounded_queries.data == nullptr ||
               (problem.rounded_queries.extent == queries &&
                problem.rounded_queries.device == device())) &&
              std::ssize(problem.positions) == queries.tokens &&
              (problem.sinks.empty() || std::ssize(problem.sinks) == queries.heads),
          "the attention operands differ in shape");
  require(std::ranges::all_of(problem.positions,
                              [&](int64_t at) { return at >= 0 && at < keys.tokens; }),
          "a query is outside the cache");
}

void Backend::check_operands(const DecodeStep& step, const TensorView& scratch) const {
  const Extent queries = step.queries.extent;
  const Extent keys = step.pools.key.extent;
  require(step.queries.device == device() && step.queries.dtype == DType::bfloat16 &&
              step.outputs.device == device() && is_float(step.outputs.dtype),
          "attention needs bfloat16 queries and floating-point outputs on the backend's device");
  require(queries.elements() > 0 && keys.heads > 0 && queries.heads % keys.heads == 0 &&
              step.outputs.extent.heads == queries.heads &&
              step.outputs.extent.tokens == queries.tokens,
          "the attention operands differ in shape");
  require(step.table.page_tokens > 0 && step.table.page_tokens % kPageUnit == 0 &&
              keys.tokens % step.table.page_tokens == 0,
          "the pool is not made of whole pages");
  require(keys.tokens <= INT32_MAX &&
              queries.tokens * step.table.pages_per_sequence * step.table.page_tokens <= INT32_MAX,
          "the batch holds too many tokens");
  const std::optional<int64_t> needed = attend_scratch_bytes(step);
  require(needed && static_cast<int64_t>(scratch.bytes()) >= *needed,
          "attention has no kernel for these codecs, or too little scratch memory");
  for (const Side side : kSides) {
    const TensorView& pool = step.pools[side];
    const FittedCodec* codec = step.codecs[side];
    const Extent plain{keys.heads, keys.tokens, step.dim(side)};
    require(pool.device == device() && pool.is_dense() &&
                (codec == nullptr ? pool.dtype == DType::bfloat16 && pool.extent == plain
                                  : codec->stages.dim == plain.dim &&
                                        pool.extent == codec->packed_extent(plain)),
            "a pool does not fit its codec");
  }
}

void Backend::check_copy(const TensorView& from, const TensorView& to) {
  require(from.is_dense() && to.is_dense() && from.bytes() == to.bytes(),
          "a copy needs dense tensors of one size");
}

}  // namespace kvlens
