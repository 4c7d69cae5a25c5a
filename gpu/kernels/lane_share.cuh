#pragma once

#include "gpu/kernels/block.cuh"
#include "gpu/kernels/launch.h"

namespace kvlens::gpu {

constexpr int kChunksPerLane = 4;
constexpr int kValuesPerLane = kChunksPerLane * kCodesPerChunk;

using Values = float[kValuesPerLane];

/// How many neighbouring threads share one vector.
inline int lanes_for(int64_t dim) {
  int lanes = 1;
  while (int64_t{lanes} * kValuesPerLane < dim) lanes *= 2;
  return lanes;
}

/// Whether vectors fill their lanes and can move 16 bytes at a time.
inline bool is_regular(const TensorView& tensor) {
  const auto aligned = [&](int64_t stride) { return stride * size_of(tensor.dtype) % 16 == 0; };
  return tensor.extent.dim == int64_t{lanes_for(tensor.extent.dim)} * kValuesPerLane &&
         reinterpret_cast<uintptr_t>(tensor.data) % 16 == 0 && aligned(tensor.head_stride) &&
         aligned(tensor.token_stride);
}

/// One thread's part of a vector: four chunks of eight channels, held in registers. The lanes take
/// chunks in turn, so that they read adjacent memory. Unless `Regular`, channels past the head
/// size are masked, and hold zero.
template <bool Regular>
class LaneShare {
 public:
  __device__ LaneShare(const DeviceCodec& codec, int lanes)
      : codec_(codec), lanes_(lanes), lane_(thread_index() & (lanes - 1)) {
    if (!codec.has_signs) return;
    for (int j = 0; j < kChunksPerLane; ++j) {
      negated_ |= uint32_t{codec.negated[chunk(j)]} << (j * kCodesPerChunk);
    }
  }

  __device__ bool is_first() const { return lane_ == 0; }
  __device__ int chunk(int j) const { return j * lanes_ + lane_; }
  __device__ int channel(int i) const {
    return chunk(i / kCodesPerChunk) * kCodesPerChunk + i % kCodesPerChunk;
  }
  __device__ bool holds(int i) const { return Regular || channel(i) < codec_.format.dim; }

  template <typename Combine>
  __device__ float reduce(float value, Combine combine) const {
    return reduce_lanes(value, lanes_, combine);
  }

  __device__ void load(const TensorView& tensor, int64_t head, int64_t token, Values& x) const {
    const uint8_t* vector = tensor.vector(head, token);
    if constexpr (!Regular) {
#pragma unroll
      for (int i = 0; i < kValuesPerLane; ++i) {
        x[i] = holds(i) ? tensor.at(head, token, channel(i)) : 0;
      }
    } else if (tensor.dtype == DType::float32) {
      load_words<2>(vector, [&](int i, uint32_t word) { x[i] = float_from_bits(word); });
    } else if (tensor.dtype == DType::bfloat16) {
      load_words<1>(vector, [&](int i, uint32_t word) {
        x[i] = float_from_bits(word << 16);
        x[i + 1] = float_from_bits(word & 0xFFFF0000U);
      });
    } else {
      load_words<1>(vector, [&](int i, uint32_t word) {
        x[i] = from_float16(static_cast<uint16_t>(word));
        x[i + 1] = from_float16(static_cast<uint16_t>(word >> 16));
      });
    }
  }

  __device__ void store(const Values& x, const TensorView& tensor, int64_t head,
                        int64_t token) const {
    uint8_t* vector = tensor.vector(head, token);
    if constexpr (!Regular) {
#pragma unroll
      for (int i = 0; i < kValuesPerLane; ++i) {
        if (holds(i)) tensor.set(head, token, channel(i), x[i]);
      }
    } else if (tensor.dtype == DType::float32) {
      store_words<2>(vector, [&](int i) { return bits_of(x[i]); });
    } else if (tensor.dtype == DType::bfloat16) {
      store_words<1>(
          vector, [&](int i) { return to_bfloat16(x[i]) | uint32_t{to_bfloat16(x[i + 1])} << 16; });
    } else {
      store_words<1>(
          vector, [&](int i) { return to_float16(x[i]) | uint32_t{to_float16(x[i + 1])} << 16; });
    }
  }

