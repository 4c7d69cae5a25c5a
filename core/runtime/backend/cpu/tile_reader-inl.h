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
#include "core/runtime/backend/cpu/staged_kernels.h"
#include "core/runtime/backend/cpu/trellis-inl.h"
#include "core/runtime/codec/stages/quantizer.h"

HWY_BEFORE_NAMESPACE();
namespace kvlens::cpu::HWY_NAMESPACE {

/// Turns `Rows` rows of one head's trellis codes into step · level, and notes whether each was
/// centred. Several at a time share the work on each group's width. It reads up to a window past
/// the last row.
template <int Rows>
HWY_INLINE void read_levels(const FoldedTrellis& folded, int head, const uint8_t* rows,
                            int row_bytes, float* to, int pitch, float* centred) {
  const FoldedTrellis::Group* groups = &folded.groups[head * (folded.dim / kGradedGroup)];
  const float* levels = folded.levels.data();
  Floats steps[Rows];
  TrellisPath paths[Rows];
  for (int i = 0; i < Rows; ++i) {
    const auto stored = load_bytes<uint16_t>(rows + i * row_bytes + folded.scale_byte, 2);
    steps[i] = splat(std::abs(from_float16(stored)));
    centred[i] = (stored & stages::kTransformFlag) == 0 ? 1 : 0;
  }
  for (int c = 0, dim = folded.dim; c < dim; c += kLanes) {
    const FoldedTrellis::Group group = groups[c / kGradedGroup];
    if (folded.is_short) {
      const stages::BentLevels bent(group.bits);
#pragma GCC unroll 4
      for (int i = 0; i < Rows; ++i) {
        const Floats own = bent_levels(rows + i * row_bytes + group.first_byte, group.bits, bent,
                                       c % kGradedGroup);
        store(hn::Mul(own, hn::Mul(steps[i], splat(group.gain))), to + i * pitch + c);
      }
      continue;
    }
    Ints indices[Rows];
#pragma GCC unroll 4
    for (int i = 0; i < Rows; ++i) {
      indices[i] = paths[i].level_indices(
          unpacked(rows + i * row_bytes + group.first_byte, group.bits, c % kGradedGroup));
    }
#pragma GCC unroll 4
    for (int i = 0; i < Rows; ++i) {
      store(hn::Mul(look_up(levels + group.first_level, 2 << group.bits, indices[i]), steps[i]),
            to + i * pitch + c);
    }
  }
}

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
      auto* bytes = reinterpret_cast<uint8_t*>(workspace);
      const auto row_bytes = static_cast<int>(pool.extent.dim);
      std::memcpy(bytes, pool.vector(place.head, place.slot), kPageUnit * row_bytes);
      constexpr int kRows = 4;
      for (int i = begin / kRows * kRows; i < end; i += kRows) {
        read_levels<kRows>(*folded, FoldedTrellis::table_head(*codec, place.head),
                           bytes + i * row_bytes, row_bytes, row(i), pitch, &centred[i]);
      }
    } else {
      const TensorView to{
          row(begin), DType::float32, Device::cpu, {1, end - begin, codec->stages.dim}, 0, pitch};
      if (!supports(*codec)) {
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
