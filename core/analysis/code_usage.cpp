#include "core/analysis/code_usage.h"

#include <cmath>

#include "core/backend/cpu/cpu_backend.h"

namespace kvlens {
namespace {

constexpr size_t kBins = 192;

std::vector<CodeUse> all_codes(const FittedCodec& codec) {
  const VectorFormat& format = codec.format;
  std::vector<CodeUse> codes;
  for (int code = 0; code < 1 << format.bits; ++code) {
    const float level = format.code == Code::lloyd_max  ? codec.codebook->centroids[code]
                        : format.code == Code::fp8_e4m3 ? e4m3_level(code)
                                                        : integer_level(format, code);
    codes.push_back({code, level});
  }
  return codes;
}

/// The quantized tokens as the quantizer sees them, one after another.
std::vector<float> scaled_values(const VectorFormat& format, const TensorView& rotated_values,
                                 TokenRange tokens) {
  std::vector<float> scaled;
  for (int64_t token = tokens.begin; token < tokens.end; ++token) {
    const std::span vector(reinterpret_cast<const float*>(rotated_values.vector(0, token)),
                           format.dim);
    const Scale scale =
        exact_scale(format, {std::inner_product(vector.begin(), vector.end(), vector.begin(), 0.0F),
                             std::ranges::min(vector), std::ranges::max(vector)});
    for (const float value : vector) {
      scaled.push_back((value - scale.offset) / divisor_of(format.scale, scale));
    }
  }
  return scaled;
}

/// Covers the values, and all levels too unless they are a float's, which reach far beyond.
Histogram empty_histogram(const VectorFormat& format, std::span<const CodeUse> codes,
                          std::span<const float> values) {
  if (format.code == Code::integer) {
    return {format.lowest_level - 0.5, format.highest_level + 0.5, std::vector<int64_t>(kBins)};
  }
  double reach = format.code == Code::lloyd_max ? 1.1 * codes.back().level : 1e-3;
  for (const float value : values) reach = std::fmax(reach, std::abs(value));
  return {-reach, reach, std::vector<int64_t>(kBins)};
}

}  // namespace

double CodeUsage::total_error() const {
  double total = 0;
  for (const CodeUse& use : codes) total += use.error;
  return total;
}

double CodeUsage::entropy() const {
  const auto total = static_cast<double>(histogram.total());
  double entropy = 0;
  for (const CodeUse& use : codes) {
    const double share = static_cast<double>(use.count) / total;
    if (use.count > 0) entropy -= share * std::log2(share);
  }
  return entropy;
}

CodeUsage code_usage(const HeadSample& sample) {
  const FittedCodec& codec = sample.codec.value();
  const VectorFormat& format = codec.format;
  const Tensor exact = rotated(codec, sample.exact);
  const Tensor decoded = rotated(codec, sample.decoded);
  const std::vector<float> scaled = scaled_values(format, exact, sample.quantized);

  CodeUsage usage;
  usage.bits = format.bits;
  usage.codes = all_codes(codec);
  usage.histogram = empty_histogram(format, usage.codes, scaled);
  // A dynamic scale is chosen so that nothing is clipped.
  const double reach = format.code == Code::lloyd_max    ? usage.codes.back().level
                       : format.scale == ScaleRule::none ? format.highest_level
                                                         : INFINITY;
  std::vector<int32_t> codes(static_cast<size_t>(format.dim) + kCodesPerChunk);
  auto value = scaled.begin();
  for (int64_t token = sample.quantized.begin; token < sample.quantized.end; ++token) {
    for (int channel = 0; channel < format.dim; channel += kCodesPerChunk) {
      load_chunk(format, channel / kCodesPerChunk, sample.packed.vector(0, token), &codes[channel]);
    }
    const bool overflowed = !std::isfinite(decoded.at(0, token, 0));
    usage.overflowed_vectors += static_cast<int64_t>(overflowed);
    for (int channel = 0; channel < format.dim; ++channel, ++value) {
      const double error =
          overflowed ? 0 : decoded.at(0, token, channel) - exact.at(0, token, channel);
      const auto count_in = [error](CodeUse& use) {
        ++use.count;
        use.error += error * error;
      };
      usage.histogram.add(*value);
      count_in(usage.codes[codes[channel]]);
      if (std::abs(*value) > reach) count_in(usage.clipped);
    }
  }

  if (format.code == Code::fp8_e4m3) {  // its two NaN codes are never written
    std::erase_if(usage.codes,
                  [](const CodeUse& use) { return std::abs(use.level) > kLargestE4m3; });
  }
  std::ranges::sort(usage.codes, {},
                    [](const CodeUse& use) { return std::pair(use.level, -use.code); });
  for (size_t i = 1; i < usage.codes.size(); ++i) {
    usage.boundaries.push_back((usage.codes[i - 1].level + usage.codes[i].level) / 2);
  }
  return usage;
}

}  // namespace kvlens
