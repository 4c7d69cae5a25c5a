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

/// Turns a row of one head's trellis codes into step · level. It reads up to a window past the row.
/// Returns whether the row was centred.
HWY_INLINE bool read_levels(const FoldedTrellis& folded, int head, const uint8_t* row, float* to) {
  const FoldedTrellis::Group* groups = &folded.groups[head * (folded.dim / kGradedGroup)];
  const auto stored = load_bytes<uint16_t>(row + folded.scale_byte, 2);
  const Floats step = splat(std::abs(from_float16(stored)));
  const float* levels = folded.levels.data();
  TrellisPath path;
  for (int c = 0, dim = folded.dim; c < dim; c += kLanes) {
    const FoldedTrellis::Group group = groups[c / kGradedGroup];
    const Ints codes = unpacked(row + group.first_byte, group.bits, c % kGradedGroup);
    store(hn::Mul(look_up(levels + group.first_level, 2 << group.bits, path.level_indices(codes)),
                  step),
          to + c);
  }
  return (stored & stages::kTransformFlag) == 0;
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
      auto* rows = reinterpret_cast<uint8_t*>(workspace);
      std::memcpy(rows, pool.vector(place.head, place.slot + begin),
                  (end - begin) * pool.extent.dim);
      const int head = FoldedTrellis::table_head(*codec, place.head);
      for (int i = begin; i < end; ++i)
        centred[i] =
            read_levels(*folded, head, rows + (i - begin) * pool.extent.dim, row(i)) ? 1 : 0;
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
