#include "core/model/torch/cpu_attention.h"

#include <ATen/ops/empty.h>

#include <algorithm>

#include "core/model/kernels/attend_on_cpu.h"
#include "core/model/torch/operations.h"

namespace kvlens {
namespace {

/// With fewer, most lanes of our kernel would be idle.
constexpr int64_t kFewestQueriesForOwnKernel = 24;
/// Beyond this, a CPU's 16-bit attention takes longer than ours does with the copies in float32.
constexpr int64_t kMostKeysIn16Bits = 1024;

/// The float32 tensors that a kernel's job points into.
struct CpuAttention {
  at::Tensor queries;
  int64_t start;
  BySide<DecodingCache> cache;
  AttentionSpec spec;
  std::vector<float> sinks;
  at::Tensor output, log_sums;

  cpu::SequenceAttention job() const {
    cpu::SequenceAttention job{view_of(queries), start, {}, spec, sinks, view_of(output),
                               view_of(log_sums)};
    for (const Side side : kSides) {
      const auto& [latest, unquantized, changing, keep] = cache[side];
      job.cache[side] = {view_of(latest), changing.size() > 0 ? view_of(unquantized) : TensorView(),
                         changing, keep};
    }
    return job;
  }

  /// The gradients of the queries, the keys and the values, from that of the output.
  std::vector<at::Tensor> operator()(const at::Tensor& gradient) const {
    const auto for_each_head = [&](const at::Tensor& like) {
      return at::empty({queries.size(0), like.size(1), like.size(2)}, like.options());
    };
    const at::Tensor of_output = gradient.contiguous();
    const at::Tensor of_queries = for_each_head(queries);
    const at::Tensor of_keys = for_each_head(cache.key.latest);
    const at::Tensor of_values = for_each_head(cache.value.latest);
    cpu::run(cpu::AttentionGradients{
        job(), view_of(of_output), view_of(of_queries), {view_of(of_keys), view_of(of_values)}});
    const auto by_kv_head = [&](const at::Tensor& shares) {
      return shares.unflatten(0, {cache.key.latest.size(0), -1}).sum(1);
    };
    return {of_queries, by_kv_head(of_keys), by_kv_head(of_values)};
  }
};

}  // namespace

bool suits_own_kernel(const Queries& queries, const LayerShape& shape) {
  const at::Tensor& vectors = queries.vectors;
  const bool is_short =
      visible_to_any(queries.positions(), shape.attention).size() <= kMostKeysIn16Bits;
  return vectors.is_cpu() && (vectors.scalar_type() == at::kFloat || !is_short) && !shape.mla &&
         vectors.size(2) >= kFewestQueriesForOwnKernel;
}

at::Tensor attend_on_cpu(const Queries& queries, int64_t sequence,
                         const BySide<DecodingCache>& cache, const LayerShape& shape) {
  const at::Tensor vectors = queries.vectors[sequence].to(at::kFloat);
  const int64_t count = vectors.size(1);
  const CpuAttention own{
      vectors, queries.start, in_float32(cache, queries.positions().end), shape.attention,
      queries.sinks.defined() ? to_vector<float>(queries.sinks) : std::vector<float>(),
      // Tokens first, as the output projection reads it.
      at::empty({count, shape.heads, shape.dim.value}, vectors.options()).transpose(0, 1),
      at::empty({shape.heads, count, 1}, vectors.options())};
  cpu::run(own.job());
  const std::array inputs{vectors, own.cache.key.latest, own.cache.value.latest};
  const at::Tensor output = std::ranges::any_of(inputs, &at::Tensor::requires_grad)
                                ? with_gradients(inputs, own.output, own)
                                : own.output;
  return output.to(queries.vectors.scalar_type());
}

}  // namespace kvlens
