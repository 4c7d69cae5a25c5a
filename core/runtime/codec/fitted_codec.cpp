#include "core/runtime/codec/fitted_codec.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>

#include "core/base/error.h"
#include "core/runtime/codec/beta_codebook.h"
#include "core/runtime/codec/format/random_tables.h"
#include "core/runtime/codec/grading.h"
#include "core/runtime/codec/stages/short_trellis.h"

namespace kvlens {
namespace {

/// A trellis takes the centroids of one more bit, scaled by this much: within 2% of the
/// distortion of levels trained for it, at 1 to 5 bits.
constexpr float kTrellisShrink = 0.875F;
/// Keeps QJL's matrix independent of the rotation.
constexpr uint32_t kProjectionSeed = 0x80000000U;

const Codebook* fixed_codebook(const Part& part) {
  static const Codebook iq4_nl =
      codebook_of({-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113});
  if (part.code == Code::iq4_nl) return &iq4_nl;
  return part.code == Code::lloyd_max && part.bits > 0 ? &lloyd_max_codebook(part.bits, part.dim)
                                                       : nullptr;
}

std::vector<float> flattened(const LookupGrid& grid) {
  std::vector<float> numbers = grid.boundary;
  numbers.insert(numbers.end(), grid.level.begin(), grid.level.end());
  numbers.insert(numbers.end(), grid.code.begin(), grid.code.end());
  return numbers;
}

/// Lloyd-Max centroids for N(0, 1), as Octave rounds them to int8, in units of 1/64.
std::vector<float> octave_levels(int bits) {
  const std::vector<float> positive = bits == 3
                                          ? std::vector<float>{14, 45, 79, 127}
                                          : std::vector<float>{6, 18, 30, 43, 58, 74, 95, 126};
  std::vector<float> levels;
  for (const float level : positive) levels.insert(levels.end(), {-level / 64, level / 64});
  std::ranges::sort(levels);
  return levels;
}

/// The evenly spaced levels with the least squared error on N(0, 1 / dim), from Max's table.
std::vector<float> uniform_levels(int bits, int dim) {
  constexpr std::array kSteps{1.596F, 0.9957F, 0.586F, 0.3352F, 0.1881F, 0.1041F, 0.0569F, 0.0308F};
  const float step = kSteps[bits - 1] / std::sqrt(static_cast<float>(dim));
  std::vector<float> levels(size_t{1} << bits);
  for (size_t i = 0; i < levels.size(); ++i)
    levels[i] = (static_cast<float>(i) - static_cast<float>(levels.size() - 1) / 2) * step;
  return levels;
}

/// With the gain that gives the least error on N(0, 1 / dim), as a search found it.
std::vector<float> short_trellis_levels(int bits, int dim) {
  constexpr std::array kGains{48.4F, 2.86F, 1.266F, 1.4F, 0.524F, 0.568F, 0.604F};
  const float gain = kGains[bits - 1] / std::sqrt(static_cast<float>(dim));
  const stages::BentLevels bent(bits);
  std::vector<float> levels(size_t{2} << bits);
  for (size_t i = 0; i < levels.size(); ++i)
    levels[i] = gain * stages::BentLevels::level_of(bent.t_at(static_cast<float>(i)));
  return levels;
}

std::vector<float> levels_of(const Part& part, const Fit& fit) {
  if (const Codebook* fixed = fixed_codebook(part)) return fixed->centroids;
  switch (part.code) {
    case Code::lloyd_max: return {0.0F};  // QJL took its only bit
    case Code::beta: return beta_centroids(part.bits, part.dim);
    case Code::octave: return octave_levels(part.bits);
    case Code::uniform: return uniform_levels(part.bits, part.dim);
    case Code::short_trellis: return short_trellis_levels(part.bits, part.dim);
    case Code::trellis: {
      std::vector<float> levels = beta_centroids(part.bits + 1, part.dim);
      for (float& level : levels) level *= kTrellisShrink;
      return levels;
    }
    default: return fit.codebook;
  }
}

std::vector<float> with_midpoints(std::vector<float> levels) {
  for (size_t i = 1, count = levels.size(); i < count; ++i)
    levels.push_back((levels[i - 1] + levels[i]) / 2);
  return levels;
}

/// One number for each head and channel, whatever they were shared by.
std::vector<float> broadcast(const std::vector<float>& shared, const Site& site) {
  std::vector<float> all(size_t{1} * site.heads * site.dim);
  for (size_t i = 0; i < all.size() && !shared.empty(); ++i)
    all[i] = shared[i * shared.size() / all.size()];
  return all;
}

void add_static_scales(const Site& site, const Fit& fit, StagedFormat& format,
                       std::vector<float>& tables) {
  const auto factors = [&](bool reciprocal) {
    std::vector<float> all = broadcast(fit.scale, site);
    for (float& step : all) step = narrowed(reciprocal ? 1 / step : step, format.arithmetic);
    return all;
  };
  format.step = append_table(tables, factors(false));
  format.encoding_factor = append_table(tables, factors(format.rule.multiplies));
  format.zero_point = append_table(tables, broadcast(fit.zero_point, site));
}

/// Gives the one part the levels of each width that a group has.
void add_grades(const Fit& fit, StagedFormat& format, std::vector<float>& tables) {
  Part& part = format.parts[0];
  const int extra = part.first_byte / code_bytes(kGradedGroup, 1);
  const size_t groups = ceil_div(part.dim, kGradedGroup);
  std::vector<float> bits;
  std::vector<float> first_bytes;
  std::vector<float> first_levels;
  std::vector<float> levels;
  std::map<int, size_t> first_level_of;
  for (size_t first = 0; first < fit.group_weight.size(); first += groups) {
    int byte = 0;
    for (const int width : graded_widths(std::span(fit.group_weight).subspan(first, groups),
                                         part.dim, part.bits, extra)) {
      if (first_level_of.try_emplace(width, levels.size()).second) {
        Part own = part;
        own.bits = width;
        append_table(levels, with_midpoints(levels_of(own, fit)));
      }
      bits.push_back(static_cast<float>(width));
      first_bytes.push_back(static_cast<float>(byte));
      first_levels.push_back(static_cast<float>(first_level_of[width]));
      byte += code_bytes(kGradedGroup, width);
    }
  }
  part.levels = append_table(tables, levels);
  format.grades = {append_table(tables, bits), append_table(tables, first_bytes),
                   append_table(tables, first_levels), append_table(tables, fit.group_weight)};
}

}  // namespace

FittedCodec::FittedCodec(const Codec& codec, const Site& site, const Fit& fit) {
  validate(codec);
  if (!codec.is_lossy()) throw std::invalid_argument("codec 'none' has nothing to run");
  lay_out(codec, site, fit);
  add_transforms(codec, site, fit);
  add_quantizer(codec, site, fit);
}

FittedCodec FittedCodec::of_transforms(const Transforms& transforms, const Site& site,
                                       const Fit& fit) {
  const Codec codec{.transforms = transforms, .code = Code::fp8_e4m3, .bits = 8};
  FittedCodec fitted;
  fitted.lay_out(codec, site, fit);
  fitted.add_transforms(codec, site, fit);
  fitted.add_quantizer(codec, site, fit);
  return fitted;
}

FittedCodec FittedCodec::with_width(const Codec& codec, const Site& site, const Fit& fit) const {
  validate(codec);
  FittedCodec fitted;
  fitted.lay_out(codec, site, fit);
  fitted.stages.transforms = stages.transforms;
  fitted.stages.rope = stages.rope;
  fitted.transform_tables = transform_tables;
  fitted.add_quantizer(codec, site, fit);
  return fitted;
}

void FittedCodec::lay_out(const Codec& codec, const Site& site, const Fit& fit) {
  if (site.dim < 1 || site.dim > kMaxHeadDim) {
    throw InputError("head size {} is outside the supported range of 1 to {}", site.dim,
                     kMaxHeadDim);
  }
  if (const auto fault = fit_error(fit, codec, site.heads, site.dim))
    throw InputError("{}", *fault);
  features = features_of(codec);
  fitted_heads = codec.needs_fit() ? site.heads : 0;
  stages = staged_layout(codec, site);
}

void FittedCodec::add_transforms(const Codec& codec, const Site& site, const Fit& fit) {
  const std::vector<PartLayout> parts(stages.parts, stages.parts + stages.part_count);
  std::vector<float> numbers;
  TableBuilder builder{codec.transforms, fit, codec.quantizer_kind(), site, parts, numbers};
  codec.transforms.for_each_active([&]<typename Transform>(const Transform& transform) {
    stages.transforms.of<Transform>() = transform.tables(builder);
  });
  stages.rope = builder.rope;
  transform_tables = std::make_shared<const std::vector<float>>(std::move(numbers));
}

void FittedCodec::add_quantizer(const Codec& codec, const Site& site, const Fit& fit) {
  std::vector<float> numbers = *transform_tables;
  if (codec.observes_range()) add_static_scales(site, fit, stages, numbers);
  const uint32_t qjl_seed = codec.transforms.get<Rotate>().seed.value_or(0) ^ kProjectionSeed;
  for (Part& part : std::span(stages.parts, stages.part_count)) {
    if (codec.qjl) part.projection = append_table(numbers, gaussian_matrices(qjl_seed, part.dim));
    part.levels = append_table(numbers, with_midpoints(levels_of(part, fit)));
  }
  if (codec.is_graded()) add_grades(fit, stages, numbers);
  Part& first = stages.parts[0];
  codebook = fixed_codebook(first);
  if (codebook != nullptr) {
    first.grid = append_table(numbers, flattened(codebook->grid));
    first.grid_cells = static_cast<int>(codebook->grid.boundary.size());
    first.grid_gain = codebook->grid.gain;
  }
  // The CPU loads whole registers of levels.
  if (is_trellis(codec.code)) numbers.resize(numbers.size() + kGradedGroup);
  tables = std::make_shared<const std::vector<float>>(std::move(numbers));
}

FittedCodec FittedCodec::from(int head, int64_t token) const {
  FittedCodec moved = *this;
  moved.stages.first_head += head;
  moved.stages.first_position += token;
  return moved;
}

FittedCodec FittedCodec::with_frequencies(std::span<const float> frequencies) const {
  FittedCodec changed = *this;
  const std::span<const float> own = table(stages.rope.frequencies, stages.rope.pairs);
  if (own.empty() || std::ranges::equal(own, frequencies)) return changed;
  for (SharedTables* shared : {&changed.tables, &changed.transform_tables}) {
    std::vector<float> numbers = **shared;
    std::ranges::copy(frequencies, numbers.begin() + stages.rope.frequencies);
    *shared = std::make_shared<const std::vector<float>>(std::move(numbers));
  }
  return changed;
}

std::span<const float> FittedCodec::table(TableOffset offset, int count) const {
  return offset == kNoTable ? std::span<const float>() : std::span(*tables).subspan(offset, count);
}

}  // namespace kvlens
