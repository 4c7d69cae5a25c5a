// Encodes, decodes and sweeps a short trellis. A block takes 16 tokens of one head, and a thread
// searches one group of channels; see stages/short_trellis.h.

#include "core/runtime/codec/stages/quantizer.h"
#include "gpu/kernels/coding/vector_share.cuh"

namespace kvlens::gpu {
namespace {

using stages::BentLevels;

constexpr int kThreadsPerProcessor = 640;

/// The code of a thread's group of a transformed vector.
struct CodedGroup {
  template <int Dim>
  __device__ __forceinline__ CodedGroup(const VectorShare<Dim>& share,
                                        const FoldedTrellis::Group& group, ScaleRule rule)
      : own_squares(share.squares()), squares(share.total(own_squares)) {
    const BentLevels bent(group.bits);
    const float factor =
        share.has_group() ? __fdividef(quick_rsqrt(squares + 0x1p-120F), group.gain) : 0;
    float ts[kGradedGroup];
    unrolled<kGradedGroup>([&](int c) {
      const float x = share.x[c] * factor;
      ts[c] = copysignf(quick_sqrt(0.25F + fabsf(x)) - 0.5F, x);  // `BentLevels::t_of`
    });
    path = stages::cheapest_path(kGradedGroup, [&](int c, int subset) {
      return bent.error_in(static_cast<float>(subset), share.x[c] * factor, ts[c]);
    });

    const stages::Subsets subsets(path);
    float cross = 0;
    float level_squares = 0;
    unrolled<kGradedGroup>([&](int c) {
      const float subset = ((subsets.low >> c & 1) != 0 ? 1.0F : 0.0F) +
                           ((subsets.high >> c & 1) != 0 ? 2.0F : 0.0F);
      const float rank = bent.nearest_rank(ts[c], subset);
      // The sum's low byte is the whole number.
      indices.words[c / 4] += (bits_of(4 * rank + 0x1p23F) & 0xFF) << c % 4 * 8;
      levels[c] = BentLevels::level_of(bent.t_at(rank, subset));
      cross += levels[c] * share.x[c];
      level_squares += levels[c] * levels[c];
    });

    // As `stages::fitted_step`.
    cross = fabsf(share.total(cross * group.gain * group.weight));
    const bool is_unbiased = rule == ScaleRule::unbiased;
    const float other = share.total(
        group.weight * (is_unbiased ? own_squares : level_squares * group.gain * group.gain));
    step = to_float16(cross == 0    ? 0
                      : is_unbiased ? __fdividef(other, cross)
                                    : __fdividef(cross, other));
  }

  float own_squares, squares;
  uint32_t path;
  stages::GroupIndices indices;  ///< but for their two lowest bits, which `path` gives
  float levels[kGradedGroup];    ///< before the gain
  uint16_t step;
};

struct Job : SideAppend {
  /// With no `packed_slots`, each token has the slot of its own number.
  __device__ int64_t packed_slot(int token) const {
    return packed_slots == nullptr ? token : packed_slots[token];
  }

