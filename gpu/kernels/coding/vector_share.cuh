#pragma once

// The transforms of a short trellis, for a block that holds 16 vectors of one head. The linear ones
// are one matrix, which tensor cores apply. `CodingTables` says which thread holds what.

#include "gpu/kernels/block.cuh"
#include "gpu/kernels/launch.h"
#include "gpu/kernels/quick_cos_sin.cuh"

namespace kvlens::gpu {

constexpr int kVectorsPerBlock = 16;

/// One thread's share of a vector. All threads of the block must call each method that computes.
class VectorShare {
 public:
  static size_t shared_bytes(int dim) {
    return 2 * kVectorsPerBlock * pitch_of(dim) * sizeof(uint2);
  }

  __device__ __forceinline__ VectorShare(const DeviceCodec& codec, int64_t tokens)
      : tables_(codec.coding),
        threads_(tables_.dim / kGradedGroup),
        index_(thread_index() & (threads_ - 1)),
        row_(thread_index() / threads_),
        channels_(codec.format.dim),
        head_(codec.format.first_head + static_cast<int>(blockIdx.y)),
        token(min(int64_t{blockIdx.x} * kVectorsPerBlock + row_, tokens - 1)),
        is_real(int64_t{blockIdx.x} * kVectorsPerBlock + row_ < tokens) {
    const auto position = static_cast<int>(codec.format.position_of(token));
    start_ = static_cast<float>(tables_.turns_levels ? position - position % tables_.block : 0);
    offset_ = static_cast<float>(position) - start_;
  }

  __device__ bool is_first() const { return index_ == 0; }
  __device__ bool has_group() const { return index_ * kGradedGroup < channels_; }
  /// With no weight and no gain past the head size.
  __device__ FoldedTrellis::Group group() const {
    if (!has_group()) return {.bits = 1};
    return tables_.groups[head_ * tables_.head_step * (channels_ / kGradedGroup) + index_];
  }
  __device__ float total(float own) const { return reduce_lanes(own, threads_, Plus()); }
  __device__ float squares() const {
    float sum = 0;
    unrolled<kGradedGroup>([&](int i) { sum += x[i] * x[i]; });
    return sum;
  }

  __device__ __forceinline__ void load(const TensorView& tensor) {
    with_type(
        tensor,
        [&](const TensorView& vector) {
          unrolled<kGradedGroup>([&](int i) { x[i] = 0; });
          each_pair([&](int i, const ChannelPair& pair) {
            unrolled<2>([&](int h) { x[i + h] = vector.at(0, 0, pair.channels[h]); });
          });
        },
        token);
  }
  __device__ __forceinline__ void store(const TensorView& tensor, int64_t slot) const {
    with_type(
        tensor,
        [&](const TensorView& vector) {
          each_pair([&](int i, const ChannelPair& pair) {
            unrolled<2>([&](int h) { vector.set(0, 0, pair.channels[h], x[i + h]); });
          });
        },
        slot);
  }

