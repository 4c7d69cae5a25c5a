#pragma once

// One warp's attention for up to eight query heads, tile by tile. Tokens, and then channels, are
// the rows of the tensor cores' products, and heads their columns. So lane 4g + t has the scores of
// two tokens for heads 2t and 2t + 1.

#include "gpu/kernels/attend/job.cuh"
#include "gpu/kernels/attend/page_reader.cuh"

namespace kvlens::gpu {

template <typename KeyLayout, typename ValueLayout, int Dim>
class RunningAttention {
 public:
  using Keys = PageReader<KeyLayout, Dim>;
  using Values = PageReader<ValueLayout, Dim>;

  __device__ __forceinline__ RunningAttention(const AttendJob& job, int sequence, int first_head,
                                              int heads)
      : job_(job), cap_(job.spec.cap * kLog2OfE) {
    // Spare columns repeat the last head.
    const auto query = [&](int column) {
      return job.query_index(sequence, first_head + min(column, heads - 1));
    };
    const uint32_t* pairs = job.prepared_queries + query(g()) * Dim + t() * kQueryWords;
    load_words<kQueryWords>(pairs, query_);
    if constexpr (KeyLayout::kCentred) load_words<kQueryWords>(pairs + Dim / 2, query_on_mean_);
    unrolled<2>([&](int h) { scales_[h] = job.query_scales[query(2 * t() + h)]; });
  }

  /// Adds the tokens from `begin` to `end` of a tile whose first has this position.
  __device__ __forceinline__ void add(BySide<const uint8_t*> tile, BySide<const uint8_t*> tables,
                                      int position, int begin, int end) {
    float scores[4];
    score(tile.key, tables.key, position, scores);
    if (cap_ > 0) unrolled<4>([&](int i) { scores[i] = cap_ * tanhf(scores[i] / cap_); });
    if (end - begin < kPageUnit) {
      unrolled<4>([&](int i) {
        if (token(i / 2) < begin || token(i / 2) >= end) scores[i] = -INFINITY;
      });
    }
    uint32_t weights[2];
    update_softmax(scores, tile.value, weights);
    accumulate_values(tile.value, tables.value, weights);
  }

  __device__ __forceinline__ void save(int sequence, int first_head, int heads, int worker) {
    unrolled<2>([&](int h) {
      const Softmax softmax{softmax_[h].row_max, over_tokens(softmax_[h].sum_exp, Plus()),
                            over_tokens(softmax_[h].sum_offset, Plus())};
      if (2 * t() + h >= heads) return;
      const int64_t index = job_.partial_index(first_head + 2 * t() + h, worker, sequence);
      if (g() == 0) job_.partial_softmax[index] = softmax;
      auto* to = reinterpret_cast<float4*>(job_.partial_outputs + index * Dim + g() * kValueSpan);
      unrolled<kValueSpan / 4>([&](int i) {
        to[i] = {outputs_[2 * i][h], outputs_[2 * i][2 + h], outputs_[2 * i + 1][h],
                 outputs_[2 * i + 1][2 + h]};
      });
    });
  }

 private:
  // Four lanes share a key, and eight a value.
  static constexpr int kKeySpan = Dim / 4;
  static constexpr int kKeyPiece = kKeySpan < kGgmlBlock ? kKeySpan : kGgmlBlock;
  static constexpr int kQueryWords = kKeySpan / 2;
  static constexpr int kValueSpan = Dim / 8;
  static constexpr DType kKeyType = KeyLayout::Levels::kType;
  static constexpr DType kValueType = ValueLayout::Levels::kType;
  /// The largest weight starts at 2^6 and may grow to 2^14, which uses float16's range well and
  /// leaves few tiles that must rescale the sums.
  static constexpr float kFreshWeightBits = 6;
  static constexpr float kMaxWeightBits = 14;

  __device__ static int g() { return lane_index() / 4; }
  __device__ static int t() { return lane_index() % 4; }
  /// This lane's two. Their order makes those whose values it reads t, t + 4, t + 8 and t + 12,
  /// which spreads the reads over the banks.
  __device__ static int token(int which) { return g() / 2 + g() % 2 * 4 + 8 * which; }

  template <typename Combine>
  __device__ __forceinline__ static float over_tokens(float value, Combine combine) {
    unrolled<3>([&](int i) { value = combine(value, __shfl_xor_sync(kFullMask, value, 4 << i)); });
    return value;
  }

  __device__ __forceinline__ void score(const uint8_t* tile, const uint8_t* table, int position,
                                        float (&scores)[4]) const {
    constexpr bool kMayCorrect = KeyLayout::kRule == ScaleRule::norm;
    float products[4] = {};
    float squares[2][4] = {};  // each key with all keys, of which only the diagonal is wanted
    unrolled<kKeySpan / kKeyPiece>([&](int piece) {
      uint32_t pairs[2][kKeyPiece / 2];
      unrolled<2>([&](int which) {
        Keys::template read<kKeyPiece>(tile, token(which), t() * kKeySpan + piece * kKeyPiece,
                                       table, pairs[which]);
      });
      unrolled<kKeyPiece / 4>([&](int i) {
        const uint32_t keys[] = {pairs[0][2 * i], pairs[1][2 * i], pairs[0][2 * i + 1],
                                 pairs[1][2 * i + 1]};
        const uint32_t* query = &query_[piece * kKeyPiece / 2 + 2 * i];
        mma_16x8x16<kKeyType>(products, keys, query[0], query[1]);
        if constexpr (kMayCorrect) {
          mma_16x8x16<kKeyType>(squares[0], keys, keys[0], keys[2]);
          mma_16x8x16<kKeyType>(squares[1], keys, keys[1], keys[3]);
        }
      });
    });
    float on_mean[4] = {};
    if constexpr (KeyLayout::kCentred) dot_with_mean(position, on_mean);
    unrolled<2>([&](int which) {
      TokenScale scale = Keys::scale(tile, token(which));
      if constexpr (kMayCorrect) {
        const float held = g() % 2 == 0 ? squares[which][2 * which] : squares[which][2 * which + 1];
        const float correction = quick_rsqrt(__shfl_sync(kFullMask, held, 4 * g() + g() / 2));
        scale.step *= job_.codecs.key.format.parts[0].norm_correction ? correction : 1;
      }
      unrolled<2>([&](int h) {
        float& score = scores[2 * which + h] =
            products[2 * which + h] * scale.step * scales_[h].on_codes;
        if (KeyLayout::kCentred)
          score += on_mean[2 * which + h] * scale.offset * scales_[h].on_mean;
      });
    });
  }

