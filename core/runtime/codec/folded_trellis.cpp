#include "core/runtime/codec/folded_trellis.h"

#include <map>

#include "core/base/parallel.h"
#include "core/runtime/codec/format/single_thread.h"
#include "core/runtime/codec/stages/short_trellis.h"

namespace kvlens {
namespace {

constexpr int kUsualBlock = 256;
/// Blocks are made of whole tiles of tokens, and the table of their turns must stay in a cache.
constexpr int kBlockUnit = 16;
constexpr int kLongestFoldedBlock = 1024;

int rope_block_of(const FittedCodec& codec) {
  return codec.stages.transforms.of<BlockRope>().tokens;
}

std::vector<int> pairs_first(const RopeTable& rope, int dim) {
  std::vector<int> order(dim);
  for (int i = 0; i < dim; ++i)
    order[i] = rope.adjacent_pairs || i >= 2 * rope.pairs ? i : i / 2 + i % 2 * rope.pairs;
  return order;
}

/// Runs the general path's own linear transforms on unit vectors.
std::vector<float> matrix_of(const FoldedTrellis& folded, const FittedCodec& codec, bool inverts) {
  const int dim = folded.dim;
  TransformTables linear = codec.stages.transforms;
  linear.of<BlockRope>() = {};
  linear.of<Centre>() = {};
  std::vector<float> matrix(int64_t{folded.heads} * dim * dim);
  const auto fill_row = [&](int64_t row) {
    std::array<float, kMaxHeadDim> x{};
    std::array<float, kMaxHeadDim> scratch;
    x[inverts ? row % dim : folded.order[row % dim]] = 1;
    TransformContext at{codec.tables->data(), codec.stages.rope, dim, row / dim, 0, scratch.data()};
    if (inverts) {
      linear.invert(stages::SingleThread(), at, x.data());
    } else {
      linear.apply(stages::SingleThread(), at, x.data());
    }
    for (int c = 0; c < dim; ++c) matrix[row * dim + c] = x[inverts ? folded.order[c] : c];
  };
  parallel_for(int64_t{folded.heads} * dim, fill_row, {});
  return matrix;
}

}  // namespace

TrellisGroups::TrellisGroups(const FittedCodec& codec)
    : dim(codec.stages.dim),
      heads(std::max(codec.fitted_heads, 1)),
      is_short(codec.stages.parts[0].code == Code::short_trellis),
      scale_byte(codec.stages.parts[0].first_byte + codec.stages.parts[0].scale_offset(0)) {
  StagedFormat format = codec.stages;
  format.first_head = 0;
  const Part& part = format.parts[0];
  std::map<int, int> first_level_of;
  for (int head = 0; head < heads; ++head) {
    const HeadFormat at{format, codec.tables->data(), head};
    for (int channel = 0, byte = 0; channel < dim; channel += kGradedGroup) {
      const int bits = at.bits_at(part, channel);
      if (first_level_of.try_emplace(bits, levels.size()).second) {
        const float* own = at.levels_at(part, channel);
        levels.insert(levels.end(), own, own + (2 << bits));
      }
      const float gain = is_short ? stages::ShortGroup(at, part, channel / kGradedGroup).gain() : 1;
      groups.push_back({bits, byte, first_level_of[bits], gain, at.weight_at(channel)});
      byte += code_bytes(kGradedGroup, bits);
    }
  }
  levels.resize(levels.size() + kGradedGroup);
}

Features FoldedTrellis::quantizer_features() {
  return {{Code::trellis, Code::short_trellis, ScaleRule::best_fit, ScaleRule::unbiased,
           ScaleRule::norm},
          QuantizerFeature::half_bit};
}

bool FoldedTrellis::supports(const FittedCodec& codec, bool is_mixed) {
  static const Features supported{
      Features::transforms<BlockRope, Centre, Balance, Basis, Rotate>(),
      {Rotation::hadamard, Rotation::dense, Rotation::ggml, Rotation::vllm},
      quantizer_features()};
  const int block = rope_block_of(codec);
  return supported.includes(codec.features) && codec.stages.dim % kGradedGroup == 0 &&
         block % kBlockUnit == 0 && block <= kLongestFoldedBlock &&
         !(is_mixed && codec.stages.rope.pairs > 0);
}

int FoldedTrellis::level_count(const FittedCodec& codec) {
  // A width has 2^(bits + 1) levels, so each sets its own bit of the sum.
  int count = 0;
  const int groups = codec.fitted_heads * codec.stages.dim / kGradedGroup;
  for (const float bits : codec.table(codec.stages.grades.bits, groups))
    count |= 2 << static_cast<int>(bits);
  return count > 0 ? count : 2 << codec.stages.parts[0].bits;
}

FoldedTrellis::FoldedTrellis(const FittedCodec& codec)
    : TrellisGroups(codec),
      block(rope_block_of(codec) > 0 ? rope_block_of(codec) : kUsualBlock),
      has_rope(codec.stages.rope.pairs > 0),
      turns_levels(has_rope && rope_block_of(codec) > 0),
      order(pairs_first(codec.stages.rope, dim)),
      frequencies(dim / 2) {
  const StagedFormat& format = codec.stages;
  std::ranges::copy(codec.table(format.rope.frequencies, format.rope.pairs), frequencies.begin());
  matrix = matrix_of(*this, codec, true);
  const std::span<const float> means =
      codec.table(format.transforms.of<Centre>().mean, heads * dim);
  mean.resize(int64_t{heads} * dim);
  for (size_t i = 0; i < means.size(); ++i) mean[i] = means[i - i % dim + order[i % dim]];
  for (int offset = 0; offset < block; ++offset) {
    for (const float frequency : frequencies) {
      const CosSin by = cos_sin(static_cast<float>(offset) * frequency);
      turns.insert(turns.end(), {by.cos - 1, by.sin});
    }
  }
}

std::vector<float> FoldedTrellis::encoding_matrix(const FittedCodec& codec) const {
  return matrix_of(*this, codec, false);
}

}  // namespace kvlens
