#pragma once

// A strip is 32 neighbouring channels of one vector, in one thread's registers. Neighbouring lanes
// hold the rest of the vector. Channels past the head size hold zero.

#include "core/runtime/codec/stages/staged_format.h"
#include "gpu/kernels/block.cuh"

namespace kvlens::gpu {

constexpr int kStrip = 32;
static_assert(kStrip == kGgmlBlock && kStrip == kWarp);

using Strip = float[kStrip];
using StripCodes = int32_t[kStrip];

/// One bit for each value of a strip.
using StripMask = uint32_t;
constexpr StripMask kWholeStrip = ~0U;

__device__ inline StripMask first_values(int count) {
  return count >= kStrip ? kWholeStrip : count <= 0 ? 0 : (1U << count) - 1;
}

template <typename Body>
__device__ __forceinline__ void each_value(Body body) {
  unrolled<kStrip>(body);
}

template <typename Value>
__device__ __forceinline__ void fill_outside(StripMask mask, Value (&values)[kStrip],
                                             Value filler) {
  if (mask == kWholeStrip) return;
  each_value([&](int i) { values[i] = (mask >> i & 1) != 0 ? values[i] : filler; });
}

/// Keeps four results going, so that each step need not wait for the last. Each is over eight
/// neighbours, and they are combined in order.
template <typename Step, typename Combine>
__device__ __forceinline__ float fold(const Strip& x, float start, Step step, Combine combine) {
  float parts[] = {start, start, start, start};
  each_value([&](int i) { parts[i % 4] = step(parts[i % 4], x[i % 4 * 8 + i / 4]); });
  return combine(combine(parts[0], parts[1]), combine(parts[2], parts[3]));
}

__device__ __forceinline__ float sum_of_squares(const Strip& x) {
  return fold(
      x, 0, [](float sum, float value) { return fmaf(value, value, sum); }, Plus());
}

/// Gives lane i the i-th value of every lane.
struct Transposer {
  static constexpr int kBytes = kStrip * (kStrip + 1) * 4;
  uint8_t* memory;

  template <typename Value>
  __device__ __forceinline__ void operator()(Value (&values)[kStrip]) const {
    auto* square = reinterpret_cast<Value(*)[kStrip + 1]>(memory);
    __syncwarp(kFullMask);
    each_value([&](int i) { square[lane_index()][i] = values[i]; });
    __syncwarp(kFullMask);
    each_value([&](int i) { values[i] = square[i][lane_index()]; });
  }
};

/// A codec that runs in strips has one part.
KVLENS_PORTABLE const PartRotation& hadamard_of(const StagedFormat& format) {
  return format.transforms.of<Rotate>().parts[0];
}

/// `Rotate` on a strip: its signs and Hadamard butterflies. It leaves their gain to the caller.
class StripRotation {
 public:
  __device__ StripRotation(const HeadFormat& at, int first_channel)
      : block_(hadamard_of(at.format).block),
        has_signs_(at.format.transforms.of<Rotate>().signs != kNoTable) {
    const TableOffset signs = at.format.transforms.of<Rotate>().signs;
    for (int first = 0; has_signs_ && first < at.format.dim; first += kStrip) {
      const int channel = first + lane_index() % 16 * 2 + lane_index() / 16;
      const bool negates = channel < at.format.dim && at.tables[signs + channel] < 0;
      const uint32_t strip = __ballot_sync(kFullMask, static_cast<int>(negates));
      if (first == first_channel) negated_ = strip;
    }
  }

  __device__ __forceinline__ void flip_signs(Strip& x) const {
    if (!has_signs_) return;
    each_value([&](int i) {
      x[i] = float_from_bits(bits_of(x[i]) ^ (negated_ << (31 - i / 2 - i % 2 * 16) & kSignBit));
    });
  }

  /// Runs from the shortest stride up, as the stages do, so both round alike.
  __device__ __forceinline__ void hadamard(Strip& x) const {
    if (block_ < kStrip) return small_hadamard(x);
    butterflies<1>(x);
    butterflies<2>(x);
    butterflies<4>(x);
    butterflies<8>(x);
    butterflies<16>(x);
    across_lanes(x, 1);
  }

  /// A product spans four lanes. If those held two vectors, a NaN in one would spoil the other.
  __device__ bool suits_tensor_cores(int dim) const { return block_ >= kStrip && dim > 2 * kStrip; }

  /// Signs, widening and butterflies in a quarter of the instructions. Products with ±1 are exact,
  /// and so are the sums unless the values span more than 16 binades.
  template <DType Type>
  __device__ __forceinline__ void rotate_pairs(uint32_t (&pairs)[kStrip / 2], Strip& x) const {
    if (has_signs_)
      unrolled<kStrip / 2>([&](int i) { pairs[i] ^= negated_ << (15 - i) & 0x80008000U; });
    // One product covers strides 1, 4 and 8, and those between up to four lanes.
    const int from = lane_index() % 4;
    const int to = lane_index() / 8;
    const int mixed = block_ >= 4 * kStrip ? 3 : block_ / kStrip - 1;
    const float entry = ((from ^ to) & ~mixed) != 0 ? 0 : __popc(from & to & mixed) == 1 ? -1 : 1;
    const uint32_t plus = pack_half2<Type>(entry, (lane_index() & 4) != 0 ? -entry : entry);
    const auto factor = [&](int row, int column) {
      return (row & column) == 1 || (row & column) == 2 ? plus ^ 0x80008000U : plus;
    };
    unrolled<kStrip / 4>([&](int quad) {
      float sums[4] = {};
      unrolled<2>([&](int half) {
        const uint32_t* a = &pairs[quad / 4 * 8 + half * 4];
        mma_16x8x16<Type>(sums, {a[0], a[1], a[2], a[3]}, factor(2 * half, quad % 4),
                          factor(2 * half + 1, quad % 4));
      });
      unrolled<4>([&](int i) { x[4 * quad + i] = sums[i]; });
    });
    butterflies<2>(x);
    butterflies<16>(x);
    across_lanes(x, 4);
  }

 private:
  template <int Stride>
  __device__ __forceinline__ static void butterflies(Strip& x) {
    each_value([&](int i) {
      if ((i & Stride) != 0) return;
      const float low = x[i];
      x[i] = low + x[i | Stride];
      x[i | Stride] = low - x[i | Stride];
    });
  }

  /// Apart, since each branch between two steps costs a copy of the strip.
  __device__ __forceinline__ void small_hadamard(Strip& x) const {
    if (block_ == 1) return;
    butterflies<1>(x);
    if (block_ > 2) butterflies<2>(x);
    if (block_ > 4) butterflies<4>(x);
    if (block_ > 8) butterflies<8>(x);
  }

  __device__ __forceinline__ void across_lanes(Strip& x, int first_stride) const {
#pragma unroll 1
    for (int stride = first_stride; stride * kStrip < block_; stride *= 2) {
      const float sign = (lane_index() & stride) != 0 ? -1.0F : 1.0F;
      each_value([&](int i) { x[i] = fmaf(x[i], sign, __shfl_xor_sync(kFullMask, x[i], stride)); });
    }
  }

  int block_;
  bool has_signs_;
  uint32_t negated_ = 0;  // even channels in the low half, as a pair of 16-bit values has them
};

}  // namespace kvlens::gpu
