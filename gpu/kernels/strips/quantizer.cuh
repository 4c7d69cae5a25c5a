#pragma once

// core/runtime/codec/stages/quantizer.h for a strip, if that has one scale. Every choice is made
// once for the strip, outside the loops over its values.

#include "core/runtime/codec/stages/scale_rules.h"
#include "gpu/kernels/strips/rounder.cuh"
#include "gpu/kernels/strips/tiles.cuh"

namespace kvlens::gpu {

using stages::Affine;
using stages::ChosenScale;

/// One Newton step gives the correctly rounded quotient. 16-bit inputs often land exactly between
/// two levels, and the rough quotient would break those ties at random.
template <bool KeepsNegativeZero>
__device__ __forceinline__ float quotient(float value, float divisor, float reciprocal) {
  const float rough = value * reciprocal;
  const float exact = fmaf(fmaf(rough, -divisor, value), reciprocal, rough);
  return KeepsNegativeZero ? copysignf(exact, rough) : exact;
}

template <typename Rounder>
class StripQuantizer {
 public:
  static constexpr bool kIsInteger = std::is_same_v<Rounder, IntegerRounder>;
  static constexpr bool kIsTable = std::is_same_v<Rounder, TableRounder>;

  __device__ StripQuantizer(const HeadFormat& at, const TileWalk& walk)
      : at_(at), format_(at.format), part_(at.format.parts[0]), rounder_(at) {
    const int group = format_.parts[0].group;
    group_lanes_ = format_.scales_channels ? 1
                   : group >= format_.dim  ? 1 << walk.tiling.lane_bits
                                           : group / kStrip;
    if (kIsTable || !format_.static_scale) return;
    const int channel =
        format_.scales_channels ? min(walk.first_channel + lane_index(), format_.dim - 1) : 0;
    static_encoding_ = stages::static_scales(at, true)(channel);
    static_step_ = stages::static_scales(at, false)(channel).factor;
  }

  __device__ const Rounder& rounder() const { return rounder_; }

  /// A norm rule takes the rotation's gain into its scale, which spares each value a product.
  __device__ bool folds_gain() const { return kIsTable && part_.scale == ScaleRule::norm; }

  /// `energy` is the strip's sum of squares, which only a norm rule reads.
  __device__ __forceinline__ ChosenScale choose_scale(Strip& x, StripMask held,
                                                      float energy) const {
    if constexpr (kIsTable) {
      if (!folds_gain()) return {{stages::reciprocal(extreme(x) / rounder_.level_of(0))}};
      // Summed in another order than the stages', so its last bit need not be chased.
      const float gain = hadamard_of(format_).gain;
      const float norm = quick_sqrt(reduce_lanes(energy, group_lanes_, Plus())) * gain;
      return {{__fdividef(gain, divisor_of(ScaleRule::norm, {norm}))}, to_float16(norm)};
    }
    if (format_.static_scale) return {static_encoding_};
    if (part_.scale == ScaleRule::none) return {};
    if (kIsInteger && part_.scale == ScaleRule::ggml_signed_max)
      return stages::signed_integer_scale(part_, extreme(x));
    fill_outside(held, x, NAN);  // which fminf and fmaxf pass over
    const float low = fold(x, INFINITY, Min(), Min());
    const float high = fold(x, -INFINITY, Max(), Max());
    fill_outside(held, x, 0.0F);
    return stages::scale_of_range(at_, part_, reduce_lanes(low, group_lanes_, Min()) + 0.0F,
                                  reduce_lanes(high, group_lanes_, Max()) + 0.0F);
  }

  /// Brings values into the units of the levels, ready for the rounder.
  __device__ __forceinline__ void scale(const Strip& x, Affine affine, Strip& y) const {
    if constexpr (kIsTable) return each_value([&](int i) { y[i] = x[i] * affine.factor; });
    const bool multiplies = format_.rule.multiplies || part_.scale == ScaleRule::none ||
                            part_.code == Code::fp4_e2m1;  // whose steps are powers of two
    const float reciprocal = format_.rule.multiplies ? affine.factor : 1 / affine.factor;
    float zero = format_.rule.rounding == Rounding::half_up ? affine.zero + 0.5F : affine.zero;
    if (zero == 0) zero = -0.0F;  // which changes nothing, not even a zero's sign

    with_arithmetic([&](auto narrow) {
      each_value([&](int i) { y[i] = narrow(kIsInteger ? x[i] - affine.minimum : x[i]); });
      if (multiplies) {
        each_value([&](int i) { y[i] = narrow(y[i] * reciprocal); });
      } else {
        if (format_.static_scale) {  // beyond any level, but short of overflowing
          const float reach = affine.factor * 0x1p20F;
          each_value([&](int i) { y[i] = stages::clamped(y[i], -reach, reach); });
        }
        each_value(
            [&](int i) { y[i] = narrow(quotient<!kIsInteger>(y[i], affine.factor, reciprocal)); });
      }
      if (has_zero_point() || format_.rule.rounding == Rounding::half_up)
        each_value([&](int i) { y[i] = kIsInteger ? narrow(y[i] + zero) : y[i] + zero; });
    });
  }

