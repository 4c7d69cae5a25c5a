#include <algorithm>
#include <type_traits>

#include "gpu/kernels/lane_share.cuh"
#include "gpu/kernels/rounder.cuh"

namespace kvlens::gpu {
namespace {

constexpr int kThreads = 128;
constexpr int kSweepRounds = 16;

/// A codec's stages on one thread's share of a vector.
template <Code Kind, bool Regular>
class Coder {
 public:
  __device__ Coder(const DeviceCodec& codec, int lanes)
      : format_(codec.format), share_(codec, lanes), rounder_(codec) {
    // Known at compile time, these spare each value the arithmetic of the other rules.
    if constexpr (Kind == Code::lloyd_max) {
      format_.scale = ScaleRule::norm;
      inverse_gain_ = 1 / format_.rotation_gain;
    } else {
      format_.norm_correction = false;
    }
  }

  /// Returns this thread's part of the vector's sum of squares.
  __device__ float read(const TensorView& tensor, int64_t head, int64_t token) {
    share_.load(tensor, head, token, values_);
    return sum_of_squares([&](int i) { return values_[i]; });
  }

  __device__ void write(const TensorView& tensor, int64_t head, int64_t token) const {
    share_.store(values_, tensor, head, token);
  }

  /// Rotates the values and rounds them. Returns the packed scale.
  __device__ uint32_t quantize(float energy) {
    share_.flip_signs(values_);
    share_.hadamard(values_);
    if constexpr (!kFoldsGain) share_.normalize_rotation(values_);
    const Scale scale = exact_scale(format_, stats(energy));
    const Divider divider(divisor_of(format_.scale, scale) * inverse_gain_,
                          multiplies(format_.scale));
#pragma unroll
    for (int i = 0; i < kValuesPerLane; ++i) {
      const Rounded rounded =
          rounder_.round(kHasOffset ? values_[i] - scale.offset : values_[i], divider);
      levels_[i] = share_.holds(i) ? rounded.level : 0;
      codes_[i] = share_.holds(i) ? rounded.code : 0;
    }
    return pack_scale(format_.scale, scale);
  }

  /// This thread's part of the squared error. The rotation is orthogonal and need not be undone.
  __device__ float error(uint32_t packed_scale) const {
    const Scale scale = reading_scale(packed_scale);
    const float step = scale.step * inverse_gain_;
    const float sum = sum_of_squares([&](int i) {
      if constexpr (!kHasOffset) return fmaf(levels_[i], step, -values_[i]);
      return share_.holds(i) ? fmaf(levels_[i], step, scale.offset) - values_[i] : 0;
    });
    return kFoldsGain ? sum * format_.rotation_gain * format_.rotation_gain : sum;
  }

  /// Of FP8 with no scale, after `quantize`.
  __device__ void count_losses(int& clipped, int& flushed) const {
#pragma unroll
    for (int i = 0; i < kValuesPerLane; ++i) {
      if (fabsf(values_[i]) > kClipsE4m3) ++clipped;
      if (levels_[i] == 0 && values_[i] != 0) ++flushed;
    }
  }

  __device__ void pack(uint32_t packed_scale, uint8_t* to) const {
#pragma unroll
    for (int j = 0; j < kChunksPerLane; ++j) {
      store_chunk(format_, share_.chunk(j), &codes_[ptrdiff_t{j} * kCodesPerChunk], to);
    }
    if (share_.is_first()) store_scale(format_, packed_scale, to);
  }

  __device__ void restore(const uint8_t* from) {
#pragma unroll
    for (int j = 0; j < kChunksPerLane; ++j) {
      load_chunk(format_, share_.chunk(j), from, &codes_[ptrdiff_t{j} * kCodesPerChunk]);
    }
#pragma unroll
    for (int i = 0; i < kValuesPerLane; ++i) {
      levels_[i] = share_.holds(i) ? rounder_.level_of(codes_[i]) : 0;
    }
    const Scale scale = reading_scale(load_scale(format_, from));
#pragma unroll
    for (int i = 0; i < kValuesPerLane; ++i)
      values_[i] = fmaf(levels_[i], scale.step, scale.offset);
    share_.hadamard(values_);
    share_.normalize_rotation(values_);
    share_.flip_signs(values_);
  }

