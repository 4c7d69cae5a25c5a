#pragma once

// A linear transform y = T x that is the same for every token need not be inverted token by token:
//
//   scores  q · x = (T⁻ᵀ q) · y                 so it folds into the query, before the stream
//   output  Σ p[i] x[i] = T⁻¹ Σ p[i] y[i]       so it folds into the output, after the merge
//
// To give a transform fused attention, specialize `Fold` for it. A warp holds one vector, and all
// of its lanes call each method. Constructors load what the methods need, so that those loads
// overlap.

#include "gpu/kernels/block.cuh"
#include "gpu/kernels/launch.h"

namespace kvlens::gpu {

/// A lane's share of a vector. Channels past the head size count for nothing.
template <int Dim>
using VectorPart = float[Dim / kWarp];

/// This lane's `i`th.
__device__ inline int own_channel(int i) { return lane_index() + kWarp * i; }

/// Calls `visit(number, i)` for each `own_channel(i)`.
template <int Own, typename Visit>
__device__ __forceinline__ void each_number(float (&x)[Own], Visit visit) {
  unrolled<Own>([&](int i) { visit(x[i], i); });
}

/// This lane's entries of a table with one for each channel.
template <int Dim>
class ChannelTable {
 public:
  /// With no `table`, they are all `fallback`.
  __device__ __forceinline__ ChannelTable(const float* table, int channels, float fallback) {
    unrolled<Dim / kWarp>([&](int i) {
      entries_[i] = table == nullptr ? fallback : table[min(own_channel(i), channels - 1)];
    });
  }
  /// From one that is [heads, dim].
  __device__ __forceinline__ ChannelTable(const HeadFormat& at, TableOffset table, float fallback)
      : ChannelTable(table == kNoTable ? nullptr : at.of_head(table), at.format.dim, fallback) {}

  __device__ float operator[](int i) const { return entries_[i]; }
  __device__ __forceinline__ void scale(VectorPart<Dim>& x) const {
    each_number(x, [&](float& number, int i) { number *= entries_[i]; });
  }

 private:
  float entries_[Dim / kWarp];
};

/// A transform that does not fold. It declares no features, so a codec that has it gets here only
/// if the stream kernel inverts it.
template <typename Transform, int Dim>
struct Fold {
  static Features features() { return {}; }

  __device__ explicit Fold(const HeadFormat& /*at*/) {}
  __device__ void into_query(VectorPart<Dim>& /*q*/) const {}
  __device__ void into_output(VectorPart<Dim>& /*y*/) const {}
};

template <int Dim>
struct Fold<Balance, Dim> {
  static Features features() { return Features::transforms<Balance>(); }

  __device__ __forceinline__ explicit Fold(const HeadFormat& at)
      : scales(at, at.format.transforms.of<Balance>().scale, 1) {}
  __device__ __forceinline__ void into_query(VectorPart<Dim>& q) const { scales.scale(q); }
  __device__ __forceinline__ void into_output(VectorPart<Dim>& y) const { scales.scale(y); }

  ChannelTable<Dim> scales;
};

/// Both ways go through the inverse row by row.
template <int Dim>
struct Fold<Basis, Dim> {
  static Features features() { return Features::transforms<Basis>(); }

  __device__ __forceinline__ explicit Fold(const HeadFormat& at) : dim(at.format.dim) {
    const TableOffset table = at.format.transforms.of<Basis>().matrices;
    if (table != kNoTable)
      inverse = at.tables + table + (2 * (at.format.first_head + at.head) + 1) * dim * dim;
  }
  __device__ __forceinline__ void into_query(VectorPart<Dim>& q) const {
    if (inverse == nullptr) return;
    VectorPart<Dim> folded = {};
#pragma unroll 4
    for (int r = 0; r < dim; ++r) {
      const ChannelTable<Dim> row(inverse + r * dim, dim, 0);
      float sum = 0;
      each_number(q, [&](float number, int i) { sum += number * row[i]; });
      sum = reduce_lanes(sum, kWarp, Plus());
      each_number(folded,
                  [&](float& number, int i) { number = own_channel(i) == r ? sum : number; });
    }
    each_number(q, [&](float& number, int i) { number = folded[i]; });
  }
  __device__ __forceinline__ void into_output(VectorPart<Dim>& y) const {
    if (inverse == nullptr) return;
    VectorPart<Dim> sums = {};
#pragma unroll 4
    for (int r = 0; r < dim; ++r) {
      const ChannelTable<Dim> row(inverse + r * dim, dim, 0);
      float held = 0;
      each_number(y, [&](float number, int i) { held = r / kWarp == i ? number : held; });
      held = __shfl_sync(kFullMask, held, r);
      each_number(sums, [&](float& sum, int i) { sum += held * row[i]; });
    }
    each_number(y, [&](float& number, int i) { number = sums[i]; });
  }

