#include "core/plan/fit/observers.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "core/base/parallel.h"
#include "core/runtime/codec/staged_layout.h"
#include "core/runtime/codec/stages/codes.h"

namespace kvlens {
namespace {

// The search of llm-compressor's `mse` observers.
constexpr int kShrinkSteps = 20;
constexpr double kShrinkPerStep = 0.01;
constexpr int kPatience = 5;
constexpr float kErrorPower = 2.4F;

struct Range {
  float low;
  float high;
};

struct StaticScale {
  float step;
  float zero = 0;
};

float epsilon_of(DType dtype) {
  return dtype == DType::bfloat16 ? 0x1p-7F : dtype == DType::float16 ? 0x1p-10F : 0x1p-23F;
}

/// From a range to a scale, and what that scale does to values.
class Scaler {
 public:
  Scaler(const Codec& codec, const Site& site)
      : codec_(codec),
        dtype_(codec.code == Code::fp8_e5m2 ? DType::float32 : site.dtype),
        format_(staged_layout(codec, site)) {
    // A codebook is fitted after the scales, so until then its levels are even.
    if (codec.code == Code::k_means) format_.parts[0].code = Code::integer;
  }

  StaticScale scale_for(Range range) const {
    const float min_level = format_.parts[0].lowest_level;
    const float max_level = format_.parts[0].highest_level;
    const float largest = std::max(std::abs(range.low), std::abs(range.high));
    if (codec_.scale == ScaleRule::nvfp4) return {usable(largest / (kLargestE4m3 * max_level))};
    if (codec_.scale == ScaleRule::calibrated && codec_.code != Code::k_means)
      return like_llm_compressor(range, min_level, max_level);
    if (!codec_.zero_point) return {usable(largest / max_level)};
    // The zero point is a float here. A constant channel must not make it too large to add to.
    const float step =
        usable(std::max(range.high - range.low, largest / 8) / (max_level - min_level));
    return {step, narrowed(min_level - range.low / step, format_.arithmetic)};
  }

  double error(std::span<const float> values, StaticScale scale) const {
    double total = 0;
    const Part& part = format_.parts[0];
    stages::with_rounder(format_.rule, part, nullptr, [&](auto round) {
      stages::with_levels(part, nullptr, [&](auto level_of) {
        for (const float value : values) {
          const float level = level_of(round(value / scale.step, scale.zero));
          total += std::pow(std::abs((level - scale.zero) * scale.step - value), kErrorPower);
        }
      });
    });
    return total;
  }

 private:
  float usable(float step) const { return std::isnormal(step) ? step : epsilon_of(dtype_); }

  /// In the model's own type, and with the range widened to hold zero.
  StaticScale like_llm_compressor(Range range, float min_level, float max_level) const {
    const auto narrow = [&](float value) { return narrowed(value, dtype_); };
    const float low = narrow(std::min(range.low, 0.0F));
    const float high = narrow(std::max(range.high, 0.0F));
    if (!codec_.zero_point)
      return {usable(narrow(std::max(-low, high) / ((max_level - min_level) / 2)))};
    const float step = usable(narrow(narrow(high - low) / (max_level - min_level)));
    const float zero = std::clamp(narrow(min_level - narrow(low / step)), min_level, max_level);
    return {step, codec_.code == Code::integer    ? round_to_integer(zero)
                  : codec_.code == Code::fp8_e4m3 ? round_to_e4m3(zero)
                                                  : round_to_e5m2(zero)};
  }

  const Codec& codec_;
  DType dtype_;  // that scales are computed in; the range of E5M2 would overflow a float16
  StagedFormat format_;
};

/// Interpolated between the two nearest values.
float quantile(std::vector<float>& values, double share) {
  const double place = share * static_cast<double>(values.size() - 1);
  const auto below = values.begin() + static_cast<ptrdiff_t>(place);
  // Near one end, a heap of the few values beyond it is quickest.
  if (const ptrdiff_t few = std::ssize(values) / 32; below - values.begin() < few) {
    std::partial_sort(values.begin(), below + 1, values.end());
  } else if (values.end() - below < few) {
    std::partial_sort(values.rbegin(), std::reverse_iterator(below), values.rend(), std::greater());
  } else {
    std::nth_element(values.begin(), below, values.end());
  }
  if (below + 1 == values.end()) return *below;
  return static_cast<float>(
      std::lerp(*below, *std::min_element(below + 1, values.end()), place - std::floor(place)));
}

Range range_of(const Codec& codec, std::vector<float>& values) {
  if (codec.observer != Observer::percentile) {
    Range range{values.front(), values.front()};
    for (const float value : values)
      range = {std::min(range.low, value), std::max(range.high, value)};
    return range;
  }
  const double share = codec.percentile / 100;
  if (codec.zero_point)
    return {quantile(values, (1 - share) / 2), quantile(values, (1 + share) / 2)};
  for (float& value : values) value = std::abs(value);
  return {0, quantile(values, share)};
}

}  // namespace

void observe_scales(const Codec& codec, const Site& site, std::vector<std::vector<float>>& units,
                    Fit& fit) {
  const Scaler scaler(codec, site);
  std::vector<Range> ranges(units.size());
  std::vector<StaticScale> scales(units.size());
  parallel_for(std::ssize(units), [&](int64_t unit) {
    ranges[unit] = range_of(codec, units[unit]);
    scales[unit] = scaler.scale_for(ranges[unit]);
  });

  std::vector<double> least(units.size(), std::numeric_limits<double>::infinity());
  std::vector<int> best_step(units.size());
  for (int step = 0; codec.observer == Observer::mse && step < kShrinkSteps &&
                     step - std::ranges::max(best_step) <= kPatience;
       ++step) {
    const auto share = static_cast<float>(1 - kShrinkPerStep * step);
    parallel_for(std::ssize(units), [&](int64_t unit) {
      const StaticScale trial =
          scaler.scale_for({share * ranges[unit].low, share * ranges[unit].high});
      if (const double error = scaler.error(units[unit], trial); error < least[unit]) {
        std::tie(least[unit], scales[unit], best_step[unit]) = std::tuple(error, trial, step);
      }
    });
  }

  for (const StaticScale& scale : scales) {
    fit.scale.push_back(scale.step);
    if (codec.zero_point) fit.zero_point.push_back(scale.zero);
  }
}

}  // namespace kvlens