  CodingTables coding{};
};

template <int Dim>
__global__ void __launch_bounds__(Dim, kThreadsPerProcessor / Dim)
    store_kernel(const __grid_constant__ BySide<Job> sides) {
  const Job& job = blockIdx.z == 0 ? sides.key : sides.value;
  VectorShare<Dim> share(job.format, job.coding, job.tokens.extent.tokens);
  if (job.packed_slots != nullptr) share.prefetch_matrix();
  const int64_t slot = job.packed_slot(share.token);
  const int64_t exact_slot = job.exact_slot(share.token);
  const FoldedTrellis::Group group = share.group();
  share.load(share.vector_in(job.tokens));
  if (share.is_real && job.exact.holds(exact_slot))
    share.store(job.exact.at_slot(blockIdx.y, exact_slot));

  const bool flag = share.transform();
  const CodedGroup coded(share, group, job.format.parts[0].scale);
  if (!share.is_real || !job.packed.holds(slot) || !share.has_group()) return;
  uint8_t* row = job.packed.row(blockIdx.y, slot);
  auto* planes = reinterpret_cast<uint16_t*>(row + group.first_byte);
  planes[0] = static_cast<uint16_t>(coded.path);
  for (int k = 1; k < group.bits; ++k)
    planes[k] = static_cast<uint16_t>(coded.indices.stored_plane(k));
  if (share.index() == 0) {
    *reinterpret_cast<uint16_t*>(row + job.coding.scale_byte) =
        static_cast<uint16_t>(coded.step | (flag ? stages::kTransformFlag : 0));
  }
}

template <int Dim>
__global__ void __launch_bounds__(Dim, kThreadsPerProcessor / Dim)
    restore_kernel(const __grid_constant__ BySide<Job> sides) {
  const Job& job = blockIdx.z == 0 ? sides.key : sides.value;
  VectorShare<Dim> share(job.format, job.coding, job.tokens.extent.tokens);
  const int64_t slot = job.packed_slot(share.token);
  const int64_t exact_slot = job.exact_slot(share.token);
  const FoldedTrellis::Group group = share.group();
  const uint8_t* row = job.packed.row(blockIdx.y, job.packed.holds(slot) ? slot : 0);
  const auto* planes = reinterpret_cast<const uint16_t*>(row + group.first_byte);
  const uint16_t stored = *reinterpret_cast<const uint16_t*>(row + job.coding.scale_byte);
  stages::GroupIndices indices;
  for (int k = 0; k < group.bits; ++k) indices.add_stored_plane(k, planes[k]);
  const BentLevels bent(group.bits);
  unrolled<kGradedGroup>([&](int c) {
    const auto index = static_cast<float>(indices.words[c / 4] >> c % 4 * 8 & 0xFF);
    share.x[c] = group.gain * BentLevels::level_of(bent.t_at(index));
  });
  share.template invert<true>(1);
  unrolled<kGradedGroup>([&](int c) { share.x[c] *= fabsf(from_float16(stored)); });
  share.restore_mean_and_rope((stored & stages::kTransformFlag) != 0);
  const bool is_exact = job.exact.holds(exact_slot);
  if (is_exact) share.load(job.exact.at_slot(blockIdx.y, exact_slot));
  if (share.is_real && (is_exact || job.packed.holds(slot)))
    share.store(share.vector_in(job.tokens));
}

/// The mean cancels in an error, and RoPE keeps its length. So only the matrix is inverted.
template <int Dim>
__global__ void __launch_bounds__(Dim, kThreadsPerProcessor / Dim)
    measure_kernel(const __grid_constant__ DeviceCodec codec,
                   const __grid_constant__ TensorView tensor, TokenRange quantized,
                   HeadSums* partials) {
  VectorShare<Dim> share(codec.format, codec.coding, tensor.extent.tokens);
  const FoldedTrellis::Group group = share.group();
  share.load(share.vector_in(tensor));
  const float energy = share.is_real ? share.squares() : 0;
  share.transform();
  const CodedGroup coded(share, group, codec.format.parts[0].scale);
  const float step = from_float16(coded.step) * group.gain;
  unrolled<kGradedGroup>([&](int c) { share.x[c] -= coded.levels[c] * step; });
  share.template invert<false>(coded.squares);
  const float error = share.is_real && quantized.contains(share.token) ? share.squares() : 0;
  const SquaredError sums{reduce_block(error, Plus()), reduce_block(energy, Plus())};
  if (thread_index() == 0) partials[int64_t{blockIdx.y} * gridDim.x + blockIdx.x] = {sums};
}

/// `kernel_of` gives the kernel for a constant head size.
template <typename KernelOf, typename... Arguments>
cudaError_t launch_over(KernelOf kernel_of, Extent extent, int sides, int dim, cudaStream_t stream,
                        const Arguments&... arguments) {
  return with_padded_dim(dim, [&](auto known) {
    return launch(kernel_of(known),
                  {ceil_div<int64_t>(extent.tokens, kVectorsPerBlock), extent.heads, sides,
                   VectorShare<known()>::kSharedBytes},
                  known(), stream, arguments...);
  });
}

constexpr auto kStores = [](auto dim) { return store_kernel<dim()>; };
constexpr auto kRestores = [](auto dim) { return restore_kernel<dim()>; };

template <typename KernelOf>
cudaError_t launch_side(KernelOf kernel_of, const Job& job, cudaStream_t stream) {
  return launch_over(kernel_of, job.tokens.extent, 1, job.coding.dim, stream, BySide<Job>{job, {}});
}

template <typename KernelOf>
cudaError_t launch_sides(KernelOf kernel_of, const BySide<SideAppend>& sides,
                         BySide<CodingTables> tables, cudaStream_t stream) {
  const BySide<Job> jobs{{sides.key, tables.key}, {sides.value, tables.value}};
  if (tables.key.dim == tables.value.dim)
    return launch_over(kernel_of, sides.key.tokens.extent, 2, tables.key.dim, stream, jobs);
  const cudaError_t status = launch_side(kernel_of, jobs.key, stream);
  return status == cudaSuccess ? launch_side(kernel_of, jobs.value, stream) : status;
}

}  // namespace

cudaError_t launch_trellis_encode(const DeviceCodec& codec, const TensorView& from,
                                  const TensorView& to, cudaStream_t stream) {
  return launch_side(
      kStores, {{.tokens = from, .packed = {to}, .format = codec.format}, codec.coding}, stream);
}

cudaError_t launch_trellis_decode(const DeviceCodec& codec, const TensorView& from,
                                  const TensorView& to, cudaStream_t stream) {
  return launch_side(
      kRestores, {{.tokens = to, .packed = {from}, .format = codec.format}, codec.coding}, stream);
}

cudaError_t launch_trellis_append(const BySide<SideAppend>& sides, BySide<CodingTables> tables,
                                  cudaStream_t stream) {
  return launch_sides(kStores, sides, tables, stream);
}

cudaError_t launch_trellis_gather(const BySide<SideAppend>& sides, BySide<CodingTables> tables,
                                  cudaStream_t stream) {
  return launch_sides(kRestores, sides, tables, stream);
}

int64_t trellis_partial_count(const StagedFormat& /*format*/, Extent extent) {
  return extent.heads * ceil_div<int64_t>(extent.tokens, kVectorsPerBlock);
}

cudaError_t launch_trellis_sweep(const DeviceCodec& codec, std::span<const TensorView> tensors,
                                 TokenRange quantized, HeadSums* partials, HeadSums* sums,
                                 cudaStream_t stream) {
  const Extent extent = tensors.front().extent;
  const int64_t count = trellis_partial_count(codec.format, extent);
  for (int64_t i = 0; i < std::ssize(tensors); ++i) {
    const cudaError_t status =
        launch_over([](auto dim) { return measure_kernel<dim()>; }, extent, 1, codec.coding.dim,
                    stream, codec, tensors[i], quantized, partials + i * count);
    if (status != cudaSuccess) return status;
  }
  return launch_sum_partials(partials, count / extent.heads, std::ssize(tensors) * extent.heads,
                             sums, stream);
}

}  // namespace kvlens::gpu