  /// ggml fits a table's stored step to the chosen levels.
  __device__ bool refits() const { return kIsTable && !folds_gain(); }

  /// Sums in the order of a team, so that the bytes are those of the stages.
  __device__ __forceinline__ static uint32_t refitted(const Strip& x, const Strip& levels) {
    float cross = 0;
    float squares = 0;
    sum_as_a_team<1>(0, x, levels, cross, squares);
    return to_float16(squares > 0 ? cross / squares : 0);
  }

  /// What decoding makes of a stored scale. Levels outside the head must be zero.
  __device__ __forceinline__ Affine read_scale(uint32_t stored, const Strip& levels) const {
    if constexpr (kIsTable) {
      const float step = from_float16(static_cast<uint16_t>(stored));
      if (!part_.norm_correction) return {step};
      return {step * quick_rsqrt(reduce_lanes(sum_of_squares(levels), group_lanes_, Plus()))};
    }
    if (format_.static_scale) return {static_step_, 0, static_encoding_.zero};
    return stages::read_scale(at_, part_, stored);
  }

  /// y ← (level − zero) · factor + minimum
  __device__ __forceinline__ void apply_scale(Strip& y, Affine affine) const {
    if constexpr (kIsTable) return each_value([&](int i) { y[i] = fmaf(y[i], affine.factor, 0); });
    with_arithmetic([&](auto narrow) {
      if (has_zero_point()) each_value([&](int i) { y[i] = narrow(y[i] - affine.zero); });
      each_value([&](int i) { y[i] = narrow(y[i] * affine.factor) + affine.minimum; });
      if (part_.scale == ScaleRule::range) each_value([&](int i) { y[i] = narrow(y[i]); });
    });
  }

  /// Turns levels into their errors, in fewer steps than `apply_scale` and with float32's rounding.
  __device__ __forceinline__ void subtract_quickly(const Strip& x, Affine affine, Strip& y) const {
    const float offset = fmaf(-affine.zero, affine.factor, affine.minimum);
    if (has_zero_point() || part_.scale == ScaleRule::min_max || part_.scale == ScaleRule::range ||
        part_.scale == ScaleRule::ggml_min_max) {
      return each_value([&](int i) { y[i] = fmaf(y[i], affine.factor, offset) - x[i]; });
    }
    each_value([&](int i) { y[i] = fmaf(y[i], affine.factor, -x[i]); });
  }

 private:
  __device__ bool has_zero_point() const {
    return !kIsTable &&
           (format_.static_scale || part_.scale == ScaleRule::kvtuner ||
            part_.scale == ScaleRule::vllm_zero_point || part_.scale == ScaleRule::ggml_signed_max);
  }

  /// The first of the values with the largest magnitude.
  __device__ __forceinline__ static float extreme(const Strip& x) {
    const auto farther = [](float a, float b) { return fabsf(b) > fabsf(a) ? b : a; };
    return fold(x, 0, farther, farther);
  }

  template <int Stride>
  __device__ __forceinline__ static void sum_as_a_team(int i, const Strip& x, const Strip& levels,
                                                       float& cross, float& squares) {
    if constexpr (Stride == kStrip) {
      const float weighted = x[i] * x[i] * levels[i];
      cross = weighted * x[i];
      squares = weighted * levels[i];
    } else {
      float other_cross = 0;
      float other_squares = 0;
      sum_as_a_team<2 * Stride>(i, x, levels, cross, squares);
      sum_as_a_team<2 * Stride>(i + Stride, x, levels, other_cross, other_squares);
      cross += other_cross;
      squares += other_squares;
    }
  }

  /// Calls `use` with a function that rounds as the format's arithmetic does.
  template <typename Use>
  __device__ __forceinline__ void with_arithmetic(Use use) const {
    if (format_.arithmetic == DType::float32) return use([](float value) { return value; });
    if (format_.arithmetic == DType::bfloat16)
      return use(
          [](float value) { return float_from_bits(pack_half2<DType::bfloat16>(0, value)); });
    use([](float value) { return narrowed(value, DType::float16); });
  }

  HeadFormat at_;
  const StagedFormat& format_;
  const Part& part_;
  Rounder rounder_;
  int group_lanes_;
  Affine static_encoding_;
  float static_step_ = 1;
};

}  // namespace kvlens::gpu
