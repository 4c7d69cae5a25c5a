// The general path of core/runtime/codec/stages, on a GPU. This file is compiled without fused
// multiply-adds, so its bytes are the CPU's.

#include <algorithm>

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

  /// A lane takes four neighbouring columns where it can load them at once.
  __device__ void add_product(const float* x, const float* a, float* y, int dim) const {
    if ((reinterpret_cast<uintptr_t>(a) | sizeof(float) * dim) % sizeof(float4) == 0)
      return each(dim / 4, [=](int i) { add_columns<4>(x, a + 4 * i, y + 4 * i, dim); });
    each(dim, [=](int i) { add_columns<1>(x, a + i, y + i, dim); });
  }

  template <typename Body>
  __device__ void once(Body body) const {
    each(1, [&](int) { body(); });
  }

 private:
  template <int Count>
  __device__ __forceinline__ static void add_columns(const float* x, const float* a, float* y,
                                                     int dim) {
    float sums[Count];
    unrolled<Count>([&](int k) { sums[k] = y[k]; });
#pragma unroll 8
    for (int j = 0; j < dim; ++j, a += dim) {
      uint32_t row[Count];
      load_words<Count>(a, row);
      unrolled<Count>([&](int k) { sums[k] += x[j] * float_from_bits(row[k]); });
    }
    unrolled<Count>([&](int k) { y[k] = sums[k]; });
  }
};

/// As the general one, with each state's cost in a lane.
__device__ void follow_cheapest_path(const Team& team, const Workspace& at, const Part& part) {
  using stages::kTrellisStates;
  const int state = Team::lane() % kTrellisStates;
  const float* with_zero = at.subset_costs + stages::subset_of(state);
  const float* with_one = at.subset_costs + stages::subset_of(state + kTrellisStates);
  auto* oldest_bits = reinterpret_cast<uint8_t*>(at.decoded);  // of all states in each byte
  float cost = state == 0 ? 0 : INFINITY;
#pragma unroll 8
  for (int c = 0; c < part.dim; ++c) {
    const int own = stages::kTrellisSubsets * c;
    const float zero = __shfl_sync(kFullMask, cost, state / 2) + with_zero[own];
    const float one = __shfl_sync(kFullMask, cost, state / 2 + kTrellisStates / 2) + with_one[own];
    cost = lesser(one, zero);
    const uint32_t decisions = __ballot_sync(kFullMask, static_cast<int>(one < zero));
    if (Team::lane() == 0) oldest_bits[c] = static_cast<uint8_t>(decisions);
  }
  team.each(kTrellisStates, [=, costs = at.path_costs](int own) { costs[own] = cost; });

  // Each channel's byte becomes its path.
  team.once([&, last = stages::cheapest_state(team, at.path_costs)] {
    int later = last;
#pragma unroll 8
    for (int c = part.dim - 1; c >= 0; --c) {
      const int path = later + (oldest_bits[c] >> later & 1) * kTrellisStates;
      oldest_bits[c] = static_cast<uint8_t>(path);
      later = path >> 1;
    }
  });
  team.each(part.dim, [=, codes = at.codes + part.first_channel](int c) {
    codes[c] = stages::trellis_code(codes[c], oldest_bits[c]);
  });
}