  const float* inverse = nullptr;
  int dim;
};

template <int Dim>
struct Fold<Rotate, Dim> {
  static Features features() {
    return {Features::transforms<Rotate>(), Rotation::hadamard, Rotation::ggml, Rotation::vllm};
  }

  __device__ __forceinline__ explicit Fold(const HeadFormat& at)
      : part(at.format.transforms.of<Rotate>().parts[0]),
        signs(at.format.transforms.of<Rotate>().signs == kNoTable
                  ? nullptr
                  : at.tables + at.format.transforms.of<Rotate>().signs,
              at.format.dim, 1) {}
  __device__ __forceinline__ void into_query(VectorPart<Dim>& q) const {
    signs.scale(q);
    hadamard(q);
  }
  __device__ __forceinline__ void into_output(VectorPart<Dim>& y) const {
    hadamard(y);
    signs.scale(y);
  }

  /// inverse_gain · H x, which is its own transpose.
  __device__ __forceinline__ void hadamard(VectorPart<Dim>& x) const {
    constexpr int kOwn = Dim / kWarp;
#pragma unroll 1
    for (int stride = 1; stride < min(part.block, kWarp); stride *= 2) {
      const float sign = (lane_index() & stride) != 0 ? -1 : 1;
      each_number(x, [&](float& number, int) {
        number = fmaf(number, sign, __shfl_xor_sync(kFullMask, number, stride));
      });
    }
#pragma unroll
    for (int stride = 1; stride < kOwn; stride *= 2) {
      if (stride * kWarp >= part.block) break;
      each_number(x, [&](float& low, int i) {
        if ((i & stride) != 0) return;
        const float high = x[i | stride];
        x[i | stride] = low - high;
        low += high;
      });
    }
    each_number(x, [&](float& number, int) { number *= part.inverse_gain; });
  }

  const PartRotation& part;
  ChannelTable<Dim> signs;
};

/// The query meets the transforms in order, and the output in reverse order.
template <int Dim, typename... Transform>
struct FoldChain : Fold<void, Dim> {
  using Fold<void, Dim>::Fold;
};

template <int Dim, typename First, typename... Later>
struct FoldChain<Dim, First, Later...> {
  static Features features() {
    return {Fold<First, Dim>::features(), FoldChain<Dim, Later...>::features()};
  }

  __device__ __forceinline__ explicit FoldChain(const HeadFormat& at) : first(at), later(at) {}
  __device__ __forceinline__ void into_query(VectorPart<Dim>& q) const {
    first.into_query(q);
    later.into_query(q);
  }
  __device__ __forceinline__ void into_output(VectorPart<Dim>& y) const {
    later.into_output(y);
    first.into_output(y);
  }

  Fold<First, Dim> first;
  FoldChain<Dim, Later...> later;
};

/// What decoding a vector takes besides its codes: x = T⁻¹ (step · level) + mean.
template <int Dim>
struct ChannelDecoder {
  template <typename... Transform>
  using Chain = FoldChain<Dim, Transform...>;
  using Folds = WithAllTransforms<Chain>;

  __device__ __forceinline__ explicit ChannelDecoder(const HeadFormat& at)
      : folds(at),
        mean(at, at.format.transforms.of<Centre>().mean, 0),
        step(at, at.format.step, 1) {}

  Folds folds;
  ChannelTable<Dim> mean;
  ChannelTable<Dim> step;  ///< a static scale
};

/// Those of all transforms that fold.
inline Features folded_features() { return ChannelDecoder<kWarp>::Folds::features(); }

}  // namespace kvlens::gpu
