#pragma once

// Between a part's codes, one to a byte, and their place in a row.

#include "core/runtime/codec/stages/bit_stream.h"
#include "core/runtime/codec/stages/short_trellis.h"

namespace kvlens::stages {

/// Calls `visit(stream, chunk, bytes, first_channel)` for each chunk of a part's streams.
template <typename Team, typename Byte, typename Visit>
KVLENS_PORTABLE void for_each_chunk(const Team& team, const Workspace& at, const Part& part,
                                    Byte* bytes, Visit visit) {
  team.each(ceil_div(part.dim, kCodesPerChunk), [&](int chunk) {
    const int channel = chunk * kCodesPerChunk;
    if (!at.is_graded()) return visit(part, chunk, bytes, channel);
    const int left = part.dim - channel / kGradedGroup * kGradedGroup;
    const PartLayout group(part.scale, left < kGradedGroup ? left : kGradedGroup,
                           at.bits_at(part, channel));
    const int start = static_cast<int>(at.grade(at.format.grades.first_byte, channel));
    visit(group, channel % kGradedGroup / kCodesPerChunk, bytes - part.first_byte + start, channel);
  });
}

/// Packs the codes from the channel `first` on, as far as there are any.
template <typename CodeAt>
KVLENS_PORTABLE void pack_chunk(const PartLayout& stream, int chunk, uint8_t* to, int first,
                                int dim, CodeAt code_at) {
  int32_t codes[kCodesPerChunk];
  for (int i = 0; i < kCodesPerChunk; ++i) codes[i] = first + i < dim ? code_at(first + i) : 0;
  store_chunk(stream, chunk, codes, to);
}

/// One stream, least significant bit first.
template <typename Team, typename CodeAt>
KVLENS_PORTABLE void pack_stream(const Team& team, const PartLayout& part, CodeAt code_at,
                                 uint8_t* to) {
  team.each(ceil_div(part.dim, kCodesPerChunk), [&](int chunk) {
    pack_chunk(part, chunk, to, chunk * kCodesPerChunk, part.dim, code_at);
  });
}

/// In a ggml block of under 8 bits, byte j holds the low nibbles of values j and j + 16. Any fifth
/// bits come before those, as a stream.
template <typename Team>
KVLENS_PORTABLE void pack(const Team& team, const Workspace& at, const Part& part, uint8_t* to) {
  if (part.code == Code::short_trellis) return pack_planes(team, at, part, to);
  const uint8_t* codes = at.codes + part.first_channel;
  if (!part.scales.ggml_blocks) {
    return for_each_chunk(
        team, at, part, to, [&](const PartLayout& stream, int chunk, uint8_t* bytes, int first) {
          pack_chunk(stream, chunk, bytes, first, part.dim, [=](int c) { return codes[c]; });
        });
  }

  const int bits = part.bits;
  const int fifth_bytes = bits == 5 ? kGgmlBlock / 8 : 0;
  for (int group = 0; group < part.groups; ++group) {
    uint8_t* block = to + part.ggml_codes_offset(group);
    const auto code = [=, first = group * kGgmlBlock, dim = part.dim](int i) {
      return first + i < dim ? codes[first + i] : 0;
    };
    team.each(code_bytes(kGgmlBlock, bits), [=](int byte) {
      int value = 0;
      if (byte < fifth_bytes) {
        for (int bit = 0; bit < 8; ++bit) value |= (code(8 * byte + bit) >> 4) << bit;
      } else {
        const int j = byte - fifth_bytes;
        value = bits == 8 ? code(j) : (code(j) & 0xF) | (code(j + kGgmlBlock / 2) & 0xF) << 4;
      }
      block[byte] = static_cast<uint8_t>(value);
    });
  }
}

template <typename Team>
KVLENS_PORTABLE void unpack(const Team& team, const Workspace& at, const Part& part,
                            const uint8_t* from) {
  if (part.code == Code::short_trellis) return unpack_planes(team, at, part, from);
  uint8_t* codes = at.codes + part.first_channel;
  if (!part.scales.ggml_blocks) {
    return for_each_chunk(
        team, at, part, from,
        [&](const PartLayout& stream, int chunk, const uint8_t* bytes, int first) {
          int32_t eight[kCodesPerChunk];
          load_chunk(stream, chunk, bytes, eight);
          for (int i = 0; i < kCodesPerChunk; ++i) {
            if (first + i < part.dim) codes[first + i] = static_cast<uint8_t>(eight[i]);
          }
        });
  }
  const int bits = part.bits;
  for (int group = 0; group < part.groups; ++group) {
    const uint8_t* block = from + part.ggml_codes_offset(group);
    const uint8_t* nibbles = block + (bits == 5 ? kGgmlBlock / 8 : 0);
    team.each(kGgmlBlock, [=](int i) {
      int code = bits == 8 ? block[i] : (nibbles[i % 16] >> (i / 16 * 4)) & 0xF;
      if (bits == 5) code |= ((block[i / 8] >> (i % 8)) & 1) << 4;
      codes[group * kGgmlBlock + i] = static_cast<uint8_t>(code);
    });
  }
}

}  // namespace kvlens::stages
