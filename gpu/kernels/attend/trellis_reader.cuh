#pragma once

// Reads the trellis of stages/trellis.h. The lanes of a warp hold different groups of channels, so
// it cannot branch on their widths.

#include "gpu/kernels/attend/trellis_rows.cuh"

namespace kvlens::gpu {

template <int Dim, int Lanes>
class PageReader<TrellisLayout<Code::trellis>, Dim, Lanes> : public TrellisRows<1> {
 public:
  static void describe(SideJob& side, const FittedCodec* codec) {
    TrellisRows<1>::describe(side, codec);
    side.table_bytes = FoldedTrellis::level_count(*codec) * kTableEntryBytes;
  }
  __device__ static int table_bytes(const SideJob& side) { return side.table_bytes; }

  __device__ static void fill_table(const SideJob& side, uint8_t* table) {
    fill_entries(table, side.table_bytes / kTableEntryBytes,
                 [&](int i) { return pack_half2<DType::float16>(side.folded.levels[i], 0); });
  }

  __device__ __forceinline__ PageReader(const SideJob& side, int kv_head, const uint8_t* table)
      : TrellisRows<1>(side, kv_head) {
    const int first = part() * kSpan;
    unrolled<kGroups>([&](int i) {
      // Past the head size, groups have no bits, and their levels count for nothing.
      const int channel = first + i * kGradedGroup;
      const FoldedTrellis::Group group =
          side.folded
              .groups[(side.table_head(kv_head) * side.channels + min(channel, side.channels - 1)) /
                      kGradedGroup];
      bits_[i] = channel < side.channels ? group.bits : 0;
      tables_[i] = shared_address(table) + group.first_level * kTableEntryBytes + 4 * lane_index();
      if (i == 0)
        first_bit_ =
            8 * (first_row() * pitch() + group.first_byte) + first % kGradedGroup * group.bits;
    });
  }

  template <typename Use, typename End>
  __device__ __forceinline__ void read_keys(const uint8_t* tile, Use use, End end_half) const {
    uint32_t levels[2][kSpan];
    unrolled<2>([&](int which) { read(tile, 8 * which, levels[which]); });
    const auto pair = [&](int which, int c) {
      return levels[which][c] + levels[which][c + 1] * 0x10000U;
    };
    unrolled<kSpan / 4>([&](int i) {
      use(i, {pair(0, 4 * i), pair(1, 4 * i), pair(0, 4 * i + 2), pair(1, 4 * i + 2)});
    });
    end_half(0);
  }

  template <typename Use>
  __device__ __forceinline__ void read_values(const uint8_t* tile, Use use) const {
    uint32_t pairs[2][kSpan];
    unrolled<2>([&](int j) {
      uint32_t later[kSpan];
      read(tile, 8 * j, pairs[j]);
      read(tile, 8 * j + 4, later);
      unrolled<kSpan>([&](int c) { pairs[j][c] += later[c] * 0x10000U; });
    });
    unrolled<kSpan / 2>([&](int i) {
      use(0, i, {pairs[0][2 * i], pairs[0][2 * i + 1], pairs[1][2 * i], pairs[1][2 * i + 1]});
    });
  }

 private:
  static constexpr int kSpan = Dim / Lanes;

  /// This lane's levels of the row that is `skipped` after its first, each in the low half of a
  /// word. That is even, so all its rows lie alike in their words. All lanes must call it.
  __device__ __forceinline__ void read(const uint8_t* tile, int skipped,
                                       uint32_t (&levels)[kSpan]) const {
    // Each byte gets one code, moved up by a bit.
    uint32_t codes[kSpan / 4];
    int bit = first_bit_ - 1;
    unrolled<kSpan / 8>([&](int i) {
      const int bits = bits_[i / 2];
      uint32_t words[3];
      load_words<3, 4>(tile + skipped * pitch() + (bit >> 5) * 4, words);
      const uint32_t low = __funnelshift_r(words[0], words[1], bit);
      codes[2 * i] = spread(low, bits);
      codes[2 * i + 1] =
          spread(__funnelshift_r(low, __funnelshift_r(words[1], words[2], bit), 4 * bits), bits);
      bit += 8 * bits;
    });
    uint32_t before = __shfl_sync(kFullMask, codes[kSpan / 4 - 1], lane_index() - kLaneStep);
    if (part() == 0) before = 0;

    // The subsets of four codes at once; see `stages::subset_of`.
    unrolled<kSpan / 4>([&](int i) {
      const auto back = [&](int shift) { return __funnelshift_l(before, codes[i], shift); };
      const uint32_t upper = (codes[i] ^ ((back(8) ^ back(24)) & 2 * kEachByte)) &
                             ((2U << bits_[i / 4]) - 2) * kEachByte;
      const uint32_t indices = masked_or(back(15), kEachByte, upper);
      unrolled<4>([&](int j) {
        levels[4 * i + j] =
            load_shared(__dp4a(indices, uint32_t{kTableEntryBytes} << 8 * j, tables_[i / 4]));
      });
      before = codes[i];
    });
  }

  static constexpr int kGroups = ceil_div(kSpan, kGradedGroup);
  static constexpr int kLaneStep = Lanes == 4 ? 1 : 4;
  static constexpr uint32_t kEachByte = 0x01010101U;

  __device__ static int first_row() { return Lanes == 4 ? own_token(0) : index_in_quad(); }
  __device__ static int part() { return Lanes == 4 ? index_in_quad() : quad_index(); }

  /// From four fields of `bits` to the starts of four bytes. The other bits are anything.
  __device__ __forceinline__ static uint32_t spread(uint32_t word, int bits) {
    const uint32_t halves = __byte_perm(word, word * (0x10000U >> 2 * bits), 0x7610);
    return __byte_perm(halves, halves * (0x100U >> bits), 0x7250);
  }

  int first_bit_ = 0;
  int bits_[kGroups];
  uint32_t tables_[kGroups];  // addresses in shared memory
};

}  // namespace kvlens::gpu
