#pragma once

// ggml's quantized types. Each comment lists a block's fields under ggml's names, with their bytes.
// `d`, `dmin` and `m` are float16. Products keep the gguf package's order, and so its rounding.

#include "core/model/formats/plain_decoders.h"

namespace kvlens::formats {

KVLENS_PORTABLE float half_at(const uint8_t* address) {
  return from_float16(load<uint16_t>(address));
}

/// Blocks promise no more than an even address.
KVLENS_PORTABLE uint32_t word_at(const uint8_t* address) {
  return load<uint16_t>(address) | uint32_t{load<uint16_t>(address + 2)} << 16;
}

/// Field `i` of an array that fills each byte from its lowest bits.
template <unsigned kBits>
KVLENS_PORTABLE int field(const uint8_t* bytes, unsigned i) {
  return (bytes[i * kBits / 8] >> (i * kBits % 8)) & ((1 << kBits) - 1);
}

/// Field `i + j` of an array in runs of `kRun` bytes. A run's lowest bits come first, then the
/// next.
template <unsigned kBits, unsigned kRun>
KVLENS_PORTABLE int striped(const uint8_t* bytes, unsigned i, int j = 0) {
  constexpr unsigned kPerRun = kRun * 8 / kBits;
  const uint8_t* first = bytes + i / kPerRun * kRun + i % kRun;
  return (first[j] >> (i % kPerRun / kRun * kBits)) & ((1 << kBits) - 1);
}

/// scale · level(j)
template <typename Level>
KVLENS_PORTABLE Octet times(float scale, const Level& level) {
  return octet_of([&](int j) { return scale * static_cast<float>(level(j)); });
}

/// scale · level(j) + offset
template <typename Level>
KVLENS_PORTABLE Octet affine(float scale, float offset, const Level& level) {
  return octet_of([&](int j) { return scale * static_cast<float>(level(j)) + offset; });
}

/// d, qs[16]
KVLENS_PORTABLE Octet q1_0(const uint8_t* b, unsigned i, const GgmlTables& /*tables*/) {
  return times(half_at(b), [&](int j) { return 2 * field<1>(b + 2 + i / 8, j) - 1; });
}

/// d, qs[16]
KVLENS_PORTABLE Octet q2_0(const uint8_t* b, unsigned i, const GgmlTables& /*tables*/) {
  return times(half_at(b), [&](int j) { return field<2>(b + 2 + i / 4, j) - 1; });
}

/// d, qs[16]
KVLENS_PORTABLE Octet q4_0(const uint8_t* b, unsigned i, const GgmlTables& /*tables*/) {
  return times(half_at(b), [&](int j) { return striped<4, 16>(b + 2, i, j) - 8; });
}

/// d, m, qs[16]
KVLENS_PORTABLE Octet q4_1(const uint8_t* b, unsigned i, const GgmlTables& /*tables*/) {
  return affine(half_at(b), half_at(b + 2), [&](int j) { return striped<4, 16>(b + 4, i, j); });
}

/// qh[4], qs[16]
KVLENS_PORTABLE int five_bits(const uint8_t* qh, unsigned i, int j) {
  return striped<4, 16>(qh + 4, i, j) | field<1>(qh + i / 8, j) << 4;
}

/// d, qh[4], qs[16]
KVLENS_PORTABLE Octet q5_0(const uint8_t* b, unsigned i, const GgmlTables& /*tables*/) {
  return times(half_at(b), [&](int j) { return five_bits(b + 2, i, j) - 16; });
}

/// d, m, qh[4], qs[16]
KVLENS_PORTABLE Octet q5_1(const uint8_t* b, unsigned i, const GgmlTables& /*tables*/) {
  return affine(half_at(b), half_at(b + 2), [&](int j) { return five_bits(b + 4, i, j); });
}

/// d, qs[32]
KVLENS_PORTABLE Octet q8_0(const uint8_t* b, unsigned i, const GgmlTables& /*tables*/) {
  const uint8_t* qs = b + 2 + i;
  return times(half_at(b), [&](int j) { return static_cast<int8_t>(qs[j]); });
}

/// scales[16], qs[64], d, dmin
KVLENS_PORTABLE Octet q2_k(const uint8_t* b, unsigned i, const GgmlTables& /*tables*/) {
  const int scales = b[i / 16];
  return affine(half_at(b + 80) * static_cast<float>(scales & 15),
                -(half_at(b + 82) * static_cast<float>(scales >> 4)),
                [&](int j) { return striped<2, 32>(b + 16, i, j); });
}

/// hmask[32], qs[64], scales[12], d
KVLENS_PORTABLE Octet q3_k(const uint8_t* b, unsigned i, const GgmlTables& /*tables*/) {
  const int scale = (striped<4, 8>(b + 96, i / 16) | striped<2, 4>(b + 104, i / 16) << 4) - 32;
  return times(half_at(b + 108) * static_cast<float>(scale), [&](int j) {
    return (striped<2, 32>(b + 32, i, j) | striped<1, 32>(b, i, j) << 2) - 4;
  });
}

/// d, dmin, scales[12]: a 6-bit scale and a 6-bit minimum for each 32 numbers.
template <typename Level>
KVLENS_PORTABLE Octet with_scale_and_min(const uint8_t* b, unsigned i, const Level& level) {
  const uint8_t* s = b + 4 + i / 32 % 4;
  const int scale = i < 128 ? s[0] & 63 : (s[8] & 15) | (s[0] >> 6) << 4;
  const int minimum = i < 128 ? s[4] & 63 : (s[8] >> 4) | (s[4] >> 6) << 4;
  return affine(half_at(b) * static_cast<float>(scale),
                -(half_at(b + 2) * static_cast<float>(minimum)), level);
}

/// d, dmin, scales[12], qs[128]
KVLENS_PORTABLE Octet q4_k(const uint8_t* b, unsigned i, const GgmlTables& /*tables*/) {
  return with_scale_and_min(b, i, [&](int j) { return striped<4, 32>(b + 16, i, j); });
}

/// d, dmin, scales[12], qh[32], qs[128]
KVLENS_PORTABLE Octet q5_k(const uint8_t* b, unsigned i, const GgmlTables& /*tables*/) {
  return with_scale_and_min(b, i, [&](int j) {
    return striped<4, 32>(b + 48, i, j) | striped<1, 32>(b + 16, i, j) << 4;
  });
}

/// ql[128], qh[64], scales[16], d
KVLENS_PORTABLE Octet q6_k(const uint8_t* b, unsigned i, const GgmlTables& /*tables*/) {
  const auto scale = static_cast<int8_t>(b[192 + i / 16]);
  return times(half_at(b + 208) * static_cast<float>(scale), [&](int j) {
    return (striped<4, 64>(b, i, j) | striped<2, 32>(b + 128, i, j) << 4) - 32;
  });
}

/// qs[48], qh[4], d. A byte is a fraction of 256 whose digits in base 3 are five numbers, or four
/// in qh. They are striped in runs of 32, 16 and 4 bytes.
KVLENS_PORTABLE Octet tq1_0(const uint8_t* b, unsigned i, const GgmlTables& /*tables*/) {
  constexpr uint64_t kPowersOfThree = 0x511B090301;  // a byte each
  const unsigned run_bits = i < 160 ? 5 : i < 240 ? 4 : 2;
  const unsigned first = i < 160 ? i : i < 240 ? i - 160 : i - 240;
  const uint8_t* run = i < 160 ? b : i < 240 ? b + 32 : b + 48;
  return times(half_at(b + 52), [&](int j) {
    const unsigned k = first + j;
    const auto power = static_cast<uint8_t>(kPowersOfThree >> (8 * (k >> run_bits)));
    return (static_cast<uint8_t>(run[k & ((1U << run_bits) - 1)] * power) * 3 >> 8) - 1;
  });
}

/// qs[64], d
KVLENS_PORTABLE Octet tq2_0(const uint8_t* b, unsigned i, const GgmlTables& /*tables*/) {
  return times(half_at(b + 64), [&](int j) { return striped<2, 32>(b, i, j) - 1; });
}

/// e[1], qs[16]. The scale is halved, as the levels are doubled.
KVLENS_PORTABLE Octet mxfp4(const uint8_t* b, unsigned i, const GgmlTables& tables) {
  return times(b[0] == 0 ? 0x1p-128F : from_e8m0(b[0] - 1),
               [&](int j) { return tables.doubled_e2m1_levels[striped<4, 16>(b + 1, i, j)]; });
}

/// d[4], qs[32]. These scales are E4M3 with no sign, and NaN stands for 0.
KVLENS_PORTABLE Octet nvfp4(const uint8_t* b, unsigned i, const GgmlTables& tables) {
  const uint8_t scale = b[i / 16];
  return times(scale == 0x7F ? 0.0F : 0.5F * e4m3_level(scale & 0x7F),
               [&](int j) { return tables.doubled_e2m1_levels[striped<4, 8>(b + 4, i, j)]; });
}

/// d, qs[16]
KVLENS_PORTABLE Octet iq4_nl(const uint8_t* b, unsigned i, const GgmlTables& tables) {
  return times(half_at(b), [&](int j) { return tables.iq4_levels[striped<4, 16>(b + 2, i, j)]; });
}

/// d, scales_h[2], scales_l[4], qs[128]
KVLENS_PORTABLE Octet iq4_xs(const uint8_t* b, unsigned i, const GgmlTables& tables) {
  const int scale = (field<4>(b + 4, i / 32) | field<2>(b + 2, i / 32) << 4) - 32;
  return times(half_at(b) * static_cast<float>(scale),
               [&](int j) { return tables.iq4_levels[striped<4, 16>(b + 8, i, j)]; });
}

/// The eighth sign makes the number of negative ones even.
KVLENS_PORTABLE unsigned with_parity(unsigned bits) {
  const unsigned seven = bits & 127;
  return seven | ((0x6996U >> ((seven ^ (seven >> 4)) & 15)) & 1) << 7;
}

/// A grid's entry as one word, with its first level in the lowest byte.
template <typename Word>
KVLENS_PORTABLE uint64_t grid_entry(const int8_t* grid, unsigned index) {
  return load<Word>(reinterpret_cast<const uint8_t*>(grid) + index * sizeof(Word));
}

KVLENS_PORTABLE int level_in(uint64_t entry, int j) {
  return static_cast<int8_t>(entry >> (8 * j));
}

KVLENS_PORTABLE Octet signed_entry(float scale, uint64_t entry, unsigned signs) {
  return times(scale, [&](int j) { return level_in(entry, j) * ((signs >> j & 1) != 0 ? -1 : 1); });
}

KVLENS_PORTABLE float iq2_scale(const uint8_t* b, unsigned code) {
  return half_at(b) * (0.5F + static_cast<float>(code)) * 0.25F;
}

/// d, then for each 32 numbers 4 entries and a word of 4 × 7 signs and a scale
KVLENS_PORTABLE Octet iq2_xxs(const uint8_t* b, unsigned i, const GgmlTables& tables) {
  const uint8_t* group = b + 2 + i / 32 * 8;
  const uint32_t word = word_at(group + 4);
  return signed_entry(iq2_scale(b, word >> 28),
                      grid_entry<uint64_t>(tables.iq2_xxs_grid, group[i / 8 % 4]),
                      with_parity(word >> (i / 8 % 4 * 7)));
}

/// d, qs[64], scales[8]. Each 16 bits of qs are an entry of 9 bits and 7 signs.
KVLENS_PORTABLE Octet iq2_xs(const uint8_t* b, unsigned i, const GgmlTables& tables) {
  const unsigned code = load<uint16_t>(b + 2 + i / 4);
  return signed_entry(iq2_scale(b, field<4>(b + 66, i / 16)),
                      grid_entry<uint64_t>(tables.iq2_xs_grid, code & 511), with_parity(code >> 9));
}

/// d, qs[32], signs[32], qh[8], scales[8]
KVLENS_PORTABLE Octet iq2_s(const uint8_t* b, unsigned i, const GgmlTables& tables) {
  const unsigned index = b[2 + i / 8] | field<2>(b + 66, i / 8) << 8;
  return signed_entry(iq2_scale(b, field<4>(b + 74, i / 16)),
                      grid_entry<uint64_t>(tables.iq2_s_grid, index), b[34 + i / 8]);
}

/// d, qs[64], then for each 32 numbers a word of 4 × 7 signs and a scale
KVLENS_PORTABLE Octet iq3_xxs(const uint8_t* b, unsigned i, const GgmlTables& tables) {
  const uint32_t word = word_at(b + 66 + i / 32 * 4);
  const auto entry = [&](unsigned k) {
    return grid_entry<uint32_t>(tables.iq3_xxs_grid, b[2 + k]);
  };
  return signed_entry(half_at(b) * (0.5F + static_cast<float>(word >> 28)) * 0.5F,
                      entry(i / 4) | entry(i / 4 + 1) << 32, with_parity(word >> (i / 8 % 4 * 7)));
}

/// d, qs[64], qh[8], signs[32], scales[4]
KVLENS_PORTABLE Octet iq3_s(const uint8_t* b, unsigned i, const GgmlTables& tables) {
  const auto entry = [&](unsigned k) {
    return grid_entry<uint32_t>(tables.iq3_s_grid, b[2 + k] | field<1>(b + 66, k) << 8);
  };
  return signed_entry(half_at(b) * static_cast<float>(1 + 2 * field<4>(b + 106, i / 32)),
                      entry(i / 4) | entry(i / 4 + 1) << 32, b[74 + i / 8]);
}

/// d · (2 · scale + 1) · (level ± 1/8)
KVLENS_PORTABLE Octet iq1_entry(float d, unsigned scale, unsigned index, bool is_lowered,
                                const GgmlTables& tables) {
  const uint64_t entry = grid_entry<uint64_t>(tables.iq1_s_grid, index);
  const float delta = is_lowered ? -0.125F : 0.125F;
  return times(d * static_cast<float>(2 * scale + 1),
               [&](int j) { return static_cast<float>(level_in(entry, j)) + delta; });
}

/// d, qs[32], qh[16]. Each 16 bits of qh are the high bits of 4 entries, a scale and a sign.
KVLENS_PORTABLE Octet iq1_s(const uint8_t* b, unsigned i, const GgmlTables& tables) {
  const unsigned high = load<uint16_t>(b + 34 + i / 32 * 2);
  return iq1_entry(half_at(b), high >> 12 & 7, b[2 + i / 8] | (high >> (i / 8 % 4 * 3) & 7) << 8,
                   high >> 15 != 0, tables);
}

/// qs[32], qh[16], scales[8]. Each 16 bits of scales are 4 scales and a quarter of d.
KVLENS_PORTABLE Octet iq1_m(const uint8_t* b, unsigned i, const GgmlTables& tables) {
  unsigned d = 0;
  for (int k = 0; k < 4; ++k) d |= (b[49 + 2 * k] >> 4U) << (4 * k);
  const unsigned scales = load<uint16_t>(b + 48 + i / 64 * 2);
  const unsigned high = field<4>(b + 32, i / 8);
  return iq1_entry(from_float16(static_cast<uint16_t>(d)), scales >> (i / 16 % 4 * 3) & 7,
                   b[i / 8] | (high & 7) << 8, high >> 3 != 0, tables);
}

}  // namespace kvlens::formats
