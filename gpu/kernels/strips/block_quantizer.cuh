#pragma once

// `StripQuantizer` for NVFP4 and its kin, whose strips are two blocks with an E4M3 scale each.

#include "gpu/kernels/strips/quantizer.cuh"

namespace kvlens::gpu {

constexpr int kFp4Block = kStrip / 2;

/// Chooses the quantizer below.
struct BlockRounder : FloatRounder {
  using FloatRounder::FloatRounder;
};

template <>
class StripQuantizer<BlockRounder> {
 public:
  static constexpr bool kIsInteger = false;
  static constexpr bool kIsTable = false;

  struct Factors {
    float of_block[2];
  };
  struct Chosen {
    Factors exact;
    uint32_t stored;
  };

  __device__ StripQuantizer(const HeadFormat& at, const TileWalk& /*walk*/)
      : at_(at), part_(at.format.parts[0]), rounder_(at) {}

  __device__ const FloatRounder& rounder() const { return rounder_; }
  __device__ static bool folds_gain() { return false; }

  __device__ __forceinline__ Chosen choose_scale(const Strip& x, StripMask /*held*/,
                                                 float /*energy*/) const {
    float largest[2] = {};
    each_value([&](int i) { largest[i / kFp4Block] = fmaxf(largest[i / kFp4Block], fabsf(x[i])); });
    const auto chosen_by = [&](auto scale_of) {
      const ChosenScale both[] = {scale_of(largest[0]), scale_of(largest[1])};
      return Chosen{{both[0].exact.factor, both[1].exact.factor},
                    both[0].stored | both[1].stored << 8};
    };
    Chosen six = chosen_by([&](float own) { return stages::scale_of_range(at_, part_, 0, own); });
    if (!part_.four_over_six) return six;

    const Chosen four =
        chosen_by([&](float own) { return stages::nvfp4_scale(at_, part_.scale, own / 4); });
    const Factors errors[] = {errors_of(x, six), errors_of(x, four)};
    unrolled<2>([&](int block) {
      if (!(errors[1].of_block[block] < errors[0].of_block[block])) return;
      six.exact.of_block[block] = four.exact.of_block[block];
      six.stored = selected(0xFFU << 8 * block, four.stored, six.stored);
    });
    return six;
  }

  __device__ __forceinline__ void scale(const Strip& x, Factors factors, Strip& y) const {
    if (at_.format.rule.multiplies)
      return each_value([&](int i) { y[i] = x[i] * factors.of_block[i / kFp4Block]; });
    const float reciprocals[] = {1 / factors.of_block[0], 1 / factors.of_block[1]};
    each_value([&](int i) {
      // A quotient that overflows comes out as NaN, and must still count as clipped.
      const float own =
          quotient<false>(x[i], factors.of_block[i / kFp4Block], reciprocals[i / kFp4Block]);
      y[i] = copysignf(fminf(fabsf(own), 0x1p20F), x[i]);
    });
  }

  __device__ __forceinline__ Factors read_scale(uint32_t stored, const Strip& /*levels*/) const {
    return {stages::read_scale(at_, part_, stored & 0xFF).factor,
            stages::read_scale(at_, part_, stored >> 8).factor};
  }
  __device__ __forceinline__ static void apply_scale(Strip& y, Factors steps) {
    each_value([&](int i) { y[i] = fmaf(y[i], steps.of_block[i / kFp4Block], 0); });
  }
  __device__ __forceinline__ static void subtract_quickly(const Strip& x, Factors steps, Strip& y) {
    each_value([&](int i) { y[i] = fmaf(y[i], steps.of_block[i / kFp4Block], -x[i]); });
  }

 private:
  /// Each block's squared error, summed in the order of a team.
  __device__ __forceinline__ Factors errors_of(const Strip& x, const Chosen& chosen) const {
    Strip y;
    scale(x, chosen.exact, y);
    rounder_.round(y);
    apply_scale(y, read_scale(chosen.stored, y));
    each_value([&](int i) { y[i] = (y[i] - x[i]) * (y[i] - x[i]); });
    unrolled<4>([&](int round) {
      const int stride = kFp4Block / 2 >> round;
      each_value([&](int i) {
        if (i % kFp4Block < stride) y[i] += y[i + stride];
      });
    });
    return {y[0], y[kFp4Block]};
  }

  HeadFormat at_;
  const Part& part_;
  FloatRounder rounder_;
};

}  // namespace kvlens::gpu
