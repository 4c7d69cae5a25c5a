#pragma once

// A linear transform y = T x that is the same for every token need not be inverted token by token:
//
//   scores  q · x = (T⁻ᵀ q) · y                 so it folds into the query, before the stream
//   output  Σ p[i] x[i] = T⁻¹ Σ p[i] y[i]       so it folds into the output, after the merge
//
// To give a transform fused attention, specialize `Fold` for it. A block holds one vector, with a
// thread for each channel, and all of its threads call each method. Constructors load what the
// methods need, so that those loads overlap.

#include "gpu/kernels/block.cuh"
#include "gpu/kernels/launch.h"

namespace kvlens::gpu {

/// The `x` of the thread that holds `channel`.
__device__ inline float shuffle_block(float x, int channel, float* shared) {
  __syncthreads();
  shared[thread_index()] = x;
  __syncthreads();
  return shared[channel];
}

/// A transform that does not fold. It declares no features, so a codec that has it gets here only
/// if the stream kernel inverts it.
template <typename Transform>
struct Fold {
  static Features features() { return {}; }

  __device__ Fold(const HeadFormat& /*at*/, int /*channel*/) {}
  __device__ float into_query(float q, float* /*shared*/) const { return q; }
  __device__ float into_output(float y, float* /*shared*/) const { return y; }
};

template <>
struct Fold<Balance> {
  static Features features() { return Features::transforms<Balance>(); }

  __device__ Fold(const HeadFormat& at, int channel) {
    const TableOffset table = at.format.transforms.of<Balance>().scale;
    if (table != kNoTable) scale = at.of_head(table)[channel];
  }
  __device__ float into_query(float q, float* /*shared*/) const { return q * scale; }
  __device__ float into_output(float y, float* /*shared*/) const { return y * scale; }

  float scale = 1;
};

template <>
struct Fold<Basis> {
  static Features features() { return Features::transforms<Basis>(); }

  __device__ Fold(const HeadFormat& at, int channel) : dim(at.format.dim), channel(channel) {
    const TableOffset table = at.format.transforms.of<Basis>().matrices;
    if (table != kNoTable)
      inverse = at.tables + table + (2 * (at.format.first_head + at.head) + 1) * dim * dim;
  }
  __device__ float into_query(float q, float* shared) const { return times(q, dim, 1, shared); }
  __device__ float into_output(float y, float* shared) const { return times(y, 1, dim, shared); }

  __device__ float times(float x, int own_stride, int stride, float* shared) const {
    if (inverse == nullptr) return x;
    shuffle_block(x, 0, shared);
    float sum = 0;
    for (int i = 0; i < dim; ++i) sum += shared[i] * inverse[channel * own_stride + i * stride];
    return sum;
  }

  const float* inverse = nullptr;
  int dim;
  int channel;
};

template <>
struct Fold<Rotate> {
  static Features features() {
    return {Features::transforms<Rotate>(), Rotation::hadamard, Rotation::ggml, Rotation::vllm};
  }

  __device__ Fold(const HeadFormat& at, int channel)
      : part(at.format.transforms.of<Rotate>().parts[0]), channel(channel) {
    const TableOffset signs = at.format.transforms.of<Rotate>().signs;
    if (signs != kNoTable) sign = at.tables[signs + channel];
  }
  __device__ float into_query(float q, float* shared) const { return hadamard(q * sign, shared); }
  __device__ float into_output(float y, float* shared) const { return hadamard(y, shared) * sign; }

  /// inverse_gain · H x, which is its own transpose.
  __device__ float hadamard(float x, float* shared) const {
    for (int stride = 1; stride < part.block; stride *= 2) {
      float other = __shfl_xor_sync(kFullMask, x, stride % kWarp);
      if (stride >= kWarp) other = shuffle_block(x, channel ^ stride, shared);
      x = (channel & stride) != 0 ? other - x : other + x;
    }
    return x * part.inverse_gain;
  }

  const PartRotation& part;
  int channel;
  float sign = 1;
};

/// The query meets the transforms in order, and the output in reverse order.
template <typename First, typename... Later>
struct FoldChain {
  static Features features() { return {Fold<First>::features(), FoldChain<Later...>::features()}; }

  __device__ FoldChain(const HeadFormat& at, int channel)
      : first(at, channel), later(at, channel) {}
  __device__ float into_query(float q, float* shared) const {
    return later.into_query(first.into_query(q, shared), shared);
  }
  __device__ float into_output(float y, float* shared) const {
    return first.into_output(later.into_output(y, shared), shared);
  }

  Fold<First> first;
  FoldChain<Later...> later;
};

template <typename Last>
struct FoldChain<Last> : Fold<Last> {
  using Fold<Last>::Fold;
};

using Folds = WithAllTransforms<FoldChain>;

/// What decoding one channel takes besides its code: x = T⁻¹ (step · level) + mean. A thread past
/// the head size must give the last channel.
struct ChannelDecoder {
  __device__ ChannelDecoder(const LoadedCodec& codec, int kv_head, int channel)
      : folds({codec.format, codec.tables, kv_head}, channel) {
    const HeadFormat at{codec.format, codec.tables, kv_head};
    const TableOffset means = at.format.transforms.of<Centre>().mean;
    if (means != kNoTable) mean = at.of_head(means)[channel];
    if (at.format.step != kNoTable) step = at.of_head(at.format.step)[channel];
  }

  Folds folds;
  float mean = 0;
  float step = 1;  ///< a static scale
};

}  // namespace kvlens::gpu