 private:
  static constexpr bool kHasOffset = Kind == Code::integer;
  // A norm is taken before the rotation, so the rotation's gain can go into the scale instead of
  // into each value.
  static constexpr bool kFoldsGain = Kind == Code::lloyd_max;

  __device__ VectorStats stats(float energy) const {
    if (format_.scale == ScaleRule::norm) return {share_.reduce(energy, Plus()), 0, 0};
    if (!reads_range(format_.scale)) return {};
    float low = INFINITY;
    float high = -INFINITY;
#pragma unroll
    for (int i = 0; i < kValuesPerLane; ++i) {
      if (!share_.holds(i)) continue;
      low = fminf(low, values_[i]);
      high = fmaxf(high, values_[i]);
    }
    return {0, share_.reduce(low, Smaller()), share_.reduce(high, Larger())};
  }

  __device__ Scale reading_scale(uint32_t packed_scale) const {
    Scale scale = unpack_scale(format_.scale, packed_scale);
    if (format_.norm_correction) {
      const float squares = sum_of_squares([&](int i) { return levels_[i]; });
      scale.step = corrected_step(scale.step, share_.reduce(squares, Plus()));
    }
    return scale;
  }

  VectorFormat format_;
  LaneShare<Regular> share_;
  Rounder<Kind> rounder_;
  float inverse_gain_ = 1;
  Values values_{};
  Values levels_{};
  int32_t codes_[kValuesPerLane]{};
};

/// The token that this thread works on. Threads past the end repeat the last token and discard
/// the result, because shuffles need the whole warp.
struct TokenSlot {
  __device__ TokenSlot(unsigned round, int lanes, int64_t tokens) {
    // 32 bits hold kMaxTokens times the lanes, and cost half the instructions.
    const auto wanted = static_cast<int>((round * kThreads + threadIdx.x) >> (__ffs(lanes) - 1));
    real = wanted < static_cast<int>(tokens);
    token = real ? wanted : static_cast<int>(tokens) - 1;
  }

