#pragma once

// The formats whose numbers follow each other in a row with nothing between them.

#include <ggml_tables.h>

#include <type_traits>

#include "core/base/float_formats.h"

namespace kvlens::formats {

constexpr int kOctet = 8;

/// Eight adjacent numbers of a row: what one call of a decoder, and one CUDA thread, gives.
struct Octet {
  float values[kOctet];
};

/// The octet from number `i` of a block on. `i` is a multiple of 8, and 0 in a shorter block.
using Decoder = Octet(const uint8_t* block, unsigned i, const GgmlTables& tables);

template <typename Value>
KVLENS_PORTABLE Octet octet_of(const Value& value) {
  Octet octet;
  for (int j = 0; j < kOctet; ++j) octet.values[j] = static_cast<float>(value(j));
  return octet;
}

/// On the GPU, the address must be a multiple of the type's alignment.
template <typename Item>
KVLENS_PORTABLE Item load(const uint8_t* address) {
#ifdef __CUDA_ARCH__
  return *reinterpret_cast<const Item*>(address);
#else
  Item item;
  memcpy(&item, address, sizeof item);
  return item;
#endif
}

/// Lets the GPU read an octet's items with one instruction.
template <typename Item>
struct alignas(sizeof(Item) == 1 ? 8 : 16) Eight {
  Item items[kOctet];
};

/// `float8_e4m3fn`, whose largest code is NaN.
KVLENS_PORTABLE float from_e4m3(uint8_t code) {
  return (code & 0x7F) == 0x7F ? float_from_bits(0x7FC00000U) : e4m3_level(code);
}
KVLENS_PORTABLE float from_e5m2(uint8_t code) { return e5m2_level(code); }

/// 2^(code - 127)
KVLENS_PORTABLE float from_e8m0(uint8_t code) {
  return float_from_bits(code == 0 ? 1U << 22 : uint32_t{code} << 23);
}

template <typename Number>
KVLENS_PORTABLE Octet numbers(const uint8_t* block, unsigned /*i*/, const GgmlTables& /*tables*/) {
  const auto stored = load<Eight<Number>>(block);
  return octet_of([&](int j) { return stored.items[j]; });
}

template <typename Code, float (*kWiden)(Code)>
KVLENS_PORTABLE Octet floats(const uint8_t* block, unsigned /*i*/, const GgmlTables& /*tables*/) {
  const auto stored = load<Eight<Code>>(block);
  return octet_of([&](int j) { return kWiden(stored.items[j]); });
}

/// Unsigned integers, the first in the lowest bits.
template <int kBits>
KVLENS_PORTABLE Octet codes(const uint8_t* block, unsigned /*i*/, const GgmlTables& /*tables*/) {
  std::conditional_t<(kBits > 4), uint64_t, uint32_t> word = 0;
  if constexpr (kBits == 4) {
    word = load<uint32_t>(block);
  } else {
    for (int k = 0; k < kBits; ++k) word |= decltype(word){block[k]} << (8 * k);
  }
  return octet_of(
      [&](int j) { return static_cast<int>(word >> (kBits * j)) & ((1 << kBits) - 1); });
}

/// FP4, the first number in the low half of a byte.
KVLENS_PORTABLE Octet e2m1(const uint8_t* block, unsigned /*i*/, const GgmlTables& /*tables*/) {
  constexpr uint32_t kDoubledLevels = 0xC8643210U;  // four bits each
  const auto word = load<uint32_t>(block);
  return octet_of([&](int j) {
    const uint32_t code = word >> (4 * j);
    const auto doubled = static_cast<int>((kDoubledLevels >> (4 * (code & 7))) & 15);
    return float_from_bits(bits_of(0.5F * static_cast<float>(doubled)) | ((code & 8) << 28));
  });
}

}  // namespace kvlens::formats
