#pragma once

// Reads a short trellis; see stages/short_trellis.h. A lane takes one group of two tokens at a
// time. Each bit plane is then one word, and transposing those words gives the 32 indices.

#include "core/runtime/codec/stages/short_trellis.h"
#include "gpu/kernels/attend/trellis_rows.cuh"

namespace kvlens::gpu {

/// What shares a register of two levels. With `channels`, register 8i + c has token i's channels c
/// and c + 8. With `tokens`, register c has channel c of both.
enum class Pairing { channels, tokens };

/// The widths that have code of their own. Each also reads narrower groups.
KVLENS_PORTABLE constexpr int read_width(int bits) { return bits < 3 ? 3 : bits == 5 ? 6 : bits; }

/// One lane's group of channels.
struct PlaneGroup {
  PlaneGroup() = default;
  __device__ __forceinline__ PlaneGroup(const FoldedTrellis::Group& group, int row_byte)
      : byte(pinned(row_byte + group.first_byte)), bits(pinned(group.bits)) {
    const stages::BentLevels levels(group.bits);
    slope = pack_half2<DType::float16>(levels.slope, levels.slope);
    lowest = pack_half2<DType::float16>(levels.t_at(0), levels.t_at(0));
  }

  int byte;  ///< in a tile, of the lane's first token
  int bits;
  uint32_t slope, lowest;  ///< of t, as pairs of float16
};

template <int MaxBits>
class Planes {
 public:
  /// `first` and `second` are the rows of two tokens. Planes past a lane's own width become zero.
  /// `raisers` holds 512 and 1024 in float16, whose low bytes the indices go into.
  __device__ __forceinline__ Planes(const PlaneGroup& group, uint32_t raisers, const uint8_t* first,
                                    const uint8_t* second)
      : group_(group), raisers_(raisers) {
    const int bits = read_anew(group.bits);  // so that the wide planes' selectors take no registers
    unrolled<MaxBits>([&](int k) {
      const auto plane = [&](const uint8_t* row) -> uint32_t {
        return reinterpret_cast<const uint16_t*>(row + group.byte)[k];
      };
      words_[kPad + k + 1] = k == 0
                                 ? plane(first) + plane(second) * 0x10000U
                                 : __byte_perm(plane(first), plane(second),
                                               k < (k < 3 ? group.bits : bits) ? 0x5410 : 0x3232);
    });
    const uint32_t path = words_[kPad + 1];
    words_[kPad] = path << 1 & 0xFFFEFFFEU;
    words_[kPad + 1] ^= path << 2 & 0xFFFCFFFCU;
  }

  /// Keeps one half of the channels, and puts the same half of `other` in place of the rest.
  __device__ __forceinline__ void join(const Planes& other, int half) {
    unrolled<MaxBits + 1>([&](int k) {
      words_[kPad + k] =
          __byte_perm(words_[kPad + k], other.words_[kPad + k], half == 0 ? 0x6240 : 0x7351);
    });
  }

  /// As float16, before their gain.
  template <Pairing Pairs>
  __device__ __forceinline__ void expand(uint32_t (&levels)[kGradedGroup]) {
    exchange<1>(0x55555555U);
    if constexpr (kInNibbles) {
      expand_nibbles<Pairs>(levels);
    } else {
      exchange<2>(0x33333333U);
      exchange<4>(0x0F0F0F0FU);
      expand_bytes<Pairs>(levels);
    }
  }

 private:
  static constexpr bool kInNibbles = MaxBits <= 3;
  static constexpr int kWords = kInNibbles ? 4 : 8;
  /// An index that starts at bit 1 of a float16 leaves room for the half in its midpoint.
  static constexpr int kPad = kInNibbles || MaxBits == 7 ? 0 : 1;

  /// One round of a transposition, which spends nothing on words that are known to be zero.
  template <int Stride>
  __device__ __forceinline__ void exchange(uint32_t mask) {
    const auto is_zero = [](int k) {
      return k / Stride * Stride > kPad + MaxBits || k / Stride * Stride + Stride <= kPad;
    };
    unrolled<kWords>([&](int k) {
      if ((k & Stride) != 0) return;
      const uint32_t low = words_[k];
      const uint32_t high = words_[k + Stride];
      const auto mixed = [&](uint32_t a, uint32_t b) {
        return is_zero(k) || is_zero(k + Stride) ? (a & mask) | (b & ~mask) : selected(mask, a, b);
      };
      words_[k] = mixed(low, high << Stride);
      words_[k + Stride] = mixed(low >> Stride, high);
    });
  }