  __device__ void flip_signs(Values& x) const {
    if (!codec_.has_signs) return;
#pragma unroll
    for (int i = 0; i < kValuesPerLane; ++i) {
      x[i] = float_from_bits(bits_of(x[i]) ^ ((negated_ << (31 - i)) & kSignBit));
    }
  }

  /// Leaves out `rotation_gain`. Butterflies run from the shortest stride up, as on the CPU, so
  /// both round alike.
  __device__ void hadamard(Values& x) const {
    const int block = codec_.format.rotation_block;
    if (block == 1) return;
    const auto spans = [&](int stride) { return Regular || stride < block; };
    butterflies<1>(x);
    if (spans(2)) butterflies<2>(x);
    if (spans(4)) butterflies<4>(x);
    for (int stride = 1; stride < lanes_ && spans(stride * kCodesPerChunk); stride *= 2) {
      const float sign = (lane_ & stride) != 0 ? -1.0F : 1.0F;
#pragma unroll
      for (float& value : x) value = fmaf(value, sign, __shfl_xor_sync(kWholeWarp, value, stride));
    }
    if (spans(lanes_ * 8)) butterflies<8>(x);
    if (spans(lanes_ * 16)) butterflies<16>(x);
  }

  __device__ void normalize_rotation(Values& x) const {
    if (codec_.format.rotation_block == 1) return;
#pragma unroll
    for (float& value : x) value *= codec_.format.rotation_gain;
  }

 private:
  template <int Stride>
  __device__ static void butterflies(Values& x) {
#pragma unroll
    for (int i = 0; i < kValuesPerLane; ++i) {
      if ((i & Stride) != 0) continue;
      const float low = x[i];
      x[i] = low + x[i + Stride];
      x[i + Stride] = low - x[i + Stride];
    }
  }

  /// A chunk takes `Quads` 16-byte words. `take(i, word)` gets the 32 bits that start at value i.
  template <int Quads, typename Take>
  __device__ void load_words(const uint8_t* vector, Take take) const {
    constexpr int kStep = 2 / Quads;
#pragma unroll
    for (int q = 0; q < kChunksPerLane * Quads; ++q) {
      const uint4 quad =
          __ldg(reinterpret_cast<const uint4*>(vector) + (chunk(q / Quads) * Quads + q % Quads));
      take((4 * q) * kStep, quad.x);
      take((4 * q + 1) * kStep, quad.y);
      take((4 * q + 2) * kStep, quad.z);
      take((4 * q + 3) * kStep, quad.w);
    }
  }

  template <int Quads, typename Give>
  __device__ void store_words(uint8_t* vector, Give give) const {
    constexpr int kStep = 2 / Quads;
#pragma unroll
    for (int q = 0; q < kChunksPerLane * Quads; ++q) {
      reinterpret_cast<uint4*>(vector)[chunk(q / Quads) * Quads + q % Quads] = {
          give((4 * q) * kStep), give((4 * q + 1) * kStep), give((4 * q + 2) * kStep),
          give((4 * q + 3) * kStep)};
    }
  }

  const DeviceCodec& codec_;
  int lanes_;
  int lane_;
  uint32_t negated_ = 0;
};

/// Four running sums, so that each addition need not wait for the last.
template <typename Term>
__device__ float sum_of_squares(Term term) {
  float sums[4] = {};
#pragma unroll
  for (int i = 0; i < kValuesPerLane; ++i) {
    const float value = term(i);
    sums[i % 4] = fmaf(value, value, sums[i % 4]);
  }
  return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

}  // namespace kvlens::gpu
