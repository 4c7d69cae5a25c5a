#pragma once

// One warp's softmax and weighted sum of values, tile by tile, from the scores of scorers.cuh.
// Channels are the rows of the tensor cores' products, and the columns are the same as there.

#include "gpu/kernels/attend/scorers.cuh"

namespace kvlens::gpu {

template <typename Layout, int Dim, int Tiles>
class RunningAttention {
 public:
  using Reader = PageReader<Layout, Dim, 8>;

  __device__ explicit RunningAttention(const SideJob& side) : side_(side) {}

  /// Tokens that a column does not read must have a score of −∞.
  __device__ __forceinline__ void add(const Reader& reader, const uint8_t* tile,
                                      const float (&scores)[Tiles][4]) {
    const TokenScale scales[] = {reader.scale(tile, 0), reader.scale(tile, 1)};
    uint32_t weights[Tiles][2];
    unrolled<Tiles>([&](int n) { update_softmax(n, scores[n], scales, weights[n]); });
    if constexpr (is_trellis(Layout::Levels::kCode)) {
      const int own_half = quad_index() / 4;  // of the column whose weights this lane holds
      reader.read_values(tile, [&](int half, int i, const uint32_t(&values)[4]) {
        uint32_t own[Tiles][2];
        unrolled<2 * Tiles>([&](int j) {
          own[j / 2][j % 2] = kHalves == 1 || half == own_half ? weights[j / 2][j % 2] : 0;
        });
        accumulate(i, values, own);
      });
    } else {
      accumulate_pairs(reader, tile, weights);
    }
  }

  __device__ __forceinline__ void save(const Columns& columns, int worker) {
    const AttendJob& job = columns.job;
    unrolled<2 * kSpan>(
        [&](int i) { outputs_[0][i / 4][i % 4] = over_halves(outputs_[0][i / 4][i % 4], Plus()); });
    unrolled<2 * Tiles>([&](int i) {
      const int n = i / 2;
      const int h = i % 2;
      const Softmax& own = softmax_[n][h];
      const Softmax softmax{own.row_max, over_tokens(own.sum_exp, Plus()),
                            over_tokens(own.sum_offset, Plus())};
      if (Columns::scored(n, h) >= columns.count) return;
      const int64_t index = job.partial_index(
          columns.kv_head, columns.first + Columns::scored(n, h), worker, columns.first_row);
      if (quad_index() == 0) job.partial_softmax[index] = softmax;
      auto* to =
          reinterpret_cast<float4*>(job.partial_outputs + index * Dim + quad_index() * kSpan);
      unrolled<kSpan / 4>([&](int j) {
        const auto& sums = outputs_[n];
        to[j] = {sums[2 * j][h], sums[2 * j][2 + h], sums[2 * j + 1][h], sums[2 * j + 1][2 + h]};
      });
    });
  }

 private:
  static constexpr int kHalves = Layout::kHalves;
  static constexpr int kSpan = Dim / 8;
  static constexpr int kPiece = kSpan < kGgmlBlock ? kSpan : kGgmlBlock;
  /// The largest weight starts at 2^6 and may grow to 2^14, which uses float16's range well and
  /// leaves few tiles that must rescale the sums.
  static constexpr float kFreshWeightBits = 6;
  static constexpr float kMaxWeight = 0x1p14F;

  __device__ __forceinline__ DType type() const { return operand_type<Layout>(side_); }

  template <typename Combine>
  __device__ __forceinline__ static float over_halves(float value, Combine combine) {
    return kHalves == 1 ? value : combine(value, __shfl_xor_sync(kFullMask, value, 2));
  }
  template <typename Combine>
  __device__ __forceinline__ static float over_tokens(float value, Combine combine) {
    unrolled<3>([&](int i) { value = combine(value, __shfl_xor_sync(kFullMask, value, 4 << i)); });
    return over_halves(value, combine);
  }

  /// weights = p · step, where p = 2^(score − row_max), laid out for `accumulate`.
  __device__ __forceinline__ void update_softmax(int n, const float (&scores)[4],
                                                 const TokenScale (&scales)[2],
                                                 uint32_t (&weights)[2]) {
    Softmax(&softmax)[2] = softmax_[n];
    // Never zero, so that a weight shows when its p overflows.
    const float steps[] = {scales[0].step + 0x1p-40F, scales[1].step + 0x1p-40F};
    float p[4];
    float weighted[4];
    const auto weigh = [&] {
      unrolled<4>([&](int i) {
        p[i] = quick_exp2(scores[i] - softmax[i % 2].row_max);
        weighted[i] = p[i] * steps[i / 2];
      });
    };
    weigh();
    const float largest = fmaxf(fmaxf(weighted[0], weighted[1]), fmaxf(weighted[2], weighted[3]));
    if (__any_sync(kFullMask, static_cast<int>(largest > kMaxWeight)) != 0) {
      unrolled<2>([&](int h) {
        const float bits = fmaxf(scores[h] + __log2f(steps[0]), scores[2 + h] + __log2f(steps[1]));
        const float rescale = softmax[h].rescale_to(
            fmaxf(softmax[h].row_max, over_tokens(bits, Max()) - kFreshWeightBits));
        unrolled<kSpan>([&](int i) { outputs_[n][i / 2][i % 2 * 2 + h] *= rescale; });
      });
      weigh();
    }
    unrolled<2>([&](int which) {
      const uint32_t pair = pack_half2(type(), weighted[2 * which], weighted[2 * which + 1]);
      unrolled<2>([&](int h) {
        // bfloat16 is coarse enough for `sum_exp` to need the weights as they are rounded.
        softmax[h].sum_exp +=
            type() == DType::bfloat16 ? unpack_half2<DType::bfloat16>(pair, h) : p[2 * which + h];
        softmax[h].sum_offset = fmaf(p[2 * which + h], scales[which].offset, softmax[h].sum_offset);
      });
      weights[which] = transposed(pair);
    });
  }

  /// `values` has two channels, and the product wants each as pairs of tokens.
  __device__ __forceinline__ void accumulate(int i, const uint32_t (&values)[4],
                                             const uint32_t (&weights)[Tiles][2]) {
    unrolled<Tiles>(
        [&](int n) { mma_16x8x16(type(), outputs_[n][i], values, weights[n][0], weights[n][1]); });
  }

  __device__ __forceinline__ void accumulate_pairs(const Reader& reader, const uint8_t* tile,
                                                   const uint32_t (&weights)[Tiles][2]) {
    unrolled<kSpan / kPiece>([&](int piece) {
      uint32_t pairs[4][kPiece / 2];
      unrolled<4>([&](int j) {
        reader.template read<kPiece>(tile, index_in_quad() + 4 * j,
                                     quad_index() * kSpan + piece * kPiece, pairs[j]);
      });
      unrolled<kPiece / 2>([&](int i) {
        accumulate(piece * kPiece / 2 + i,
                   {__byte_perm(pairs[0][i], pairs[1][i], 0x5410),
                    __byte_perm(pairs[0][i], pairs[1][i], 0x7632),
                    __byte_perm(pairs[2][i], pairs[3][i], 0x5410),
                    __byte_perm(pairs[2][i], pairs[3][i], 0x7632)},
                   weights);
      });
    });
  }

  const SideJob& side_;
  Softmax softmax_[Tiles][2];  // its sums cover only this lane's tokens
  float outputs_[Tiles][kSpan / 2][4] = {};
};

}  // namespace kvlens::gpu