  int token;
  bool real;
};

int64_t rounds_for(Extent extent) {
  return ceil_div<int64_t>(extent.tokens * lanes_for(extent.dim), kThreads);
}

template <Code Kind, bool Regular>
__global__ void __launch_bounds__(kThreads)
    encode_kernel(const __grid_constant__ DeviceCodec codec, int lanes, TensorView from,
                  TensorView to) {
  Coder<Kind, Regular> coder(codec, lanes);
  const TokenSlot slot(blockIdx.x, lanes, from.extent.tokens);
  const uint32_t scale = coder.quantize(coder.read(from, blockIdx.y, slot.token));
  if (slot.real) coder.pack(scale, to.vector(blockIdx.y, slot.token));
}

template <Code Kind, bool Regular>
__global__ void __launch_bounds__(kThreads)
    decode_kernel(const __grid_constant__ DeviceCodec codec, int lanes, TensorView from,
                  TensorView to) {
  Coder<Kind, Regular> coder(codec, lanes);
  const TokenSlot slot(blockIdx.x, lanes, from.extent.tokens);
  coder.restore(from.vector(blockIdx.y, slot.token));
  if (slot.real) coder.write(to, blockIdx.y, slot.token);
}

struct TensorBatch {
  TensorView shape;
  void* data[kMaxSweepTensors];
};

template <Code Kind, bool Regular>
__global__ void __launch_bounds__(kThreads, 4)
    sweep_kernel(const __grid_constant__ DeviceCodec codec, int lanes,
                 const __grid_constant__ TensorBatch batch, TokenRange quantized,
                 HeadSums* partials) {
  Coder<Kind, Regular> coder(codec, lanes);
  TensorView tensor = batch.shape;
  tensor.data = batch.data[blockIdx.z];
  float error = 0;
  float energy = 0;
  int clipped = 0;
  int flushed = 0;
#pragma unroll 1
  for (unsigned round = 0; round < kSweepRounds; ++round) {
    const TokenSlot slot(blockIdx.x * kSweepRounds + round, lanes, tensor.extent.tokens);
    const float vector_energy = coder.read(tensor, blockIdx.y, slot.token);
    const float vector_error = coder.error(coder.quantize(vector_energy));
    if (slot.real) energy += vector_energy;
    if (!slot.real || !quantized.contains(slot.token)) continue;
    error += vector_error;
    if (Kind == Code::fp8_e4m3 && codec.format.scale == ScaleRule::none)
      coder.count_losses(clipped, flushed);
  }
  HeadSums sums{{reduce_block<kThreads>(double{error}, Plus()),
                 reduce_block<kThreads>(double{energy}, Plus())}};
  if constexpr (Kind == Code::fp8_e4m3) {
    sums.clipped = reduce_block<kThreads>(clipped, Plus());
    sums.flushed = reduce_block<kThreads>(flushed, Plus());
  }
  if (thread_index() == 0) {
    partials[(size_t{blockIdx.z} * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x] = sums;
  }
}

__global__ void sum_partials_kernel(const HeadSums* partials, int64_t per_head, HeadSums* heads) {
  HeadSums sums;
  for (int64_t i = thread_index(); i < per_head; i += kWarp) {
    sums += partials[blockIdx.x * per_head + i];
  }
  const auto total = [](double part) { return reduce_lanes(part, kWarp, Plus()); };
  sums = {{total(sums.error), total(sums.energy)}, total(sums.clipped), total(sums.flushed)};
  if (thread_index() == 0) heads[blockIdx.x] = sums;
}

/// Calls `start` with the code and the regularity as compile-time constants.
template <typename Start>
cudaError_t dispatch(Code code, bool regular, Start start) {
  const auto with = [&](auto kind) {
    return regular ? start(kind, std::true_type()) : start(kind, std::false_type());
  };
  switch (code) {
    case Code::integer: return with(std::integral_constant<Code, Code::integer>());
    case Code::fp8_e4m3: return with(std::integral_constant<Code, Code::fp8_e4m3>());
    case Code::lloyd_max: return with(std::integral_constant<Code, Code::lloyd_max>());
    default: return cudaErrorInvalidValue;
  }
}

}  // namespace

cudaError_t launch_encode(const DeviceCodec& codec, const TensorView& from, const TensorView& to,
                          cudaStream_t stream) {
  return dispatch(codec.format.code, is_regular(from), [&](auto kind, auto regular) {
    return launch(encode_kernel<decltype(kind)::value, decltype(regular)::value>,
                  {rounds_for(from.extent), from.extent.heads}, kThreads, stream, codec,
                  lanes_for(from.extent.dim), from, to);
  });
}

cudaError_t launch_decode(const DeviceCodec& codec, const TensorView& from, const TensorView& to,
                          cudaStream_t stream) {
  return dispatch(codec.format.code, is_regular(to), [&](auto kind, auto regular) {
    return launch(decode_kernel<decltype(kind)::value, decltype(regular)::value>,
                  {rounds_for(to.extent), to.extent.heads}, kThreads, stream, codec,
                  lanes_for(to.extent.dim), from, to);
  });
}

int64_t sweep_partial_count(Extent extent) {
  return extent.heads * ceil_div<int64_t>(rounds_for(extent), kSweepRounds);
}

cudaError_t launch_sweep(const DeviceCodec& codec, std::span<const TensorView> tensors,
                         TokenRange quantized, HeadSums* partials, HeadSums* sums,
                         cudaStream_t stream) {
  if (tensors.empty() || tensors.size() > kMaxSweepTensors) return cudaErrorInvalidValue;
  TensorBatch batch{tensors.front(), {}};
  std::ranges::transform(tensors, batch.data, &TensorView::data);
  const Extent extent = batch.shape.extent;
  const Grid grid{sweep_partial_count(extent) / extent.heads, extent.heads, std::ssize(tensors)};
  const cudaError_t status = dispatch(
      codec.format.code, std::ranges::all_of(tensors, is_regular), [&](auto kind, auto regular) {
        return launch(sweep_kernel<decltype(kind)::value, decltype(regular)::value>, grid, kThreads,
                      stream, codec, lanes_for(extent.dim), batch, quantized, partials);
      });
  if (status != cudaSuccess) return status;
  return launch_sum_partials(partials, grid.x, grid.y * grid.z, sums, stream);
}

cudaError_t launch_sum_partials(const HeadSums* partials, int64_t per_head, int64_t heads,
                                HeadSums* sums, cudaStream_t stream) {
  return launch(sum_partials_kernel, {heads}, kWarp, stream, partials, per_head, sums);
}

cudaError_t check_kernel_image() {
  cudaFuncAttributes attributes{};
  return cudaFuncGetAttributes(&attributes, reinterpret_cast<const void*>(sum_partials_kernel));
}

}  // namespace kvlens::gpu