  /// q · RoPE(position) μ, for each token and head; see `prepare_kernel`.
  __device__ __forceinline__ void dot_with_mean(int position, float (&products)[4]) const {
    const DeviceCodec& codec = job_.codecs.key;
    const bool has_rope = codec.format.rope.frequencies != kNoTable;
    const float* frequencies = codec.tables + codec.format.rope.frequencies + t() * kQueryWords;
    unrolled<kQueryWords / 2>([&](int i) {
      uint32_t cos_sin_pairs[4];
      unrolled<4>([&](int j) {
        const float frequency = has_rope ? frequencies[2 * i + j / 2] : 0;
        cos_sin_pairs[j] =
            cosine_and_sine(__fmul_rn(static_cast<float>(position + token(j % 2)), frequency));
      });
      mma_16x8x16<DType::float16>(products, cos_sin_pairs, query_on_mean_[2 * i],
                                  query_on_mean_[2 * i + 1]);
    });
  }

  /// The hardware is accurate only within one period, so whole ones are subtracted, with 2π in two
  /// parts.
  __device__ __forceinline__ static uint32_t cosine_and_sine(float angle) {
    const float periods = fmaf(angle, 0.159154943F, 0x1.8p23F) - 0x1.8p23F;
    const float rest = fmaf(periods, 1.74845553e-7F, fmaf(periods, -6.28318548F, angle));
    return pack_half2<DType::float16>(__cosf(rest), __sinf(rest));
  }

  /// weights = p · step, where p = 2^(score − row_max), laid out for `accumulate_values`.
  __device__ __forceinline__ void update_softmax(const float (&scores)[4], const uint8_t* tile,
                                                 uint32_t (&weights)[2]) {
    const TokenScale scales[] = {Values::scale(tile, token(0)), Values::scale(tile, token(1))};
    const auto bits = [&](int i) { return scores[i] + __log2f(scales[i / 2].step + 0x1p-40F); };
    const float tile_max[] = {fmaxf(bits(0), bits(2)), fmaxf(bits(1), bits(3))};
    const bool needs_rescale = fmaxf(tile_max[0] - softmax_[0].row_max,
                                     tile_max[1] - softmax_[1].row_max) > kMaxWeightBits;
    if (__any_sync(kFullMask, static_cast<int>(needs_rescale)) != 0) {
      unrolled<2>([&](int h) {
        const float rescale = softmax_[h].rescale_to(
            fmaxf(softmax_[h].row_max, over_tokens(tile_max[h], Max()) - kFreshWeightBits));
        unrolled<kValueSpan>([&](int i) { outputs_[i / 2][i % 2 * 2 + h] *= rescale; });
      });
    }
    unrolled<2>([&](int which) {
      float p[] = {quick_exp2(scores[2 * which] - softmax_[0].row_max),
                   quick_exp2(scores[2 * which + 1] - softmax_[1].row_max)};
      const uint32_t pair =
          pack_half2<kValueType>(p[0] * scales[which].step, p[1] * scales[which].step);
      unrolled<2>([&](int h) {
        // bfloat16 is coarse enough for `sum_exp` to need the weights as they are rounded.
        softmax_[h].sum_exp +=
            kValueType == DType::bfloat16 ? unpack_half2<kValueType>(pair, h) : p[h];
        softmax_[h].sum_offset = fmaf(p[h], scales[which].offset, softmax_[h].sum_offset);
      });
      weights[which] = transposed(pair);
    });
  }

  __device__ __forceinline__ void accumulate_values(const uint8_t* tile, const uint8_t* table,
                                                    const uint32_t (&weights)[2]) {
    uint32_t pairs[4][kValueSpan / 2];
    unrolled<4>([&](int j) {
      Values::template read<kValueSpan>(tile, t() + 4 * j, g() * kValueSpan, table, pairs[j]);
    });
    // The product wants pairs of tokens, not of channels.
    unrolled<kValueSpan / 2>([&](int i) {
      mma_16x8x16<kValueType>(outputs_[i],
                              {__byte_perm(pairs[0][i], pairs[1][i], 0x5410),
                               __byte_perm(pairs[0][i], pairs[1][i], 0x7632),
                               __byte_perm(pairs[2][i], pairs[3][i], 0x5410),
                               __byte_perm(pairs[2][i], pairs[3][i], 0x7632)},
                              weights[0], weights[1]);
    });
  }

  const AttendJob& job_;
  float cap_;
  uint32_t query_[kQueryWords];
  uint32_t query_on_mean_[KeyLayout::kCentred ? kQueryWords : 1];
  QueryScales scales_[2];
  Softmax softmax_[2];  // its sums cover only this lane's tokens
  float outputs_[kValueSpan / 2][4] = {};
};

}  // namespace kvlens::gpu
