#include "core/runtime/codec/fitted_codec.h"

#include <algorithm>

#include "core/base/error.h"
#include "core/runtime/codec/beta_codebook.h"
#include "core/runtime/codec/random_tables.h"

namespace kvlens {
namespace {

/// A trellis takes the centroids of one more bit, drawn in by this much: within 2% of the
/// distortion of levels trained for it, at 1 to 5 bits.
constexpr float kTrellisShrink = 0.875F;
/// Keeps QJL's matrix independent of the rotation.
constexpr uint32_t kProjectionSeed = 0x80000000U;

bool is_simple(const Codec& codec) {
  const Codec simple{.sign_seed = codec.sign_seed,
                     .rotation = codec.rotation,
                     .scale = codec.scale,
                     .code = codec.code,
                     .bits = codec.bits,
                     .norm_correction = codec.norm_correction,
                     .batch = codec.batch,
                     .delay = codec.delay};
  // Each enumeration lists first the simple ones.
  return codec == simple && codec.rotation <= Rotation::hadamard &&
         codec.scale <= ScaleRule::abs_max && codec.code <= Code::lloyd_max;
}

const Codebook* fixed_codebook(const VectorFormat& format) {
  static const Codebook iq4_nl =
      codebook_of({-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113});
  if (format.code == Code::iq4_nl) return &iq4_nl;
  return format.code == Code::lloyd_max && format.bits > 0
             ? &lloyd_max_codebook(format.bits, format.dim)
             : nullptr;
}

std::vector<float> flattened(const LookupGrid& grid) {
  std::vector<float> numbers = grid.boundary;
  numbers.insert(numbers.end(), grid.level.begin(), grid.level.end());
  numbers.insert(numbers.end(), grid.code.begin(), grid.code.end());
  return numbers;
}

std::vector<float> levels_of(const VectorFormat& format, const Fit& fit) {
  if (const Codebook* fixed = fixed_codebook(format)) return fixed->centroids;
  switch (format.code) {
    case Code::lloyd_max: return {0.0F};  // QJL took its only bit
    case Code::beta: return beta_centroids(format.bits, format.dim);
    case Code::trellis: {
      std::vector<float> levels = beta_centroids(format.bits + 1, format.dim);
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
std::vector<float> spread(const std::vector<float>& shared, const Site& site) {
  std::vector<float> all(size_t{1} * site.heads * site.dim);
  for (size_t i = 0; i < all.size() && !shared.empty(); ++i)
    all[i] = shared[i * shared.size() / all.size()];
  return all;
}

}  // namespace

FittedCodec::FittedCodec(const Codec& codec, const Site& site, const Fit& fit)
    : fitted_heads(codec.needs_fit() ? site.heads : 0), simple(is_simple(codec)) {
  validate(codec);
  if (!codec.is_lossy()) throw std::invalid_argument("codec 'none' has nothing to run");
  if (site.dim < 1 || site.dim > kMaxHeadDim) {
    throw InputError("head size {} is outside the supported 1 to {}", site.dim, kMaxHeadDim);
  }
  if (const auto fault = fit_fault(fit, codec, site.heads, site.dim))
    throw InputError("{}", *fault);
  stages = staged_layout(codec, site);

  std::vector<float> numbers;
  const auto add = [&](const std::vector<float>& table) {
    numbers.insert(numbers.end(), table.begin(), table.end());
    return table.empty() ? kNoTable : static_cast<TableOffset>(numbers.size() - table.size());
  };
  if (codec.before_rope || codec.centre) {
    stages.rope_pairs = site.rope.pairs();
    if (2 * stages.rope_pairs > site.dim) {
      throw InputError("the capture gives {} RoPE frequencies for head size {}", stages.rope_pairs,
                       site.dim);
    }
    stages.adjacent_pairs = site.rope.adjacent_pairs;
    stages.frequencies = add(site.rope.frequencies);
  }
  stages.mean = add(fit.mean);
  stages.channel_scale = add(fit.channel_scale);
  stages.channel_order = add(fit.channel_order);
  if (codec.observes_range()) {
    const auto factors = [&](bool reciprocal) {
      std::vector<float> all = spread(fit.scale, site);
      for (float& step : all) step = narrowed(reciprocal ? 1 / step : step, stages.arithmetic);
      return all;
    };
    stages.step = add(factors(false));
    stages.encoding_factor = add(factors(stages.rule.multiplies));
    stages.zero_point = add(spread(fit.zero_point, site));
  }
  const uint32_t seed = codec.sign_seed.value_or(0);
  if (codec.sign_seed && codec.rotation == Rotation::hadamard)
    stages.signs = add(seeded_signs(seed, site.dim));
  if (codec.rotation == Rotation::vllm)
    stages.signs = add(vllm_signs(site.dim, format().rotation_block));
  for (Part& part : std::span(stages.parts, stages.part_count)) {
    if (codec.rotation == Rotation::dense)
      part.rotation = add(rotation_matrices(seed, part.format.dim));
    if (codec.qjl)
      part.projection = add(gaussian_matrices(seed ^ kProjectionSeed, part.format.dim));
    part.levels = add(with_midpoints(levels_of(part.format, fit)));
  }
  codebook = fixed_codebook(format());
  if (codebook != nullptr) {
    Part& part = stages.parts[0];
    part.grid = add(flattened(codebook->grid));
    part.grid_cells = static_cast<int>(codebook->grid.boundary.size());
    part.grid_gain = codebook->grid.gain;
  }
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
  const std::span<const float> own = table(stages.frequencies, stages.rope_pairs);
  if (own.empty() || std::ranges::equal(own, frequencies)) return changed;
  std::vector<float> numbers = *tables;
  std::ranges::copy(frequencies, numbers.begin() + stages.frequencies);
  changed.tables = std::make_shared<const std::vector<float>>(std::move(numbers));
  return changed;
}

std::span<const float> FittedCodec::table(TableOffset offset, int count) const {
  return offset == kNoTable ? std::span<const float>() : std::span(*tables).subspan(offset, count);
}

}  // namespace kvlens
