#pragma once

// Brings 16 tokens of one side from their page to shared memory, and from there to registers.

#include "core/runtime/codec/stages/quantizer.h"
#include "gpu/kernels/attend/folds.cuh"
#include "gpu/kernels/attend/job.cuh"
#include "gpu/kernels/attend/levels.cuh"
#include "gpu/kernels/attend/swizzle.cuh"

namespace kvlens::gpu {

/// The codecs of one layout. Static scales are folded into the queries and the outputs, and so
/// count as `ScaleRule::none`.
template <typename LevelKind, ScaleRule Rule>
struct Layout {
  using Levels = LevelKind;
  static constexpr ScaleRule kRule = Rule;
  static constexpr int kHalves = 1;

  static Features supported() {
    Features features{folded_features(), Levels::kCode, Rule, QuantizerFeature::channel_groups};
    if (Rule == ScaleRule::none)
      features |= {ScaleRule::calibrated, ScaleRule::fastdeploy_calibrated};
    if (Rule == ScaleRule::norm) features |= QuantizerFeature::norm_correction;
    if (Rule == ScaleRule::nvfp4)
      features |= {ScaleRule::nvfp4_unit, QuantizerFeature::four_over_six};
    return features;
  }

  static bool matches(const TensorView& pool, const FittedCodec* codec, int dim,
                      SideRole /*role*/) {
    if (codec == nullptr)
      return Levels::kCode == Code::none && pool.extent.dim <= dim && pool.extent.dim % 8 == 0;
    const Part& part = codec->stages.parts[0];
    return supported().includes(codec->features) && part.dim == dim && part.bits == Levels::kBits &&
           part.bias == 0 && (storage_of(Rule).group > 0 || part.groups <= 1);
  }
};

/// Of the tensor cores' operands. Only for an unquantized pool is it chosen at run time.
template <typename Layout>
KVLENS_PORTABLE DType operand_type(const SideJob& side) {
  return Layout::Levels::kCode == Code::none ? side.pool.dtype : DType::float16;
}

/// x = step · level + offset, or for a centred codec, x = step · level + offset · mean.
struct TokenScale {
  float step = 1;
  float offset = 0;
};

__device__ inline int quad_index() { return lane_index() / 4; }
__device__ inline int index_in_quad() { return lane_index() % 4; }
/// This lane's first or second token.
__device__ inline int own_token(int which) { return token_of_row(quad_index() + 8 * which); }

/// Which half of a tile this lane scores; see `TrellisLayout`.
template <int Halves>
__device__ int own_half() {
  return Halves == 1 ? 0 : index_in_quad() / 2;
}

/// The block fills a table in shared memory with `entry(i)`.
template <typename Entry>
__device__ void fill_entries(uint8_t* table, int count, Entry entry) {
  constexpr int kQuads = kTableEntryBytes / 16;
  for (int i = thread_index(); i < count * kQuads; i += static_cast<int>(blockDim.x)) {
    const uint32_t word = entry(i / kQuads);
    reinterpret_cast<uint4*>(table)[i] = {word, word, word, word};
  }
}

/// Slots outside a sequence may hold anything, and no weight of zero would undo a NaN.
template <typename PlaceOf>
__device__ void clear_rows_outside(int begin, int end, int rows, int pitch, PlaceOf place_of) {
#pragma unroll 1
  for (int at = 2 * lane_index(); at < rows * pitch; at += 2 * kWarp) {
    if (at < begin * pitch || at >= end * pitch) *reinterpret_cast<uint16_t*>(place_of(at)) = 0;
  }
}

/// `Lanes` share a row: the four of a quad for a scored one, or one of each quad for a mixed one.
template <typename Layout, int Dim, int Lanes>
class PageReader {
  using Levels = typename Layout::Levels;
  static constexpr ScaleRule kRule = Layout::kRule;
  static constexpr PartLayout kRow{kRule, Dim, Levels::kBits};
  static constexpr bool kGgml = kRow.scales.ggml_blocks;
  static constexpr int kRowBytes = kRow.bytes();
  static constexpr int kScaleOffset = kRow.scale_offset(0);
  static constexpr int kScaleBytes = kRow.scales.bytes;
  static constexpr int kGgmlBlockBytes = kRow.scale_offset(1);
  static constexpr int kGroup = kRow.group;
  static constexpr bool kIsSwizzled = kRule == ScaleRule::none;
  static constexpr int kTableBytes = Levels::kTableEntries * kTableEntryBytes;

 public:
  static constexpr int kLargestTileBytes =
      kIsSwizzled ? kPageUnit * kRowBytes : room_for_tile(kPageUnit * kRowBytes);

  static void describe(SideJob& side, const FittedCodec* /*codec*/) {
    side.query_type = operand_type<Layout>(side);
    side.order = {0, kGgml && Levels::kBits == 4};
    for (int i = 0; i < 8; ++i) side.order.among_eight |= Levels::code_at(i) << 4 * i;
    side.table_bytes = kTableBytes;
    side.tile_bytes = kLargestTileBytes;
  }
  __device__ static int tile_bytes(const SideJob& /*side*/) { return kLargestTileBytes; }
  __device__ static int table_bytes(const SideJob& /*side*/) { return kTableBytes; }

  __device__ static void fill_table(const SideJob& side, uint8_t* table) {
    if constexpr (kTableBytes > 0) {
      const float* levels = side.tables + side.format.parts[0].levels;
      fill_entries(table, Levels::kTableEntries, [=](int i) { return Levels::entry(levels, i); });
    }
  }

