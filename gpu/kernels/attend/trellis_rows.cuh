#pragma once

// What the readers of both trellis codes share. Their widths are known only at run time, so that
// one kernel serves every tuned plan. Each has two ways to hand out a tile, as operands for tensor
// cores:
//
//   read_keys    calls use(i, operand) for each 16 channels, and then end_half(half)
//   read_values  calls use(half, i, operand), with the operand transposed

#include "gpu/kernels/attend/page_reader.cuh"

namespace kvlens::gpu {

/// With up to four columns, a tile can have two halves of 16 tokens, each with four of the eight
/// columns of a product. All work but the decoding is then done once for both.
template <Code Kind, int Halves = 1>
struct TrellisLayout {
  using Levels = LevelsOf<Kind, 0>;
  static constexpr int kHalves = Halves;

  static bool matches(const TensorView& /*pool*/, const FittedCodec* codec, int dim,
                      SideRole role) {
    static const Features in_outputs{folded_features(), Features::transforms<BlockRope, Centre>(),
                                     FoldedTrellis::quantizer_features()};
    return codec != nullptr && codec->stages.parts[0].code == Kind &&
           codec->stages.transforms.of<BlockRope>().tokens % (Halves * kPageUnit) == 0 &&
           FoldedTrellis::supports(*codec, role.is_mixed) &&
           (role.is_scored ? padded_dim(codec->stages.dim) == dim : codec->stages.dim <= dim) &&
           (!role.is_mixed || in_outputs.includes(codec->features));
  }
};

template <int Halves>
class TrellisRows {
 public:
  static void describe(SideJob& side, const FittedCodec* /*codec*/) {
    side.query_type = DType::float32;
    side.tile_bytes = room_for_tile(kRows * static_cast<int>(side.pool.extent.dim));
  }
  __device__ static int tile_bytes(const SideJob& side) { return side.tile_bytes; }
  __device__ int copied_bytes() const { return kRows * pitch_; }

  __device__ __forceinline__ TrellisRows(const SideJob& side, int kv_head)
      : head_(side.pool.vector(kv_head, 0)), pitch_(static_cast<int>(side.pool.extent.dim)) {
    unrolled<2>([&](int which) {
      const int row = own_half<Halves>() * kPageUnit + own_token(which);
      scale_bytes_[which] = pinned(row * pitch_ + side.folded.scale_byte);
    });
  }

  template <typename Ring>
  __device__ __forceinline__ void fetch(const Ring& ring, const Unit (&units)[Halves],
                                        uint32_t page_stride, uint8_t* tile) const {
    unrolled<Halves>([&](int half) {
      ring.copy(tile + half * kPageUnit * pitch_, head_ + units[half].byte(page_stride, pitch_),
                kPageUnit * pitch_);
    });
  }
  __device__ void clear_outside(int begin, int end, uint8_t* tile) const {
    clear_rows_outside(begin, end, kRows, pitch_, [=](int byte) { return tile + byte; });
    fence_for_bulk_copies();
  }

  __device__ __forceinline__ TokenScale scale(const uint8_t* tile, int which) const {
    const float stored =
        from_float16(*reinterpret_cast<const uint16_t*>(tile + scale_bytes_[which]));
    static_assert(stages::kTransformFlag << 16 == kSignBit);
    return {fabsf(stored), static_cast<int32_t>(bits_of(stored)) >= 0 ? 1.0F : 0.0F};
  }

 protected:
  __device__ int pitch() const { return pitch_; }

 private:
  static constexpr int kRows = Halves * kPageUnit;

  const uint8_t* head_;
  int pitch_;
  int scale_bytes_[2];
};

}  // namespace kvlens::gpu
