#pragma once

// The transforms of a short trellis, for a block that holds 16 vectors of one head. The linear ones
// are one matrix, which tensor cores apply. `CodingTables` says which thread holds what.

#include "gpu/kernels/block.cuh"
#include "gpu/kernels/launch.h"
#include "gpu/kernels/quick_cos_sin.cuh"

namespace kvlens::gpu {

constexpr int kVectorsPerBlock = 16;

/// One thread's share of a vector. All threads of the block must call each method that computes.
template <int Dim>
class VectorShare {
  static constexpr int kThreads = Dim / kGradedGroup;  // of a vector
  // In words. They keep the rows in different banks.
  static constexpr int kOperandPitch = Dim + 16;
  static constexpr int kProductPitch = Dim + 4;

 public:
  static constexpr int kSharedBytes = 4 * kVectorsPerBlock * (kOperandPitch + kProductPitch);

  __device__ __forceinline__ VectorShare(const StagedFormat& format, const CodingTables& tables,
                                         int64_t tokens)
      : token(min(own_token(), static_cast<int>(tokens) - 1)),
        is_real(own_token() < tokens),
        tables_(tables),
        channels_(format.dim),
        head_(format.first_head + static_cast<int>(blockIdx.y)) {
    const ChannelPair* pairs = tables_.pairs + (head_ * tables_.head_step * (Dim / 2) + index());
    unrolled<kPairs>([&](int i) { pairs_[i] = pairs[i * kThreads]; });
    if (!tables_.has_rope) return;
    const auto position = static_cast<uint32_t>(format.position_of(token));
    start_ = static_cast<float>(tables_.turns_levels ? position - position % tables_.block : 0);
    offset_ = static_cast<float>(position) - start_;
  }

  __device__ static int index() { return static_cast<int>(threadIdx.x % kThreads); }
  __device__ bool has_group() const { return index() * kGradedGroup < channels_; }
  /// With no weight and no gain past the head size.
  __device__ FoldedTrellis::Group group() const {
    if (!has_group()) return {.bits = 1};
    return tables_.groups[head_ * tables_.head_step * (channels_ / kGradedGroup) + index()];
  }
  __device__ static float total(float own) { return reduce_lanes(own, kThreads, Plus()); }
  __device__ float squares() const {
    float sum = 0;
    unrolled<kGradedGroup>([&](int i) { sum += x[i] * x[i]; });
    return sum;
  }

  /// This one, as `load` and `store` take it.
  __device__ TensorView vector_in(const TensorView& tensor) const {
    return {tensor.vector(blockIdx.y, token), tensor.dtype};
  }
  __device__ __forceinline__ void load(const TensorView& from) {
    // Which channels are this thread's may not have arrived yet.
    prefetch_to_l1(from.vector(0, 0) +
                   min(index() * kGradedGroup, channels_ - 1) * size_of(from.dtype));
    each_channel(from,
                 [&](const TensorView& vector, int i, uint32_t c) { x[i] = vector.at(0, 0, c); });
    if (channels_ < Dim) unrolled<kGradedGroup>([&](int i) { x[i] = holds(i) ? x[i] : 0; });
  }
  __device__ __forceinline__ void store(const TensorView& to) const {
    each_channel(to, [&](const TensorView& vector, int i, uint32_t c) {
      if (holds(i)) store_number(vector.data, vector.dtype, c, x[i]);
    });
  }

  /// Returns the transforms' flag.
  __device__ __forceinline__ bool transform() {
    float centred[kGradedGroup];
    put_mean(centred);
    turn(x, -start_);
    float centred_squares = 0;
    unrolled<kGradedGroup>([&](int i) {
      centred[i] = x[i] - centred[i];
      centred_squares += centred[i] * centred[i];
    });
    const float plain_squares = total(squares());
    centred_squares = total(centred_squares);
    const bool flag = plain_squares < centred_squares;
    unrolled<kGradedGroup>([&](int i) { x[i] = flag ? x[i] : centred[i]; });
    multiply<true>(0, flag ? plain_squares : centred_squares);
    return flag;
  }

  /// The linear transforms alone. `squares` is near the vector's squared length.
  template <bool Precise>
  __device__ __forceinline__ void invert(float squares) {
    multiply<Precise>(1, squares);
  }

  /// After `invert`.
  __device__ __forceinline__ void restore_mean_and_rope(bool flag) {
    float mean[kGradedGroup];
    put_mean(mean);
    unrolled<kGradedGroup>([&](int i) { x[i] += flag ? 0 : mean[i]; });
    turn(x, start_);
  }

  /// For a small grid, which would otherwise wait for each part of the matrix in turn.
  __device__ void prefetch_matrix() const {
    const uint4* matrix = tables_.matrices + matrix_index(0) * 2 * kFragments + 8 * thread_index();
    unrolled<Dim / 32>([&](int i) { prefetch_to_l2(matrix + 8 * Dim * i); });
  }

  float x[kGradedGroup];
  int token;  ///< past the end, the last one again
  bool is_real;

 private:
  static constexpr int kPairs = kGradedGroup / 2;
  static constexpr int kSteps = Dim / 16;
  static constexpr int kFragments = Dim * Dim / 8;  // in a float16 matrix

