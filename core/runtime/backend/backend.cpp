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
              codec.covers(first.extent.heads) && first.extent.elements() > 0 &&
              first.extent.tokens <= kMaxTokens,
          "the tensor does not fit the codec");
  for (const TensorView& tensor : tensors) {
    require(tensor.device == device(), "the tensor is on another device");
    require(tensor.dtype == first.dtype && tensor.extent == first.extent &&
                tensor.head_stride == first.head_stride &&
                tensor.token_stride == first.token_stride,
            "the tensors differ in shape or type");
  }
}

void Backend::check_operands(const TensorView& exact, const TensorView& decoded) const {
  require(exact.device == device() && decoded.device == device(),
          "the tensor is on another device");
  require(is_float(exact.dtype) && decoded.dtype == DType::float32 &&
              exact.extent == decoded.extent && exact.extent.elements() > 0 &&
              exact.extent.dim <= kMaxHeadDim,
          "the decoded tensor does not fit the exact one");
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

void Backend::check_pools(const CacheView& cache, BySide<int> dim) const {
  const int64_t heads = cache.packed.rows.key.extent.heads;
  const auto check = [&](const Pools& pools, BySide<const FittedCodec*> codecs) {
    const int64_t slots = pools.rows.key.extent.tokens *
                          (codecs.key == nullptr ? 1 : codecs.key->stages.block.tokens);
    const int page_tokens = pools.table.page_tokens;
    require(page_tokens > 0 && page_tokens <= kLongestPage && page_tokens % kPageUnit == 0 &&
                slots % page_tokens == 0,
            "a pool is not made of whole pages");
    require(heads > 0 && slots > 0 && slots <= INT32_MAX, "a pool is empty or has too many slots");
    for (const Side side : kSides) {
      const TensorView& pool = pools.rows[side];
      const FittedCodec* codec = codecs[side];
      const Extent plain{heads, slots, dim[side]};
      require(
          pool.device == device() &&
              (pools.page_stride > 0 ? pool.token_stride == pool.extent.dim : pool.is_dense()) &&
              dim[side] > 0 && dim[side] <= kMaxHeadDim &&
              (codec == nullptr ? size_of(pool.dtype) == 2 && pool.extent == plain
                                : pool.dtype == DType::uint8 && codec->stages.dim == plain.dim &&
                                      pool.extent == codec->packed_extent(plain) &&
                                      page_tokens % codec->stages.block.tokens == 0 &&
                                      codec->stages.first_position == 0 && codec->covers(heads)),
          "a pool does not fit its codec");
      const int64_t strides =
          pools.page_stride > 0 ? pools.page_stride | pool.head_stride * size_of(pool.dtype) : 0;
      require((reinterpret_cast<intptr_t>(pool.data) | strides) % kPoolAlignment == 0,
              "a pool or its pages do not start on a multiple of 16 bytes");
    }
  };
  check(cache.packed, cache.codecs);
  if (cache.keeps_tokens()) check(cache.exact, {});
}

void Backend::check_operands(const AppendStep& step) const {
  const Extent keys = step.tokens.key.extent;
  check_pools(step.cache,
              {static_cast<int>(keys.dim), static_cast<int>(step.tokens.value.extent.dim)});
  for (const Side side : kSides) {
    const TensorView& tokens = step.tokens[side];
    require(tokens.device == device() && is_float(tokens.dtype) && keys.tokens > 0 &&
                tokens.extent.tokens == keys.tokens &&
                tokens.extent.heads == step.cache.packed.rows.key.extent.heads,
            "the new tokens do not fit the cache");
  }
  require(step.cache.can_append(), "a codec that scales over groups of tokens cannot append");
  require(step.positions != nullptr && step.packed_slots != nullptr &&
              (step.exact_slots != nullptr || !step.cache.keeps_tokens()),
          "the new tokens lack their positions or slots");
}

void Backend::check_operands(const AttendStep& step, const TensorView& scratch) const {
  check_pools(step.cache, {step.dim(Side::key), step.dim(Side::value)});
  const Extent queries = step.queries.extent;
  require(step.queries.device == device() && is_float(step.queries.dtype) &&
              step.outputs.device == device() && is_float(step.outputs.dtype),
          "attention needs floating-point queries and outputs on the backend's device");
  require(queries.elements() > 0 && queries.heads % step.kv_heads() == 0 &&
              step.outputs.extent.heads == queries.heads &&
              step.outputs.extent.tokens == queries.tokens && step.batch.sequences > 0 &&
              step.batch.usual_queries > 0 &&
              (step.batch.query_starts != nullptr || step.batch.sequences == queries.tokens),
          "the attention operands differ in shape");
  const auto room_of = [](const Pools& pools) {
    return int64_t{pools.table.pages_per_sequence} * pools.table.page_tokens;
  };
  const int64_t room = std::max(room_of(step.cache.packed), room_of(step.cache.exact));
  require(room <= kMaxTokens &&
              std::max<int64_t>(queries.tokens, step.batch.sequences) * (room / kPageUnit + 1) <=
                  INT32_MAX / 2,
          "the batch holds too many tokens");
  const std::optional<int64_t> needed = attend_scratch_bytes(step);
  require(needed && static_cast<int64_t>(scratch.bytes()) >= *needed,
          "attention has no kernel for these codecs, or too little scratch memory");
}

void Backend::check_copy(const TensorView& from, const TensorView& to) {
  require(from.is_dense() && to.is_dense() && from.bytes() == to.bytes(),
          "a copy needs dense tensors of one size");
}

}  // namespace kvlens
