#include "gpu/kernels/coding_tables.h"

#include "core/base/parallel.h"

namespace kvlens::gpu {
namespace {

/// High in float16's range, so that what rounding leaves over is seldom subnormal.
constexpr float kLargestEntry = 1024;

/// Fills in one matrix of `CodingTables`, and returns its scale.
float write_fragments(const float* matrix, int channels, bool inverts, uint4* fragments) {
  const int dim = padded_dim(channels);
  const float scale = largest_magnitude({matrix, matrix + channels * channels}) / kLargestEntry;
  // The threads take turns with four numbers each.
  std::vector<int> plain(dim);
  std::vector<int> transformed(dim);
  for (int i = 0, threads = dim / kGradedGroup; i < dim; ++i) {
    const int thread = i / 4 % threads;
    const int own = i / 4 / threads * 4 + i % 4;
    plain[i] = 2 * (thread + own / 2 * threads) + own % 2;
    transformed[i] = thread * kGradedGroup + own;
  }
  const auto entry = [&](int input, int output) {
    const int row = (inverts ? transformed : plain)[input];
    const int column = (inverts ? plain : transformed)[output];
    return row < channels && column < channels ? matrix[row * channels + column] / scale : 0;
  };
  const int count = dim * dim / 8;
  for (int i = 0; i < count; ++i) {
    const int first_output = i / (2 * dim) * 16 + i % 32 / 4;
    const int first_input = i % (2 * dim) / 32 * 16 + i % 4 * 4;
    std::array<uint16_t, 8> rounded;
    std::array<uint16_t, 8> rest;
    for (int k = 0; k < 8; ++k) {
      const float exact = entry(first_input + k / 4 * 2 + k % 2, first_output + k / 2 % 2 * 8);
      rounded[k] = to_float16(exact);
      rest[k] = to_float16(exact - from_float16(rounded[k]));
    }
    fragments[i] = std::bit_cast<uint4>(rounded);
    fragments[count + i] = std::bit_cast<uint4>(rest);
  }
  return scale;
}

}  // namespace

bool CodingWords::supports(const FittedCodec& codec) {
  static const Features supported{
      Features::transforms<BlockRope, Centre, Basis, Rotate>(),
      {Rotation::hadamard, Rotation::dense, Rotation::ggml, Rotation::vllm},
      {Code::short_trellis, ScaleRule::best_fit, ScaleRule::unbiased, QuantizerFeature::half_bit}};
  return !codec.staged_only && supported.includes(codec.features) &&
         FoldedTrellis::supports(codec, false) && codec.stages.dim <= kLatentDim;
}

CodingWords::CodingWords(const FittedCodec& codec) {
  const FoldedTrellis folded(codec);
  const int dim = padded_dim(folded.dim);
  const bool has_basis = codec.features.includes(Features::transforms<Basis>());
  numbers_ = {dim,
              folded.block,
              folded.has_rope,
              folded.turns_levels,
              codec.fitted_heads > 0 ? 1 : 0,
              has_basis ? 1 : 0};

  const std::vector<float> encoding = folded.encoding_matrix(codec);
  std::vector<float> scales(has_basis ? 2 * folded.heads : 2);
  std::vector<uint4> matrices(scales.size() * dim * dim / 4);
  const auto write = [&](int64_t i) {
    const float* own = &(i % 2 == 0 ? encoding : folded.matrix)[i / 2 * folded.dim * folded.dim];
    scales[i] = write_fragments(own, folded.dim, i % 2 == 1, &matrices[i * dim * dim / 4]);
  };
  parallel_for(std::ssize(scales), write, {});

  std::vector<ChannelPair> pairs(folded.heads * dim / 2);
  for (size_t i = 0; i < folded.mean.size(); i += 2) {
    const size_t c = i % folded.dim;
    pairs[(i / folded.dim * dim + c) / 2] = {
        {folded.mean[i], folded.mean[i + 1]},
        folded.frequencies[c / 2],
        static_cast<uint32_t>(folded.order[c] | folded.order[c + 1] << 16)};
  }
  matrices_ = add(matrices);
  scales_ = add(scales);
  pairs_ = add(pairs);
}

CodingTables CodingWords::tables(const uint32_t* start) const {
  CodingTables tables = numbers_;
  point(tables.matrices, start + matrices_);
  point(tables.scales, start + scales_);
  point(tables.pairs, start + pairs_);
  return tables;
}

}  // namespace kvlens::gpu