  __device__ __forceinline__ PageReader(const SideJob& side, int kv_head, const uint8_t* table)
      : head_(side.pool.vector(kv_head, 0)),
        own_byte_(pinned(16 * lane_index())),
        own_start_(pinned(reinterpret_cast<uint64_t>(head_) + own_byte_)),
        table_(table),
        row_bytes_(Levels::kCode == Code::none ? 2 * side.channels : kRowBytes) {}

  /// Unquantized rows may be shorter than `Dim`, and are then filled up with zeros.
  template <typename Ring>
  __device__ __forceinline__ void fetch(const Ring& /*ring*/, const Unit (&units)[1],
                                        uint32_t page_stride, uint8_t* tile) const {
    if constexpr (!kIsSwizzled)
      return fetch_as_they_lie(units[0].byte(page_stride, kRowBytes), tile);
    const uint8_t* rows = head_ + units[0].byte(page_stride, row_bytes_);
    constexpr int kRoundBytes = 16 * kWarp;
    const int own_row = 16 * lane_index() / kRowBytes;
    const int own_byte = 16 * lane_index() % kRowBytes;
    unrolled<kRowBytes / kWarp>([&](int round) {
      const int skipped = round * kRoundBytes / kRowBytes;
      const int byte = own_byte + round * kRoundBytes % kRowBytes;
      copy_async(tile + (swizzled<kRowBytes>(own_byte_) ^ swizzled<kRowBytes>(round * kRoundBytes)),
                 rows + (own_row * row_bytes_ + byte) + skipped * row_bytes_, byte < row_bytes_);
    });
  }
  __device__ static void clear_outside(int begin, int end, uint8_t* tile) {
    clear_rows_outside(begin, end, kPageUnit, kRowBytes, [=](int byte) {
      return tile + (kIsSwizzled ? swizzled<kRowBytes>(byte) : byte);
    });
  }

  /// `Count` levels of a row, from a multiple of `Count`, which is at most a ggml block.
  template <int Count>
  __device__ __forceinline__ void read(const uint8_t* tile, int row, int first,
                                       uint32_t (&pairs)[Count / 2]) const {
    constexpr int kBytes = Count * Levels::kBits / 8;
    constexpr int kWords = ceil_div(kBytes, 4);
    const int block = first / kGgmlBlock;
    const int at =
        row * kRowBytes + first / Count * kBytes + (kGgml ? kScaleBytes * (block + 1) : 0);
    uint32_t words[kWords];
    if constexpr (kIsSwizzled) {
      constexpr int kAtOnce = kBytes < kChunkBytes ? kBytes : kChunkBytes;
      unrolled<kBytes / kAtOnce>([&](int i) {
        load_words<kAtOnce / 4, kAtOnce>(tile + (swizzled<kRowBytes>(at) ^ i * kChunkBytes),
                                         words + 4 * i);
      });
    } else if constexpr (kRowBytes % 4 == 0 && kBytes % 4 == 0 && !kGgml) {
      load_words<kWords, (kRowBytes | kBytes) & -(kRowBytes | kBytes)>(tile + at, words);
    } else {
      load_unaligned_words<kWords>(tile, at, words);
    }
    Levels::template expand<Count>(words, table_, pairs);
    if constexpr (kGroup < Dim) {
      unrolled<Count / 2>([&](int i) {
        const uint32_t step = group_step(tile, row, first / kGroup + 2 * i / kGroup);
        pairs[i] = fma_half2(pairs[i], step, kNegativeZeros);
      });
    }
  }

  __device__ __forceinline__ static TokenScale scale(const uint8_t* tile, int which) {
    const int row = own_token(which);
    if constexpr (kRule == ScaleRule::none || kGroup < Dim) return {Levels::kGain};
    if constexpr (kRule == ScaleRule::abs_max) {
      return {Levels::kGain *
              *reinterpret_cast<const float*>(tile + row * kRowBytes + kScaleOffset)};
    }
    const float step = fabsf(from_float16(half_at(tile, row, kScaleOffset)));
    if constexpr (kRule == ScaleRule::min_max)
      return {step,
              fmaf(step, Levels::kMidpoint, from_float16(half_at(tile, row, kScaleOffset + 2)))};
    return {step};
  }

 private:
  /// A tile has as many pieces of 16 bytes as a row has bytes.
  __device__ __forceinline__ void fetch_as_they_lie(uint64_t byte, uint8_t* tile) const {
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    const auto* from = reinterpret_cast<const uint4*>(own_start_ + byte);
    auto* to = reinterpret_cast<uint4*>(tile + own_byte_);
    unrolled<ceil_div(kRowBytes, kWarp)>([&](int round) {
      const int left = kRowBytes - round * kWarp;
      if (left >= kWarp || own_byte_ < 16 * left)
        copy_async(to + round * kWarp, from + round * kWarp);
    });
  }

  __device__ __forceinline__ static uint16_t half_at(const uint8_t* tile, int row, int byte) {
    return *reinterpret_cast<const uint16_t*>(tile + row * kRowBytes + byte);
  }
  /// As a pair. NVFP4's is E4M3, with no sign, and comes out at 1/256 of its size; see `E4m3`.
  __device__ __forceinline__ static uint32_t group_step(const uint8_t* tile, int row, int group) {
    if constexpr (kGgml) return half_at(tile, row, group * kGgmlBlockBytes) * kBothHalves;
    return tile[row * kRowBytes + kScaleOffset + group] * (kBothHalves << 7);
  }

  const uint8_t* head_;
  // Of this lane's first piece of 16 bytes: in a tile, and in the pool.
  int own_byte_;
  uint64_t own_start_;
  const uint8_t* table_;
  int row_bytes_;
};

}  // namespace kvlens::gpu