  /// Returns the transforms' flag.
  __device__ __forceinline__ bool transform() {
    float centred[kGradedGroup] = {};
    float centred_squares = 0;
    each_pair([&](int i, const ChannelPair& pair) {
      const QueryPair own = turned({x[i], x[i + 1]}, -start_, pair);
      const QueryPair mean = turned({pair.mean[0], pair.mean[1]}, offset_, pair);
      x[i] = own.x, x[i + 1] = own.y;
      centred[i] = own.x - mean.x, centred[i + 1] = own.y - mean.y;
      unrolled<2>([&](int h) { centred_squares += centred[i + h] * centred[i + h]; });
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
    each_pair([&](int i, const ChannelPair& pair) {
      const QueryPair mean =
          flag ? QueryPair{0, 0} : turned({pair.mean[0], pair.mean[1]}, offset_, pair);
      const QueryPair own = turned({x[i] + mean.x, x[i + 1] + mean.y}, start_, pair);
      x[i] = own.x, x[i + 1] = own.y;
    });
  }

  /// For a small grid, which would otherwise wait for each part of the matrix in turn.
  __device__ void prefetch_matrix() const {
    for (int i = 8 * thread_index(); i < matrix_size(); i += 8 * tables_.dim)
      prefetch_to_l2(tables_.matrices + matrix_index(0) * matrix_size() + i);
  }

  float x[kGradedGroup];

 private:
  static constexpr int kColumnTiles = kWarp / 8;  // for each warp

  /// In pairs. Two rows then fill all banks.
  KVLENS_PORTABLE static int pitch_of(int dim) { return dim / 2 + 8; }
  __device__ int matrix_size() const { return tables_.dim * tables_.dim / 4; }
  __device__ int matrix_index(int which) const { return 2 * head_ * tables_.matrix_step + which; }

  /// Calls `use` with one vector, whose type the compiler knows.
  template <typename Use>
  __device__ __forceinline__ static void with_type(const TensorView& tensor, Use use,
                                                   int64_t slot) {
    uint8_t* data = tensor.vector(blockIdx.y, slot);
    if (tensor.dtype == DType::float32) return use(TensorView{data, DType::float32});
    with_half_type(tensor.dtype, [&](auto type) { use(TensorView{data, decltype(type)::value}); });
  }

  template <typename Visit>
  __device__ __forceinline__ void each_pair(Visit visit) const {
    const ChannelPair* pairs = tables_.pairs + head_ * tables_.head_step * (channels_ / 2);
    unrolled<kGradedGroup / 2>([&](int i) {
      const int own = index_ + i * threads_;
      if (2 * own < channels_) visit(2 * i, ChannelPair(pairs[own]));
    });
  }

  __device__ __forceinline__ QueryPair turned(QueryPair own, float position,
                                              const ChannelPair& pair) const {
    return tables_.has_rope ? own.turned_back(quick_cos_sin(__fmul_rn(-position, pair.frequency)))
                            : own;
  }

  /// If `Precise`, both operands are sums of two float16, which comes near to float32.
  template <bool Precise>
  __device__ __forceinline__ void multiply(int which, float squares) {
    const int pitch = pitch_of(tables_.dim);
    auto* operands = reinterpret_cast<uint2*>(dynamic_shared());
    auto* products = reinterpret_cast<float2*>(operands + kVectorsPerBlock * pitch);
    const int first = row_ * pitch + index_;
    const float length = quick_sqrt(squares) + 0x1p-60F;
    const float factor = 1024 / length;
    unrolled<kGradedGroup / 2>([&](int i) {
      const float two[] = {x[2 * i] * factor, x[2 * i + 1] * factor};
      const uint32_t high = pack_half2<DType::float16>(two[0], two[1]);
      const auto rest = [&](int h) { return two[h] - unpack_half2<DType::float16>(high, h); };
      operands[first + i * threads_] = {high,
                                        Precise ? pack_half2<DType::float16>(rest(0), rest(1)) : 0};
    });
    __syncthreads();

    const int steps = tables_.dim / 16;
    const int first_tile = thread_index() / kWarp * kColumnTiles;
    const int upper_row = lane_index() / 4 * pitch;
    const uint4* matrix = tables_.matrices + matrix_index(which) * matrix_size() +
                          first_tile * steps * kWarp + lane_index();
    const auto* rows = reinterpret_cast<const uint4*>(operands + upper_row) + lane_index() % 4;
    float sums[kColumnTiles][4] = {};
#pragma unroll 1
    for (int done = 0; done < steps; done += 4) {
      unrolled<4>([&](int step) {
        const uint4 upper = rows[4 * (done + step)];
        const uint4 lower = rows[4 * (done + step) + 4 * pitch];
        const uint32_t high[] = {upper.x, lower.x, upper.z, lower.z};
        unrolled<kColumnTiles>([&](int n) {
          const uint4 b = __ldg(matrix + (n * steps + done) * kWarp + step * kWarp);
          if constexpr (Precise) {
            mma_16x8x16<DType::float16>(sums[n], {upper.y, lower.y, upper.w, lower.w}, b.x, b.y);
            mma_16x8x16<DType::float16>(sums[n], high, b.z, b.w);
          }
          mma_16x8x16<DType::float16>(sums[n], high, b.x, b.y);
        });
      });
    }
    unrolled<kColumnTiles>([&](int n) {
      float2* own = products + upper_row + 4 * (first_tile + n) + lane_index() % 4;
      own[0] = {sums[n][0], sums[n][1]};
      own[8 * pitch] = {sums[n][2], sums[n][3]};
    });
    __syncthreads();

    const float scale = tables_.scales[matrix_index(which)] * length / 1024;
    unrolled<kGradedGroup / 2>([&](int i) {
      const float2 two = products[first + i * threads_];
      x[2 * i] = two.x * scale, x[2 * i + 1] = two.y * scale;
    });
  }

  const CodingTables& tables_;
  int threads_;  // of a vector
  int index_;
  int row_;
  int channels_;
  int head_;
  float start_, offset_;  // of the position, in the block whose keys are turned alike

 public:
  int64_t token;  ///< past the end, the last one again
  bool is_real;
};

}  // namespace kvlens::gpu
