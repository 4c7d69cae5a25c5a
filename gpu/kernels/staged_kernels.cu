// The general path of core/runtime/codec/stages, on a GPU. This file is compiled without fused
// multiply-adds, so its bytes are the CPU's.

#include <algorithm>

#include "core/runtime/backend/append.h"
#include "gpu/kernels/block.cuh"
#include "gpu/kernels/launch.h"

namespace kvlens::gpu {
namespace {

using stages::Run;
using stages::Workspace;

constexpr int kMaxTeams = 4;
constexpr int kSharedFloats = 48 * 1024 / sizeof(float);

static_assert(stages::kPartialSums == kWarp);

/// A warp; see team.h. Smaller teams would not gain, as they would take turns at each wait.
struct Team {
  __device__ static int lane() { return lane_index(); }

  template <typename Body>
  __device__ void each(int count, Body body) const {
    __syncwarp(kFullMask);  // the others may still be reading what `body` overwrites
#pragma unroll 1
    for (int i = lane(); i < count; i += kWarp) body(i);
    __syncwarp(kFullMask);
  }

  template <typename Term, typename Combine>
  __device__ float reduce(int count, float start, Term term, Combine combine) const {
    float value = start;
#pragma unroll 1
    for (int i = lane(); i < count; i += kWarp) value = combine(value, term(i));
    for (int stride = kWarp / 2; stride > 0; stride /= 2) {
      value = combine(value, __shfl_xor_sync(kFullMask, value, stride));
    }
    return value;
  }

  template <typename Term>
  __device__ void accumulate(float* to, int count, int terms, Term term) const {
    each(count, [=](int i) {
      float sum = to[i];
#pragma unroll 8
      for (int j = 0; j < terms; ++j) sum += term(i, j);
      to[i] = sum;
    });
  }

  template <typename Body>
  __device__ void once(Body body) const {
    each(1, [&](int) { body(); });
  }
};

/// Gives each team one run of the plain tensor, and its share of the block's shared memory.
template <typename Task>
__global__ void __launch_bounds__(kMaxTeams* kWarp)
    run_kernel(const __grid_constant__ StagedFormat format, const float* tables, Extent extent,
               const __grid_constant__ Task task) {
  auto* memory = reinterpret_cast<float*>(dynamic_shared());
  const int team = thread_index() / kWarp;
  const int64_t index = int64_t{blockIdx.x} * (blockDim.x / kWarp) + team;
  if (index >= extent.heads * Run::per_head(format, extent)) return;
  Workspace at(format, tables, memory + team * Workspace::size(format));
  task(at, Run::at(format, extent, index), index);
}

struct Encode {
  TensorView from, to;

  __device__ void operator()(Workspace& at, Run run, int64_t /*index*/) const {
    encode_run(Team(), at, from, to, run);
  }
};

struct Decode {
  TensorView from, to;

  __device__ void operator()(Workspace& at, Run run, int64_t /*index*/) const {
    decode_run(Team(), at, from, to, run);
  }
};

struct Measure {
  TensorView tensor;
  TokenRange quantized;
  HeadSums* partials;

  __device__ void operator()(Workspace& at, Run run, int64_t index) const {
    const HeadSums sums = measure_run(Team(), at, tensor, run, quantized);
    if (Team::lane() == 0) partials[index] = sums;
  }
};

/// A block of one team for each new vector, as a step has too few to fill the GPU.
__global__ void __launch_bounds__(kWarp)
    append_kernel(const __grid_constant__ BySide<SideAppend> sides) {
  const SideAppend& side = blockIdx.z == 0 ? sides.key : sides.value;
  side.store(Team(), blockIdx.y, blockIdx.x, reinterpret_cast<float*>(dynamic_shared()));
}

template <typename Task>
cudaError_t launch_runs(const DeviceCodec& codec, Extent extent, const Task& task,
                        cudaStream_t stream) {
  const int floats = Workspace::size(codec.format);
  const int teams = std::min(kMaxTeams, kSharedFloats / floats);
  return launch(run_kernel<Task>,
                {.x = ceil_div<int64_t>(staged_partial_count(codec.format, extent), teams),
                 .shared_bytes = sizeof(float) * teams * floats},
                teams * kWarp, stream, codec.format, codec.tables, extent, task);
}

}  // namespace

cudaError_t launch_staged_encode(const DeviceCodec& codec, const TensorView& from,
                                 const TensorView& to, cudaStream_t stream) {
  return launch_runs(codec, from.extent, Encode{from, to}, stream);
}

cudaError_t launch_staged_decode(const DeviceCodec& codec, const TensorView& from,
                                 const TensorView& to, cudaStream_t stream) {
  return launch_runs(codec, to.extent, Decode{from, to}, stream);
}

cudaError_t launch_append(const AppendStep& step, BySide<const float*> tables,
                          cudaStream_t stream) {
  const BySide<SideAppend> sides{{step, Side::key, tables.key}, {step, Side::value, tables.value}};
  const int floats =
      std::max(Workspace::size(sides.key.format), Workspace::size(sides.value.format));
  const Extent extent = step.tokens.key.extent;
  return launch(append_kernel, {extent.tokens, extent.heads, 2, sizeof(float) * floats}, kWarp,
                stream, sides);
}

int64_t staged_partial_count(const StagedFormat& format, Extent extent) {
  return extent.heads * Run::per_head(format, extent);
}

cudaError_t launch_staged_sweep(const DeviceCodec& codec, std::span<const TensorView> tensors,
                                TokenRange quantized, HeadSums* partials, HeadSums* sums,
                                cudaStream_t stream) {
  const Extent extent = tensors.front().extent;
  for (int64_t i = 0; i < std::ssize(tensors); ++i) {
    const Measure task{tensors[i], quantized,
                       partials + i * staged_partial_count(codec.format, extent)};
    if (const cudaError_t status = launch_runs(codec, extent, task, stream); status != cudaSuccess)
      return status;
  }
  return launch_sum_partials(partials, Run::per_head(codec.format, extent),
                             std::ssize(tensors) * extent.heads, sums, stream);
}

}  // namespace kvlens::gpu