  /// From `base` + index. Each step is exact, but for the rounding of the level itself.
  __device__ __forceinline__ uint32_t level_of(uint32_t raised, int base) const {
    const uint32_t minus_base = float16_pair(base) | kNegativeZeros;
    const uint32_t t =
        MaxBits == 7
            ? fma_half2(fma_half2(raised, float16_pair(1), minus_base), group_.slope, group_.lowest)
            : fma_half2(raised, group_.slope, fma_half2(minus_base, group_.slope, group_.lowest));
    return fma_half2(t, abs_half2(t), t);
  }

  /// Byte 2i + h of word c has token i's channel c + 8h.
  template <Pairing Pairs>
  __device__ __forceinline__ void expand_bytes(uint32_t (&levels)[kGradedGroup]) const {
    constexpr int kBase = 1024 >> kPad;
    unrolled<kGradedGroup>([&](int i) {
      const uint32_t bytes =
          Pairs == Pairing::channels ? 0x5150 + i / 8 * 0x202 : 0x5250 + i / 8 * 0x101;
      levels[i] =
          level_of(__byte_perm(words_[i % 8], raisers_, kPad == 0 ? bytes | 0x2020 : bytes), kBase);
    });
  }

  /// The second round of the transposition leaves each nibble two bits up, where a float16 takes
  /// it.
  template <Pairing Pairs>
  __device__ __forceinline__ void expand_nibbles(uint32_t (&levels)[kGradedGroup]) const {
    constexpr bool kByToken = Pairs == Pairing::channels;
    unrolled<2>([&](int j) {
      // Two bits of each index: those of token j, or else of the channels of that parity.
      const auto crumbs = [&](int k) {
        return kByToken ? __byte_perm(words_[k], words_[k + 1], j == 0 ? 0x5140 : 0x7362)
                        : words_[k + j];
      };
      const uint32_t high = __funnelshift_l(crumbs(2), crumbs(2), 2);
      const uint32_t first = selected(0x33333333U, crumbs(0), high);
      const uint32_t second = selected(0x33333333U, high, crumbs(0));
      const uint32_t bytes[2][2] = {{first << 2, first >> 6},
                                    {second, __funnelshift_r(second, second, 8)}};
      unrolled<8>([&](int i) {
        const int which = i / 4;
        const int byte = i / 2 % 2;
        const int place = 2 + i % 2 * 4;
        const uint32_t raised =
            masked_or(bytes[which][byte], 0xF * kBothHalves << place, float16_pair(1024 >> place));
        levels[(kByToken ? 8 * j + byte : j + 8 * byte) + 2 * which + i % 2 * 4] =
            level_of(raised, 1024 >> place);
      });
    });
  }

