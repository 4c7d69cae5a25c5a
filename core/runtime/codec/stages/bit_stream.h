#pragma once

// Little-endian words, and streams of codes with the least significant bit first.

#include <cstddef>

#include "core/runtime/codec/format/byte_layout.h"

namespace kvlens {

/// Codes are packed eight at a time, since eight codes of any width fill whole bytes.
constexpr int kCodesPerChunk = 8;

/// Writes exactly `count` bytes, so that the last code never reaches past its buffer.
template <typename Word>
KVLENS_PORTABLE void store_bytes(uint8_t* to, Word word, int count) {
  for (int i = 0; i < static_cast<int>(sizeof word); ++i) {
    if (i < count) to[i] = static_cast<uint8_t>(word >> (8 * i));
  }
}

template <typename Word>
KVLENS_PORTABLE Word load_bytes(const uint8_t* from, int count) {
  Word word = 0;
  for (int i = 0; i < static_cast<int>(sizeof word); ++i) {
    if (i < count) word |= Word{from[i]} << (8 * i);
  }
  return word;
}

/// How many bytes the chunk with this index has in a vector; zero or less beyond its end.
KVLENS_PORTABLE int chunk_bytes(const PartLayout& part, int chunk) {
  const int left = code_bytes(part.dim, part.bits) - chunk * part.bits;
  return left < part.bits ? left : part.bits;
}

/// Packs eight codes into an encoded vector, least significant bit first.
KVLENS_PORTABLE void store_chunk(const PartLayout& part, int chunk, const int32_t* codes,
                                 uint8_t* vector) {
  uint64_t word = 0;
  for (int i = 0; i < kCodesPerChunk; ++i) {
    word |= uint64_t{static_cast<uint32_t>(codes[i])} << (i * part.bits);
  }
  store_bytes(vector + ptrdiff_t{chunk} * part.bits, word, chunk_bytes(part, chunk));
}

KVLENS_PORTABLE void load_chunk(const PartLayout& part, int chunk, const uint8_t* vector,
                                int32_t* codes) {
  const auto word =
      load_bytes<uint64_t>(vector + ptrdiff_t{chunk} * part.bits, chunk_bytes(part, chunk));
  for (int i = 0; i < kCodesPerChunk; ++i) {
    codes[i] = static_cast<int32_t>(word >> (i * part.bits)) & ((1 << part.bits) - 1);
  }
}

}  // namespace kvlens
