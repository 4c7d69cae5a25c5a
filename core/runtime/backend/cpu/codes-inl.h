// Highway compiles this file once for each instruction set, hence the toggling guard.
#if defined(KVLENS_CODES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef KVLENS_CODES_INL_H
#undef KVLENS_CODES_INL_H
#else
#define KVLENS_CODES_INL_H
#endif

// From streams of codes to levels, a register of channels at a time.

#include "core/runtime/backend/cpu/load_vector-inl.h"
#include "core/runtime/codec/stages/bit_stream.h"

HWY_BEFORE_NAMESPACE();
namespace kvlens::cpu::HWY_NAMESPACE {

/// `unpacked` reads this many bytes, which hold at least as many codes.
constexpr int kWindow = 16;
static_assert(kWindow % kLanes == 0);

inline Ints splat_int(uint32_t value) { return hn::Set(kInts, static_cast<int32_t>(value)); }

/// For each width and code of a window: its two bytes, and its first bit in them.
struct CodePlaces {
  constexpr CodePlaces() {
    for (int bits = 1; bits <= 8; ++bits) {
      for (int i = 0; i < kWindow; ++i) {
        bytes[bits][i] = i * bits / 8 | (i * bits / 8 + 1) % kWindow << 8;
        shifts[bits][i] = i * bits % 8;
      }
    }
  }
  int32_t bytes[9][kWindow]{};
  int32_t shifts[9][kWindow]{};
};

/// The codes of a window from `first` on.
HWY_INLINE Ints unpacked(const uint8_t* window, int bits, int first) {
  static constexpr CodePlaces kPlaces;
#if HWY_TARGET == HWY_SCALAR
  const Ints pairs = splat_int(load_bytes<uint32_t>(window + first * bits / 8, 2));
#else
  const auto bytes = hn::LoadDup128(hn::Repartition<uint8_t, decltype(kInts)>(), window);
  const Ints pairs = hn::TableLookupBytes(hn::BitCast(kInts, bytes),
                                          hn::LoadU(kInts, &kPlaces.bytes[bits][first]));
#endif
  return hn::And(hn::Shr(pairs, hn::LoadU(kInts, &kPlaces.shifts[bits][first])),
                 splat_int((1U << bits) - 1));
}

/// It may read to the end of the table's last register. While a table fills only a few, shuffles
/// are several times as fast as a gather.
HWY_INLINE Floats look_up(const float* table, int count, Ints index) {
  if (count > 4 * kLanes) return hn::GatherIndex(kFloats, table, index);
  const auto lanes = hn::IndicesFromVec(kFloats, hn::And(index, splat_int(kLanes - 1)));
  Floats found = hn::TableLookupLanes(load(table), lanes);
  for (int first = kLanes; first < count; first += kLanes) {
    found = hn::IfThenElse(hn::RebindMask(kFloats, hn::Lt(index, splat_int(first))), found,
                           hn::TableLookupLanes(load(table + first), lanes));
  }
  return found;
}

/// How many of 2^bits − 1 ascending boundaries each value reaches, by a binary search.
HWY_INLINE Ints boundaries_reached(const float* boundaries, int bits, Floats values) {
  Ints count = hn::Zero(kInts);
  for (int half = (1 << bits) / 2; half > 0; half /= 2) {
    const Floats next = look_up(boundaries, 1 << bits, hn::Add(count, splat_int(half - 1)));
    count = hn::Add(
        count, hn::IfThenElseZero(hn::RebindMask(kInts, hn::Ge(values, next)), splat_int(half)));
  }
  return count;
}

}  // namespace kvlens::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
