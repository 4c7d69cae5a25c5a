#pragma once

// One warp's attention for a bundle of query heads, tile by tile. Tokens, and then channels, are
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
    weigh(scores, tile.value, weights);
    mix(tile.value, tables.value, weights);
  }

  __device__ __forceinline__ void save(int sequence, int first_head, int heads, int worker) {
    unrolled<2>([&](int h) {
      const PartialSums sums{top_[h], over_tokens(total_[h], Plus()),
                             over_tokens(offset_[h], Plus())};
      if (2 * t() + h >= heads) return;
      const int64_t index = job_.partial_index(first_head + 2 * t() + h, worker, sequence);
      if (g() == 0) job_.partial_sums[index] = sums;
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
  static constexpr float kMostWeightBits = 14;

  __device__ static int g() { return lane_index() / 4; }
  __device__ static int t() { return lane_index() % 4; }
  /// This lane's two. Their order makes those whose values it mixes t, t + 4, t + 8 and t + 12,
  /// which spreads the reads over the banks.
  __device__ static int token(int which) { return g() / 2 + g() % 2 * 4 + 8 * which; }

  template <typename Combine>
  __device__ __forceinline__ static float over_tokens(float value, Combine combine) {
    unrolled<3>([&](int i) { value = combine(value, __shfl_xor_sync(kWholeWarp, value, 4 << i)); });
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
        multiply_tiles<kKeyType>(products, keys, query[0], query[1]);
        if constexpr (kMayCorrect) {
          multiply_tiles<kKeyType>(squares[0], keys, keys[0], keys[2]);
          multiply_tiles<kKeyType>(squares[1], keys, keys[1], keys[3]);
        }
      });
    });
    float on_mean[4] = {};
    if constexpr (KeyLayout::kCentred) meet_mean(position, on_mean);
    unrolled<2>([&](int which) {
      TokenScale scale = Keys::scale(tile, token(which));
      if constexpr (kMayCorrect) {
        const float held = g() % 2 == 0 ? squares[which][2 * which] : squares[which][2 * which + 1];
        const float correction = quick_rsqrt(__shfl_sync(kWholeWarp, held, 4 * g() + g() / 2));
        scale.step *= job_.codecs.key.format.parts[0].format.norm_correction ? correction : 1;
      }
      unrolled<2>([&](int h) {
        float& score = scores[2 * which + h] =
            products[2 * which + h] * scale.step * scales_[h].direct;
        if (KeyLayout::kCentred)
          score += on_mean[2 * which + h] * scale.offset * scales_[h].on_mean;
      });
    });
  }

  /// The queries' products with the head's mean, as RoPE has turned it for each token.
  __device__ __forceinline__ void meet_mean(int position, float (&products)[4]) const {
    const DeviceCodec& codec = job_.codecs.key;
    const bool turns = codec.format.frequencies != kNoTable;
    const float* frequencies = codec.tables + codec.format.frequencies + t() * kQueryWords;
    unrolled<kQueryWords / 2>([&](int i) {
      uint32_t turned[4];
      unrolled<4>([&](int j) {
        const float frequency = turns ? frequencies[2 * i + j / 2] : 0;
        turned[j] =
            cosine_and_sine(__fmul_rn(static_cast<float>(position + token(j % 2)), frequency));
      });
      multiply_tiles<DType::float16>(products, turned, query_on_mean_[2 * i],
                                     query_on_mean_[2 * i + 1]);
    });
  }

  /// The hardware is accurate only within a turn, so whole ones go first, with 2π in two parts.
  __device__ __forceinline__ static uint32_t cosine_and_sine(float angle) {
    const float turns = fmaf(angle, 0.159154943F, 0x1.8p23F) - 0x1.8p23F;
    const float rest = fmaf(turns, 1.74845553e-7F, fmaf(turns, -6.28318548F, angle));
    return pair_of<DType::float16>(__cosf(rest), __sinf(rest));
  }

  /// The online softmax. `weights` gets the values' steps too, laid out for `mix`.
  __device__ __forceinline__ void weigh(const float (&scores)[4], const uint8_t* tile,
                                        uint32_t (&weights)[2]) {
    const TokenScale scales[] = {Values::scale(tile, token(0)), Values::scale(tile, token(1))};
    const auto bits = [&](int i) { return scores[i] + __log2f(scales[i / 2].step + 0x1p-40F); };
    const float peaks[] = {fmaxf(bits(0), bits(2)), fmaxf(bits(1), bits(3))};
    const bool outgrows = fmaxf(peaks[0] - top_[0], peaks[1] - top_[1]) > kMostWeightBits;
    if (__any_sync(kWholeWarp, static_cast<int>(outgrows)) != 0) {
      unrolled<2>([&](int h) {
        const float top = fmaxf(top_[h], over_tokens(peaks[h], Larger()) - kFreshWeightBits);
        const float fading = quick_exp2(top_[h] - top);
        top_[h] = top;
        total_[h] *= fading;
        offset_[h] *= fading;
        unrolled<kValueSpan>([&](int i) { outputs_[i / 2][i % 2 * 2 + h] *= fading; });
      });
    }
    unrolled<2>([&](int which) {
      float shares[] = {quick_exp2(scores[2 * which] - top_[0]),
                        quick_exp2(scores[2 * which + 1] - top_[1])};
      const uint32_t pair =
          pair_of<kValueType>(shares[0] * scales[which].step, shares[1] * scales[which].step);
      unrolled<2>([&](int h) {
        // bfloat16 is coarse enough for the total to need the weights as they are rounded.
        total_[h] += kValueType == DType::bfloat16 ? half_of<kValueType>(pair, h) : shares[h];
        offset_[h] = fmaf(shares[h], scales[which].offset, offset_[h]);
      });
      weights[which] = transposed(pair);
    });
  }

  __device__ __forceinline__ void mix(const uint8_t* tile, const uint8_t* table,
                                      const uint32_t (&weights)[2]) {
    uint32_t pairs[4][kValueSpan / 2];
    unrolled<4>([&](int j) {
      Values::template read<kValueSpan>(tile, t() + 4 * j, g() * kValueSpan, table, pairs[j]);
    });
    // The product wants pairs of tokens, not of channels.
    unrolled<kValueSpan / 2>([&](int i) {
      multiply_tiles<kValueType>(outputs_[i],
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
  float top_[2] = {-INFINITY, -INFINITY};
  float total_[2] = {};
  float offset_[2] = {};
  float outputs_[kValueSpan / 2][4] = {};
};

}  // namespace kvlens::gpu
