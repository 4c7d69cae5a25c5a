#pragma once

// Brings 16 tokens of one side from their page to shared memory, and from there to registers.

#include "core/runtime/codec/stages/quantizer.h"
#include "gpu/kernels/attend/folds.cuh"
#include "gpu/kernels/attend/job.cuh"
#include "gpu/kernels/attend/levels.cuh"

namespace kvlens::gpu {

/// The codecs of one layout. Static scales are folded into the queries and the outputs, and so
/// count as `ScaleRule::none`.
template <typename LevelKind, ScaleRule Rule>
struct Layout {
  using Levels = LevelKind;
  static constexpr ScaleRule kRule = Rule;
  static constexpr bool kGgml = storage_of(Rule).ggml_blocks;
  static constexpr bool kCentred = Rule == ScaleRule::best_fit;

  static Features supported() {
    Features features{Folds::features(), Levels::kCode, Rule, QuantizerFeature::channel_groups};
    if (Rule == ScaleRule::none)
      features |= {ScaleRule::calibrated, ScaleRule::fastdeploy_calibrated};
    if (Rule == ScaleRule::norm) features |= QuantizerFeature::norm_correction;
    if (kCentred) features |= Features::transforms<Centre>();
    return features;
  }

  static bool matches(const FittedCodec* codec) {
    if (codec == nullptr) return Levels::kCode == Code::none;
    const Part& part = codec->stages.parts[0];
    return supported().includes(codec->features) && part.bits == Levels::kBits && part.bias == 0 &&
           (kGgml || part.groups <= 1) &&
           (!kCentred || codec->features.includes(Features::transforms<Centre>()));
  }

  static ChannelOrder order() {
    ChannelOrder order{0, kGgml && Levels::kBits == 4};
    for (int i = 0; i < 8; ++i) order.among_eight |= Levels::code_at(i) << 4 * i;
    return order;
  }
};

/// x = step · level + offset, or for a centred codec, x = step · level + offset · mean.
struct TokenScale {
  float step = 1;
  float offset = 0;
};

template <typename Layout, int Dim>
struct PageReader {
  using Levels = typename Layout::Levels;
  static constexpr ScaleRule kRule = Layout::kRule;
  static constexpr PartLayout kRow{kRule, Dim, Levels::kBits};
  static constexpr int kRowBytes = kRow.bytes();
  static constexpr int kScaleOffset = kRow.scale_offset(0);
  static constexpr int kScaleBytes = kRow.scales.bytes;
  static constexpr int kGgmlBlockBytes = kRow.scale_offset(1);
  /// Rows with no scale would all start in one bank.
  static constexpr bool kPadded = kRule == ScaleRule::none;
  static constexpr int kPitch = kRowBytes + (kPadded ? 16 : 0);
  /// With a gap, since unaligned reads reach into their neighbours.
  static constexpr int kTileBytes = kPageUnit * kPitch + 16;
  static constexpr int kTableBytes = Levels::kTableEntries * kTableEntryBytes;

  __device__ static void fill_table(const DeviceCodec& codec, uint8_t* table) {
    if constexpr (kTableBytes > 0) {
      for (int i = thread_index(); i < kTableBytes / 16; i += static_cast<int>(blockDim.x)) {
        const uint32_t entry =
            Levels::entry(codec.tables + codec.format.parts[0].levels, i / (kTableEntryBytes / 16));
        reinterpret_cast<uint4*>(table)[i] = {entry, entry, entry, entry};
      }
    }
  }

  /// Unquantized rows may be shorter than `Dim`, and are then filled up with zeros.
  __device__ __forceinline__ static void fetch(const uint8_t* head, int row_bytes, uint32_t slot,
                                               uint8_t* tile) {
    if (Levels::kCode != Code::none) row_bytes = kRowBytes;
    const uint8_t* rows = head + uint64_t{slot} * static_cast<uint32_t>(row_bytes);
    const int at = 16 * lane_index();
    unrolled<ceil_div(kRowBytes, kWarp)>([&](int round) {
      constexpr int kRoundBytes = 16 * kWarp;
      if constexpr (kPadded) {
        const int row = at / kRowBytes;
        const int byte = at % kRowBytes;
        const int skipped = round * (kRoundBytes / kRowBytes);
        copy_async(tile + row * kPitch + byte + skipped * kPitch,
                   rows + (row * row_bytes + byte) + skipped * row_bytes, byte < row_bytes);
      } else if (lane_index() < kRowBytes - round * kWarp) {
        copy_async(tile + at + round * kRoundBytes, rows + at + round * kRoundBytes);
      }
    });
  }

  /// Slots outside a sequence may hold anything, and no weight of zero would undo a NaN.
  __device__ static void clear_outside(int begin, int end, uint8_t* tile) {
#pragma unroll 1
    for (int at = 2 * lane_index(); at < kPageUnit * kPitch; at += 2 * kWarp) {
      if (at < begin * kPitch || at >= end * kPitch) *reinterpret_cast<uint16_t*>(tile + at) = 0;
    }
  }

  /// `Count` levels of a row, from a multiple of `Count`, which is at most a ggml block.
  template <int Count>
  __device__ __forceinline__ static void read(const uint8_t* tile, int row, int first,
                                              const uint8_t* table, uint32_t (&pairs)[Count / 2]) {
    constexpr int kBytes = Count * Levels::kBits / 8;
    constexpr int kWords = ceil_div(Levels::kLeadingBits / 8 + kBytes, 4);
    const int block = first / kGgmlBlock;
    const int at = row * kPitch + first / Count * kBytes +
                   (Layout::kGgml ? kScaleBytes * (block + 1) : 0) - Levels::kLeadingBits / 8;
    uint32_t words[kWords];
    if constexpr (kPitch % 4 == 0 && kBytes % 4 == 0 && !Layout::kGgml &&
                  Levels::kLeadingBits == 0) {
      load_words<kWords, (kPitch | kBytes) & -(kPitch | kBytes)>(tile + at, words);
    } else {
      load_unaligned_words<kWords>(tile, at, words);
    }
    if (Levels::kLeadingBits > 0 && first == 0) words[0] &= ~0U << Levels::kLeadingBits;
    Levels::template expand<Count>(words, table, pairs);
    if constexpr (Layout::kGgml) {
      const uint32_t step = half_at(tile, row, block * kGgmlBlockBytes) * kBothHalves;
      unrolled<Count / 2>([&](int i) { pairs[i] = fma_half2(pairs[i], step, kNegativeZeros); });
    }
  }

  __device__ __forceinline__ static TokenScale scale(const uint8_t* tile, int row) {
    if constexpr (kRule == ScaleRule::none || Layout::kGgml) return {Levels::kGain};
    if constexpr (kRule == ScaleRule::abs_max) {
      return {Levels::kGain * *reinterpret_cast<const float*>(tile + row * kPitch + kScaleOffset)};
    }
    const uint16_t stored = half_at(tile, row, kScaleOffset);
    const float step = fabsf(from_float16(stored));
    if constexpr (kRule == ScaleRule::min_max)
      return {step,
              fmaf(step, Levels::kMidpoint, from_float16(half_at(tile, row, kScaleOffset + 2)))};
    return {step, Layout::kCentred && (stored & stages::kTransformFlag) == 0 ? 1.0F : 0.0F};
  }

 private:
  __device__ __forceinline__ static uint16_t half_at(const uint8_t* tile, int row, int byte) {
    return *reinterpret_cast<const uint16_t*>(tile + row * kPitch + byte);
  }
};

}  // namespace kvlens::gpu