  __device__ static int row() { return static_cast<int>(threadIdx.x / kThreads); }
  __device__ static int own_token() {
    return static_cast<int>(blockIdx.x) * kVectorsPerBlock + row();
  }
  __device__ int matrix_index(int which) const { return 2 * head_ * tables_.matrix_step + which; }

  __device__ bool holds(int i) const { return 2 * (index() + i / 2 * kThreads) < channels_; }

  /// Calls `visit(vector, i, channel)` for each `x[i]`, with channel 0 past the head size. The
  /// compiler then knows the vector's type.
  template <typename Visit>
  __device__ __forceinline__ void each_channel(const TensorView& vector, Visit visit) const {
    with_float_type(vector.dtype, [&, data = vector.data](DType type) {
      unrolled<kGradedGroup>([&](int i) {
        visit(TensorView{data, type}, i, pairs_[i / 2].channels >> i % 2 * 16 & 0xFFFF);
      });
    });
  }

  __device__ __forceinline__ void turn(float (&vector)[kGradedGroup], float position) const {
    if (!tables_.has_rope) return;
    unrolled<kPairs>([&](int i) {
      const QueryPair turned = QueryPair{vector[2 * i], vector[2 * i + 1]}.turned_back(
          quick_cos_sin(__fmul_rn(-position, pairs_[i].frequency)));
      vector[2 * i] = turned.x;
      vector[2 * i + 1] = turned.y;
    });
  }
  __device__ __forceinline__ void put_mean(float (&mean)[kGradedGroup]) const {
    unrolled<kGradedGroup>([&](int i) { mean[i] = pairs_[i / 2].mean[i % 2]; });
    turn(mean, offset_);
  }

  /// If `Precise`, both operands are sums of two float16, which comes near to float32. A warp gives
  /// 32 channels of all the vectors.
  template <bool Precise>
  __device__ __forceinline__ void multiply(int which, float squares) {
    auto* operands = reinterpret_cast<uint4*>(dynamic_shared());
    auto* products = reinterpret_cast<float*>(dynamic_shared()) + kVectorsPerBlock * kOperandPitch;
    const float matrix_scale = tables_.scales[matrix_index(which)];
    const float factor = 1024 * quick_rsqrt(squares + 0x1p-120F);
    unrolled<4>([&](int quad) {
      uint32_t words[4] = {};
      unrolled<2>([&](int i) {
        const float two[] = {x[4 * quad + 2 * i] * factor, x[4 * quad + 2 * i + 1] * factor};
        words[i] = pack_half2<DType::float16>(two[0], two[1]);
        const auto rest = [&](int h) { return two[h] - unpack_half2<DType::float16>(words[i], h); };
        if (Precise) words[2 + i] = pack_half2<DType::float16>(rest(0), rest(1));
      });
      operands[row() * kOperandPitch / 4 + index() + quad * kThreads] = {words[0], words[1],
                                                                         words[2], words[3]};
    });
    __syncthreads();

    const int first_tile = static_cast<int>(threadIdx.x / kWarp) * 2;
    const int g = lane_index() / 4;
    const int t = lane_index() % 4;
    const uint4* matrix = tables_.matrices + (matrix_index(which) * 2 * kFragments +
                                              first_tile * kSteps * kWarp + lane_index());
    const uint4* vectors = operands + g * kOperandPitch / 4 + t;
    float sums[2][2][4] = {};
    const auto add = [&](const uint4* fragment, int step, int m, bool meets_rest) {
      const uint4 a = __ldg(fragment + (m * kSteps + step) * kWarp);
      unrolled<2>([&](int n) {
        const uint4 b = vectors[n * 2 * kOperandPitch + 4 * step];
        if (meets_rest) mma_16x8x16<DType::float16>(sums[m][n], {a.x, a.y, a.z, a.w}, b.z, b.w);
        mma_16x8x16<DType::float16>(sums[m][n], {a.x, a.y, a.z, a.w}, b.x, b.y);
      });
    };
    unrolled<2 * kSteps>([&](int i) {
      if (Precise) add(matrix + kFragments, i / 2, i % 2, false);
      add(matrix, i / 2, i % 2, Precise);
    });
    float* own = products + 2 * t * kProductPitch + 16 * first_tile + g;
    unrolled<16>([&](int i) {
      own[(i / 4 % 2 * 8 + i % 2) * kProductPitch + i / 8 * 16 + i / 2 % 2 * 8] =
          sums[i / 8][i / 4 % 2][i % 4];
    });
    __syncthreads();

    const float scale = __fdividef(matrix_scale, factor);
    unrolled<4>([&](int quad) {
      uint32_t words[4];
      load_words<4>(products + row() * kProductPitch + 4 * (index() + quad * kThreads), words);
      unrolled<4>([&](int i) { x[4 * quad + i] = float_from_bits(words[i]) * scale; });
    });
  }

  const CodingTables& tables_;
  int channels_;
  int head_;
  ChannelPair pairs_[kPairs];
  // The position is start + offset, and keys are turned back by the start.
  float start_ = 0;
  float offset_ = 0;
};

}  // namespace kvlens::gpu
