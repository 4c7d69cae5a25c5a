#include "core/measure/errors/code_usage.h"

#include <cmath>

#include "core/runtime/backend/cpu/staged_kernels.h"
#include "core/runtime/codec/stages/codes.h"

namespace kvlens {
namespace {

constexpr size_t kValueBins = 192;

bool is_fp8(Code code) { return code == Code::fp8_e4m3 || code == Code::fp8_e5m2; }

/// Indexed as `cpu::Trace::level` is.
std::vector<CodeUse> all_levels(const FittedCodec& codec, const Part& part) {
  const int count = (is_trellis(part.code) ? 2 : 1) << part.bits;
  std::vector<CodeUse> codes;
  stages::with_levels(part, codec.tables->data(), [&](auto level_of) {
    for (int code = 0; code < count; ++code) codes.push_back({code, level_of(code)});
  });
  return codes;
}

/// The scaled values beyond which one counts as clipped. A dynamic range is chosen so that none is,
/// while a codebook or a power of two as a scale may well leave tails.
std::pair<double, double> reach_of(const StagedFormat& format, const Part& part,
                                   std::span<const CodeUse> codes) {
  if (format.fixed_scale || part.levels == kNoTable) return {part.clip_below, part.clip_above};
  return {codes.front().level, codes.back().level};
}

/// Covers the values, and all levels too unless they are FP8's, which reach far beyond.
Histogram empty_histogram(const Part& part, std::span<const CodeUse> codes,
                          std::span<const float> values) {
  if (part.code == Code::integer || part.code == Code::k_means) {
    const double margin = (part.clip_above - part.clip_below) / 16;  // room to show what is clipped
    return {part.clip_below - margin, part.clip_above + margin, std::vector<int64_t>(kValueBins)};
  }
  double reach = 1e-3;
  for (const CodeUse& use : is_fp8(part.code) ? std::span<const CodeUse>() : codes)
    reach = std::max(reach, 1.1 * std::abs(use.level));
  for (const float value : values) {
    if (std::isfinite(value)) reach = std::max<double>(reach, std::abs(value));
  }
  return {-reach, reach, std::vector<int64_t>(kValueBins)};
}

/// Channels that share their levels: the last part, or the most important group of a graded one.
Part shown_part(const FittedCodec& codec) {
  const HeadFormat at{codec.stages, codec.tables->data()};
  Part part = codec.stages.parts[codec.stages.part_count - 1];
  if (!at.is_graded()) return part;
  part.dim = std::min(part.dim, kGradedGroup);
  part.bits = at.bits_at(part, 0);
  part.levels = static_cast<TableOffset>(at.levels_at(part, 0) - at.tables);
  return part;
}

void sort_levels(CodeUsage& usage, const Part& part) {
  if (part.levels == kNoTable) {  // the codes of NaN and infinity are never written
    std::erase_if(usage.codes, [&](const CodeUse& use) {
      return !(use.level >= part.lowest_level && use.level <= part.highest_level);
    });
  }
  std::ranges::sort(usage.codes, {},
                    [](const CodeUse& use) { return std::pair(use.level, -use.code); });
  for (size_t i = 1; i < usage.codes.size(); ++i) {
    usage.boundaries.push_back((usage.codes[i - 1].level + usage.codes[i].level) / 2);
  }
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
  const Part part = shown_part(codec);
  const cpu::Trace trace = cpu::trace(codec, sample.input, sample.packed);
  const TokenRange tokens = sample.judged();

  CodeUsage usage;
  usage.fit = sample.fit;
  usage.channels = part.dim;
  usage.codes = all_levels(codec, part);
  usage.bits = static_cast<int>(std::log2(usage.codes.size()));
  usage.histogram = empty_histogram(
      part, usage.codes,
      std::span(trace.scaled).subspan(tokens.begin * sample.dim(), tokens.size() * sample.dim()));
  const auto [below, above] = usage.reach = reach_of(codec.stages, part, usage.codes);
  for (int64_t token = tokens.begin; token < tokens.end; ++token) {
    const int64_t first = token * sample.dim() + part.first_channel;
    const bool overflowed =
        !std::ranges::all_of(std::span(trace.error).subspan(first, usage.channels),
                             [](float error) { return std::isfinite(error); });
    usage.overflowed_vectors += static_cast<int64_t>(overflowed);
    for (int64_t i = first; i < first + usage.channels; ++i) {
      if (std::isnan(trace.scaled[i])) continue;
      const auto count_in = [error = overflowed ? 0.0 : trace.error[i]](CodeUse& use) {
        ++use.count;
        use.error += error * error;
      };
      usage.histogram.add(trace.scaled[i]);
      count_in(usage.codes[trace.level[i]]);
      if (trace.scaled[i] < below || trace.scaled[i] > above) count_in(usage.clipped);
      if (trace.flushed[i] != 0) count_in(usage.flushed);
    }
  }
  sort_levels(usage, part);
  return usage;
}

}  // namespace kvlens