/// Gives each team one run of the plain tensor, and its share of the block's shared memory.
template <typename Task>
__global__ void __launch_bounds__(kMaxTeams* kWarp)
    run_kernel(const __grid_constant__ StagedFormat format, const float* tables, Extent extent,
               const __grid_constant__ Task task) {
  auto* memory = reinterpret_cast<float*>(dynamic_shared());
  const int team = warp_index();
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

struct Compare {
  TensorView exact, decoded;
  TokenRange quantized;
  HeadSums* partials;

  __device__ void operator()(Workspace& at, Run run, int64_t index) const {
    const HeadSums sums = compare_run(Team(), at, exact, decoded, run, quantized);
    if (Team::lane() == 0) partials[index] = sums;
  }
};

enum class Way { in, out };

/// A block of one team for each vector, as a step has too few to fill the GPU.
template <Way Which>
__global__ void __launch_bounds__(kWarp)
    move_kernel(const __grid_constant__ BySide<SideAppend> sides) {
  const SideAppend& side = blockIdx.z == 0 ? sides.key : sides.value;
  auto* memory = reinterpret_cast<float*>(dynamic_shared());
  if constexpr (Which == Way::in) {
    side.store(Team(), blockIdx.y, blockIdx.x, memory);
  } else {
    side.fetch(Team(), blockIdx.y, blockIdx.x, memory);
  }
}

constexpr int kCopyThreads = 256;
constexpr int kCopiedChannels = sizeof(uint4) / 2;

/// Whether `copy_kernel` can move this side.
bool is_plain_copy(const SideAppend& side) {
  const TensorView& tokens = side.tokens;
  const auto elements = reinterpret_cast<intptr_t>(tokens.data) / 2 | tokens.head_stride |
                        tokens.token_stride | tokens.extent.dim;
  return side.format.dim == 0 && side.exact_slots == nullptr && tokens.dtype == side.packed.dtype &&
         elements % kCopiedChannels == 0;
}

/// Moves unquantized vectors, 16 bytes in each thread.
template <Way Which>
__global__ void __launch_bounds__(kCopyThreads)
    copy_kernel(const __grid_constant__ BySide<SideAppend> sides) {
  const SideAppend& side = blockIdx.z == 0 ? sides.key : sides.value;
  const auto pieces = static_cast<uint32_t>(side.tokens.extent.dim / kCopiedChannels);
  const uint32_t index = blockIdx.x * kCopyThreads + threadIdx.x;
  const uint32_t token = index / pieces;
  if (token >= side.tokens.extent.tokens) return;
  const int64_t slot = side.packed_slots[token];
  if (!side.packed.holds(slot)) return;
  uint4& plain = reinterpret_cast<uint4*>(side.tokens.vector(blockIdx.y, token))[index % pieces];
  uint4& cached = reinterpret_cast<uint4*>(side.packed.row(blockIdx.y, slot))[index % pieces];
  (Which == Way::in ? cached : plain) = Which == Way::in ? plain : cached;
}

template <Way Which>
cudaError_t launch_move(const AppendStep& step, BySide<DeviceCodec> codecs, cudaStream_t stream) {
  const BySide<SideAppend> sides{SideAppend::of(step, Side::key, codecs.key.tables),
                                 SideAppend::of(step, Side::value, codecs.value.tables)};
  if (codecs.key.coding.dim > 0 && codecs.value.coding.dim > 0) {
    const auto in_trellis = Which == Way::in ? launch_trellis_append : launch_trellis_gather;
    return in_trellis(sides, {codecs.key.coding, codecs.value.coding}, stream);
  }
  const Extent extent = step.tokens.key.extent;
  if (is_plain_copy(sides.key) && is_plain_copy(sides.value)) {
    const int64_t pieces = std::max(extent.dim, step.tokens.value.extent.dim) / kCopiedChannels;
    return launch(copy_kernel<Which>,
                  {ceil_div<int64_t>(extent.tokens * pieces, kCopyThreads), extent.heads, 2},
                  kCopyThreads, stream, sides);
  }
  const int floats =
      std::max(Workspace::size(sides.key.format), Workspace::size(sides.value.format));
  return launch(move_kernel<Which>, {extent.tokens, extent.heads, 2, sizeof(float) * floats}, kWarp,
                stream, sides);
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

cudaError_t launch_append(const AppendStep& step, BySide<DeviceCodec> codecs, cudaStream_t stream) {
  return launch_move<Way::in>(step, codecs, stream);
}

cudaError_t launch_gather(const AppendStep& step, BySide<DeviceCodec> codecs, cudaStream_t stream) {
  return launch_move<Way::out>(step, codecs, stream);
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

cudaError_t launch_compare(const TensorView& exact, const TensorView& decoded, TokenRange quantized,
                           HeadSums* partials, HeadSums* sums, cudaStream_t stream) {
  const Extent extent = exact.extent;
  DeviceCodec none{};
  none.format.dim = static_cast<int>(extent.dim);
  const cudaError_t status =
      launch_runs(none, extent, Compare{exact, decoded, quantized, partials}, stream);
  if (status != cudaSuccess) return status;
  return launch_sum_partials(partials, Run::per_head(none.format, extent), extent.heads, sums,
                             stream);
}

}  // namespace kvlens::gpu
