#pragma once

// Between a strip's codes and its bytes in a row; byte_layout.h says where they lie.

#include "core/runtime/codec/stages/bit_stream.h"
#include "gpu/kernels/strips/tiles.cuh"

namespace kvlens::gpu {

/// 32 codes of N bits fill N words.
using PackedStrip = uint32_t[8];

class StripPacking {
 public:
  __device__ StripPacking(const StagedFormat& format, const TileWalk& walk)
      : bits_(format.parts[0].bits),
        splits_nibbles_(format.parts[0].scales.ggml_blocks && bits_ < 8) {
    const Part& part = format.parts[0];
    const bool is_block = part.scales.ggml_blocks;
    scale_bytes_ = walk.channels != 0 && !format.scales_channels ? part.scales.bytes : 0;
    if (part.scales.group == kStrip / 2 && __popc(walk.channels) > part.group) scale_bytes_ *= 2;
    scale_byte_ = part.scale_offset(walk.channel / part.group);
    first_byte_ = is_block ? scale_byte_ + scale_bytes_ : walk.channel / 8 * bits_;
    code_bytes_ =
        code_bytes(is_block && walk.channels != 0 ? kStrip : __popc(walk.channels), bits_);
    alignment_ = format.block.row_bytes | (is_block ? scale_bytes_ : 0);
    leads_group_ = walk.channel % part.group == 0;
  }

  __device__ __forceinline__ void pack(const StripCodes& codes, PackedStrip& words) const {
    with_layout([&](auto bits, auto nibbles) {
      constexpr int kBits = decltype(bits)::value;
      unrolled<8>([&](int i) { words[i] = 0; });
      each_value([&](int i) {
        const auto code = static_cast<uint32_t>(codes[i]);
        if constexpr (decltype(nibbles)::value) {
          words[nibble_at<kBits>(i) / 32] += (code & 0xFU) << nibble_at<kBits>(i) % 32;
          if (kBits == 5) words[0] += code >> 4 << i;
        } else {
          words[i * kBits / 32] += code << i * kBits % 32;
          if (i * kBits % 32 + kBits > 32) words[(i + 1) * kBits / 32] = code >> (-i * kBits & 31);
        }
      });
    });
  }

  __device__ __forceinline__ void unpack(const PackedStrip& words, StripCodes& codes) const {
    with_layout([&](auto bits, auto nibbles) {
      constexpr int kBits = decltype(bits)::value;
      each_value([&](int i) {
        uint32_t code = moved_bits(words, i * kBits, kBits, 0) & ((1U << kBits) - 1);
        if constexpr (decltype(nibbles)::value) {
          code = moved_bits(words, nibble_at<kBits>(i), 4, 0) & 0xFU;
          if (kBits == 5) code |= moved_bits(words, i, 1, 4) & 0x10U;
        }
        codes[i] = static_cast<int32_t>(code);
      });
    });
  }

  __device__ __forceinline__ void store(const PackedStrip& words, uint32_t scale,
                                        uint8_t* row) const {
    uint8_t* to = row + first_byte_;
    if (moves_in(4, to)) {
      unrolled<8>([&](int i) {
        if (i < bits_) reinterpret_cast<uint32_t*>(to)[i] = words[i];
      });
    } else if (moves_in(2, to)) {
      unrolled<16>([&](int i) {
        if (i / 2 < bits_)
          reinterpret_cast<uint16_t*>(to)[i] = static_cast<uint16_t>(words[i / 2] >> i % 2 * 16);
      });
    } else {
      unrolled<8>([&](int i) { store_bytes(to + 4 * i, words[i], code_bytes_ - 4 * i); });
    }
    if (leads_group_) store_bytes(row + scale_byte_, scale, scale_bytes_);
  }

  /// Each returns the stored scale. The first reads exactly the strip's bytes.
  __device__ __forceinline__ uint32_t load(const uint8_t* row, PackedStrip& words) const {
    const uint8_t* from = row + first_byte_;
    if (moves_in(4, from)) {
      unrolled<8>(
          [&](int i) { words[i] = i < bits_ ? reinterpret_cast<const uint32_t*>(from)[i] : 0; });
    } else {
      unrolled<8>(
          [&](int i) { words[i] = load_bytes<uint32_t>(from + 4 * i, code_bytes_ - 4 * i); });
    }
    return load_bytes<uint32_t>(row + scale_byte_, scale_bytes_);
  }
  __device__ __forceinline__ uint32_t load(const uint8_t* tile, int row, PackedStrip& words) const {
    load_unaligned_words<8>(tile, code_bytes_ > 0 ? row + first_byte_ : 0, words);
    return load_bytes<uint32_t>(tile + row + scale_byte_, scale_bytes_);
  }

 private:
  /// Whether the strip is whole and made of such pieces, as those of all other lanes are then too.
  __device__ bool moves_in(int piece_bytes, const uint8_t* start) const {
    return code_bytes_ == 4 * bits_ &&
           (reinterpret_cast<uintptr_t>(start) | alignment_) % piece_bytes == 0;
  }

  template <int Bits>
  __device__ static constexpr int nibble_at(int i) {
    return (Bits - 4) * kStrip + i % 16 * 8 + i / 16 * 4;
  }

  /// Calls `use` with the width, and whether the layout is ggml's, as compile-time constants.
  template <int Bits = 1, typename Use>
  __device__ __forceinline__ void with_layout(Use use) const {
    if constexpr (Bits < 8) {
      if (bits_ != Bits) return with_layout<Bits + 1>(use);
    }
    if constexpr (Bits == 4 || Bits == 5) {
      if (splits_nibbles_) return use(std::integral_constant<int, Bits>(), std::true_type());
    }
    use(std::integral_constant<int, Bits>(), std::false_type());
  }

  int bits_;
  bool splits_nibbles_;
  int scale_bytes_;
  int scale_byte_;
  int first_byte_;
  int code_bytes_;
  unsigned alignment_;
  bool leads_group_;
};

}  // namespace kvlens::gpu
