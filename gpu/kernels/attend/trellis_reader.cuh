#pragma once

// A reader of trellis codes whose widths are known only at run time, so that one kernel serves
// every tuned plan. The lanes of a warp hold different groups of channels, so it cannot branch on
// them.

#include "gpu/kernels/attend/page_reader.cuh"

namespace kvlens::gpu {

struct TrellisLayout {
  using Levels = LevelsOf<Code::trellis, 0>;

  static bool matches(const TensorView& /*pool*/, const FittedCodec* codec, int dim,
                      SideRole role) {
    static const Features in_outputs{Folds::features(), Features::transforms<BlockRope, Centre>(),
                                     FoldedTrellis::quantizer_features()};
    return codec != nullptr && FoldedTrellis::supports(*codec, role.is_mixed) &&
           (role.is_scored ? padded_dim(codec->stages.dim) == dim : codec->stages.dim <= dim) &&
           (!role.is_mixed || in_outputs.includes(codec->features));
  }
};

template <int Dim, int Lanes>
class PageReader<TrellisLayout, Dim, Lanes> {
 public:
  static constexpr int kSpan = Dim / Lanes;
  static constexpr int kLargestTileBytes = kPageUnit * (Dim / 2 + 2);  // as usual plans have

  static void describe(SideJob& side, const FittedCodec* codec) {
    side.query_type = DType::float32;
    side.order = {0x76543210, false};
    side.table_bytes = FoldedTrellis::level_count(*codec) * kTableEntryBytes;
    side.tile_bytes = kPageUnit * static_cast<int>(side.pool.extent.dim) + 16;
  }
  __device__ static int tile_bytes(const SideJob& side) { return side.tile_bytes; }
  __device__ static int table_bytes(const SideJob& side) { return side.table_bytes; }

  __device__ static void fill_table(const SideJob& side, uint8_t* table) {
    fill_entries(table, side.table_bytes / kTableEntryBytes,
                 [&](int i) { return pack_half2<DType::float16>(side.folded.levels[i], 0); });
  }

  __device__ __forceinline__ PageReader(const SideJob& side, int kv_head, const uint8_t* table)
      : head_(side.pool.vector(kv_head, 0)),
        pitch_(static_cast<int>(side.pool.extent.dim)),
        scale_byte_(side.folded.scale_byte) {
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
            8 * (first_row() * pitch_ + group.first_byte) + first % kGradedGroup * group.bits;
    });
  }

  __device__ __forceinline__ void fetch(uint32_t slot, uint8_t* tile) const {
    fetch_rows<Dim - Dim / 16 + 2>(head_, slot, pitch_, tile);
  }
  __device__ void clear_outside(int begin, int end, uint8_t* tile) const {
    clear_rows_outside(begin, end, pitch_, tile);
  }

  __device__ __forceinline__ TokenScale scale(const uint8_t* tile, int row) const {
    const auto stored = *reinterpret_cast<const uint16_t*>(tile + row * pitch_ + scale_byte_);
    return {fabsf(from_float16(stored)), (stored & stages::kTransformFlag) == 0 ? 1.0F : 0.0F};
  }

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
      load_words<3, 4>(tile + skipped * pitch_ + (bit >> 5) * 4, words);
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

 private:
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

  const uint8_t* head_;
  int pitch_;
  int scale_byte_;
  int first_bit_ = 0;
  int bits_[kGroups];
  uint32_t tables_[kGroups];  // addresses in shared memory
};

}  // namespace kvlens::gpu
