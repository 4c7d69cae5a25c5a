// Highway compiles this file once for each instruction set, hence the toggling guard.
#if defined(KVLENS_TILE_READER_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef KVLENS_TILE_READER_INL_H
#undef KVLENS_TILE_READER_INL_H
#else
#define KVLENS_TILE_READER_INL_H
#endif

#include <array>
#include <cstring>

#include "core/runtime/backend/cpu/kernels.h"
#include "core/runtime/backend/cpu/load_vector-inl.h"
#include "core/runtime/backend/cpu/staged_kernels.h"
#include "core/runtime/codec/stages/quantizer.h"

HWY_BEFORE_NAMESPACE();
namespace kvlens::cpu::HWY_NAMESPACE {

/// Turns rows of one head's trellis codes into step · level, a register of channels at a time.
class TrellisReader {
 public:
  /// A read takes this many bytes, and so may pass the end of a row.
  static constexpr int kWindow = 16;

  TrellisReader(const FoldedTrellis& folded, int head)
      : folded_(folded), groups_(&folded.groups[head * (folded.dim / kGradedGroup)]) {}

  /// Returns whether the row was centred.
  bool read(const uint8_t* row, float* to) const {
    const auto stored = load_bytes<uint16_t>(row + folded_.scale_byte, 2);
    const Floats step = splat(std::abs(from_float16(stored)));
    uint32_t before = 0;  // the lowest bits of the last three codes, the oldest lowest
    for (int c = 0; c < folded_.dim; c += kLanes) {
      const FoldedTrellis::Group& group = groups_[c / kGradedGroup];
      const Ints codes = codes_of(row + group.first_byte, group.bits, c % kGradedGroup);
      const uint32_t lowest = before | lowest_bits(codes) << 3;
      before = lowest >> kLanes;
      const Ints path = hn::And(hn::Shr(all(lowest), hn::Iota(kInts, 0)), all(15));
      const Ints subset = hn::And(hn::Shr(all(subsets_), hn::Add(path, path)), all(3));
      const Ints index = hn::Or(hn::ShiftLeft<2>(hn::ShiftRight<1>(codes)), subset);
      store(hn::Mul(look_up(group, index), step), to + c);
    }
    return (stored & stages::kTransformFlag) == 0;
  }

 private:
  static_assert(kGradedGroup % kLanes == 0);
  /// For each width and code of a group: its two bytes, and its first bit in them.
  struct Places {
    constexpr Places() {
      for (int bits = 1; bits < 8; ++bits) {
        for (int i = 0; i < kGradedGroup; ++i) {
          bytes[bits][i] = i * bits / 8 * 0x101 + 0x100;
          shifts[bits][i] = i * bits % 8;
        }
      }
    }
    int32_t bytes[8][kGradedGroup]{};
    int32_t shifts[8][kGradedGroup]{};
  };

  static Ints all(uint32_t value) { return hn::Set(kInts, static_cast<int32_t>(value)); }

  static Ints codes_of(const uint8_t* group, int bits, int first) {
    static constexpr Places kPlaces;
#if HWY_TARGET == HWY_SCALAR
    const Ints pairs = all(load_bytes<uint32_t>(group + first * bits / 8, 2));
#else
    const Ints window = hn::LoadDup128(kInts, reinterpret_cast<const int32_t*>(group));
    const Ints pairs = hn::TableLookupBytes(window, hn::LoadU(kInts, &kPlaces.bytes[bits][first]));
#endif
    return hn::And(hn::Shr(pairs, hn::LoadU(kInts, &kPlaces.shifts[bits][first])),
                   all((1U << bits) - 1));
  }

  static uint32_t lowest_bits(Ints codes) {
    uint8_t bytes[8]{};
    hn::StoreMaskBits(kInts, hn::TestBit(codes, all(1)), bytes);
    uint16_t bits = 0;
    std::memcpy(&bits, bytes, sizeof bits);
    return bits;
  }

  /// Two bits for each path, whose oldest code is lowest here.
  static uint32_t all_subsets() {
    uint32_t subsets = 0;
    for (int path = 0; path < 16; ++path) {
      const int newest_lowest = (path & 1) << 3 | (path & 2) << 1 | (path & 4) >> 1 | path >> 3;
      subsets |= static_cast<uint32_t>(stages::subset_of(newest_lowest)) << 2 * path;
    }
    return subsets;
  }

  /// Shuffles are several times as fast as a gather, while a table fits in few registers.
  Floats look_up(const FoldedTrellis::Group& group, Ints index) const {
    const float* levels = &folded_.levels[group.first_level];
    const int count = 2 << group.bits;
    if (count > 4 * kLanes) return hn::GatherIndex(kFloats, levels, index);
    const auto lanes = hn::IndicesFromVec(kFloats, hn::And(index, all(kLanes - 1)));
    Floats found = hn::TableLookupLanes(load(levels), lanes);
    for (int first = kLanes; first < count; first += kLanes) {
      found = hn::IfThenElse(hn::RebindMask(kFloats, hn::Lt(index, all(first))), found,
                             hn::TableLookupLanes(load(levels + first), lanes));
    }
    return found;
  }

  const FoldedTrellis& folded_;
  const FoldedTrellis::Group* groups_;
  const uint32_t subsets_ = all_subsets();
};

/// Up to 16 tokens of one side and head, as floats. Those of a folded codec are step · level.
struct Tile {
  /// `place` has the slot and the position of the tile's first token, and `wanted` counts from it.
  struct Place {
    int head;
    int slot;
    int position;
    TokenRange wanted;
  };

  void read(const TensorView& pool, const FittedCodec* codec, const FoldedTrellis* folded,
            Place place, float* workspace) {
    const auto begin = static_cast<int>(place.wanted.begin);
    const auto end = static_cast<int>(place.wanted.end);
    if (codec == nullptr) {
      for (int i = begin; i < end; ++i) load_vector(pool, place.head, place.slot + i, row(i));
    } else if (folded != nullptr) {
      // A copy, so that no window reaches past the pool.
      auto* rows = reinterpret_cast<uint8_t*>(workspace);
      std::memcpy(rows, pool.vector(place.head, place.slot + begin),
                  (end - begin) * pool.extent.dim);
      const TrellisReader reader(*folded, FoldedTrellis::table_head(*codec, place.head));
      for (int i = begin; i < end; ++i)
        centred[i] = reader.read(rows + (i - begin) * pool.extent.dim, row(i)) ? 1 : 0;
    } else {
      const TensorView to{
          row(begin), DType::float32, Device::cpu, {1, end - begin, codec->stages.dim}, 0, pitch};
      if (codec->staged_only || !supports(*codec)) {
        return staged_decode(*codec, pool, to, place.head, {place.slot + begin, place.slot + end},
                             place.position + begin, workspace);
      }
      decode(*codec, pool.head(place.head).tokens(place.slot + begin, end - begin), to,
             {0, {0, end - begin}});
    }
  }

  float* row(int token) const { return rows + token * pitch; }

  float* rows;  ///< zero beyond the head size
  int pitch;
  std::array<float, kPageUnit> centred{};
};

}  // namespace kvlens::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