  const PlaneGroup& group_;
  uint32_t raisers_;
  uint32_t words_[kWords] = {};
};

template <int First, int Later>
using Widths = std::integer_sequence<int, First, Later>;

/// For keys, lane t of a quad has the groups t, t + 4, and so on. So the lanes meet the wide groups
/// of a graded codec together.
template <int Halves, int Dim, int Lanes>
class PageReader<TrellisLayout<Code::short_trellis, Halves>, Dim, Lanes>
    : public TrellisRows<Halves> {
 public:
  __device__ static int table_bytes(const SideJob& /*side*/) { return 0; }
  __device__ static void fill_table(const SideJob& /*side*/, uint8_t* /*table*/) {}

  __device__ __forceinline__ PageReader(const SideJob& side, int kv_head, const uint8_t* /*table*/)
      : TrellisRows<Halves>(side, kv_head) {
    const int count = side.channels / kGradedGroup;
    unrolled<kGroups>([&](int i) {
      const int own =
          Lanes == 4 ? 4 * i + index_in_quad() : quad_index() * kSpan / kGradedGroup + i;
      // Past the head size, levels count for nothing.
      groups_[i] = {side.folded.groups[side.table_head(kv_head) * count + min(own, count - 1)],
                    (Lanes == 4 ? own_token(0) : index_in_quad()) * this->pitch()};
    });
    const auto widest = [&](int first, int end) {
      int bits = 0;
      unrolled<kGroups>(
          [&](int i) { bits = max(bits, i >= first && i < end ? groups_[i].bits : 0); });
      return read_width(reduce_lanes(bits, kWarp, Max()));
    };
    const int all = widest(0, kGroups);
    const int later = kHasLater ? widest(1, kGroups) : all;
    widths_ = __shfl_sync(kFullMask, 8 * all + (later > 4 ? all : later), 0);
  }

  template <typename Use, typename End>
  __device__ __forceinline__ void read_keys(const uint8_t* tile, Use use, End end_half) const {
    each_group(tile, [&]<int MaxBits>(std::integral_constant<int, MaxBits>, int half,
                                      const uint8_t* rows, int i) {
      uint32_t levels[kGradedGroup];
      planes<MaxBits>(rows, i, 0, 8).template expand<Pairing::channels>(levels);
      unrolled<4>([&](int j) {
        use(4 * i + j, {levels[2 * j], levels[8 + 2 * j], levels[2 * j + 1], levels[9 + 2 * j]});
      });
      if (i == kGroups - 1) end_half(half);
    });
  }

  template <typename Use>
  __device__ __forceinline__ void read_values(const uint8_t* tile, Use use) const {
    each_group(tile, [&]<int MaxBits>(std::integral_constant<int, MaxBits>, int half,
                                      const uint8_t* rows, int i) {
      Planes<MaxBits> early = planes<MaxBits>(rows, i, 0, 4);
      Planes<MaxBits> late = planes<MaxBits>(rows, i, 8, 12);
      constexpr bool kSharesGroup = kSpan < kGradedGroup;  // with the next quad
      uint32_t levels[2][kGradedGroup];
      if constexpr (kSharesGroup) early.join(late, quad_index() % 2);
      early.template expand<Pairing::tokens>(levels[0]);
      if constexpr (!kSharesGroup) late.template expand<Pairing::tokens>(levels[1]);
      const uint32_t* later = kSharesGroup ? levels[0] + 8 : levels[1];
      unrolled<kSharesGroup ? 4 : 8>([&](int j) {
        use(half, 8 * i + j,
            {levels[0][2 * j], levels[0][2 * j + 1], later[2 * j], later[2 * j + 1]});
      });
    });
  }

 private:
  static constexpr int kSpan = Dim / Lanes;
  static constexpr int kGroups = ceil_div(kSpan, kGradedGroup);
  /// Whether the groups after the first have code for narrower widths, as usual head sizes do.
  static constexpr bool kHasLater = Lanes == 4 && kGroups > 1 && Dim < kLatentDim;

  /// Calls `read(width, half, rows, i)`. Branches are slow, so there is one choice for the tile.
  template <typename Read>
  __device__ __forceinline__ void each_group(const uint8_t* tile, Read read) const {
    const auto with = [&]<int First, int Later>(std::integer_sequence<int, First, Later>) {
    // Unrolled, the loop over tiles would outgrow the instruction cache.
#pragma unroll 1
      for (int half = 0; half < Halves; ++half, tile += kPageUnit * this->pitch()) {
        read(std::integral_constant<int, First>(), half, tile, 0);
        unrolled<kGroups - 1>(
            [&](int i) { read(std::integral_constant<int, Later>(), half, tile, i + 1); });
      }
    };
    const auto if_chosen =
        [&]<int First, int Later>(std::integer_sequence<int, First, Later> both) {
          if constexpr (First == Later || kHasLater) {
            if (widths_ == 8 * First + Later) return with(both), true;
          }
          return false;
        };
    // The commonest come first.
    if (if_chosen(Widths<6, 3>()) || if_chosen(Widths<7, 3>()) || if_chosen(Widths<3, 3>()) ||
        if_chosen(Widths<4, 4>()) || if_chosen(Widths<4, 3>()) || if_chosen(Widths<7, 4>()) ||
        if_chosen(Widths<6, 4>()) || if_chosen(Widths<6, 6>()))
      return;
    with(Widths<7, 7>());
  }
  /// Of two rows, counted from this lane's first.
  template <int MaxBits>
  __device__ __forceinline__ Planes<MaxBits> planes(const uint8_t* rows, int i, int first,
                                                    int second) const {
    return {groups_[i], raisers_, rows + first * this->pitch(), rows + second * this->pitch()};
  }

  // The lane's number fills a spare byte. A constant would push the selectors into registers.
  uint32_t raisers_ = pinned(float16_pair(1024) << 16 | float16_pair(512) >> 16 | lane_index());
  PlaneGroup groups_[kGroups];
  int widths_;  // 8 · that of the first group + that of the later ones, for all lanes
};

}  // namespace kvlens::gpu
