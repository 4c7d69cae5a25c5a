#include "gpu/kernels/fold_tables.h"

#include <algorithm>
#include <cmath>

namespace kvlens::gpu {
namespace {

constexpr int kTileRows = 16;

/// Appends a matrix as the left operand of products in which lane 4g + t holds quarter t of every
/// 16 channels. `row_of` gives each row of the operand.
template <typename RowOf>
void add_fragments(std::vector<uint32_t>& words, int rows, int dim, float scale, RowOf row_of) {
  for (int first = 0; first < rows; first += kTileRows) {
    for (int step = 0; step < dim / 16; ++step) {
      for (int lane = 0; lane < 32; ++lane) {
        for (int word = 0; word < 4; ++word) {
          const float* pair =
              row_of(first + lane / 4 + word % 2 * 8) + 16 * step + lane % 4 * 4 + word / 2 * 2;
          words.push_back(to_float16(pair[0] / scale) | uint32_t{to_float16(pair[1] / scale)}
                                                            << 16);
        }
      }
    }
  }
}

/// Fills up each run of `size` numbers with zeros.
std::vector<float> padded(const std::vector<float>& numbers, int size, int new_size) {
  std::vector<float> longer(numbers.size() / size * new_size);
  for (size_t i = 0; i < numbers.size(); ++i) longer[i / size * new_size + i % size] = numbers[i];
  return longer;
}

}  // namespace

float largest_magnitude(std::span<const float> numbers) {
  float largest = 0x1p-100F;
  for (const float number : numbers) largest = std::max(largest, std::abs(number));
  return largest;
}

FoldWords::FoldWords(const FoldedTrellis& folded)
    : numbers_{folded.block, folded.has_rope, folded.turns_levels, folded.scale_byte} {
  const int dim = padded_dim(folded.dim);
  const std::vector<float> all_turns = padded(folded.turns, folded.dim, dim);
  std::vector<float> with_gains = folded.matrix;
  for (size_t i = 0; i < with_gains.size(); ++i)
    with_gains[i] *= folded.groups[i / folded.dim / kGradedGroup].gain;
  const std::vector<float> all_matrices =
      padded(padded(with_gains, folded.dim, dim), folded.dim * dim, dim * dim);
  std::vector<int> order = folded.order;
  while (std::ssize(order) < dim) order.push_back(static_cast<int>(order.size()));
  std::vector<uint32_t> turns;
  add_fragments(turns, folded.block, dim, 1, [&](int row) {
    return &all_turns[(row - row % kTileRows + token_of_row(row % kTileRows)) * dim];
  });
  std::vector<uint32_t> matrices;
  const std::vector<float> all_means = padded(folded.mean, folded.dim, dim);
  const std::vector<float> frequencies = padded(folded.frequencies, folded.dim / 2, dim / 2);
  std::vector<float> means;
  std::vector<float2> scales;
  for (int head = 0; head < folded.heads; ++head) {
    const auto matrix = std::span(all_matrices).subspan(head * dim * dim, dim * dim);
    const auto mean = std::span(all_means).subspan(head * dim, dim);
    scales.push_back({largest_magnitude(matrix), largest_magnitude(mean)});
    for (const int ahead : {0, kTileRows}) {
      for (int c = 0; c < dim; c += 2) {
        const QueryPair own{mean[c] / scales.back().y, mean[c + 1] / scales.back().y};
        const QueryPair turned =
            own.turned_back(cos_sin(static_cast<float>(-ahead) * frequencies[c / 2]));
        means.insert(means.end(), {turned.x, turned.y});
      }
    }
    // In this order, each 8 rows of the product transpose to the next word of every lane's query.
    add_fragments(matrices, dim, dim, scales.back().x, [&](int row) {
      const int lane = row % 8 / 2;
      const int word = row / 8;
      return &matrix[dim * (folded.is_short
                                ? (word / 8 * 4 + lane) * kGradedGroup + word % 8 + row % 2 * 8
                                : lane * (dim / 4) + 2 * word + row % 2)];
    });
  }
  turns_ = add(turns);
  matrices_ = add(matrices);
  means_ = add(means);
  scales_ = add(scales);
  frequencies_ = add(frequencies);
  order_ = add(order);
  groups_ = add(folded.groups);
  levels_ = add(folded.levels);
}

FoldTables FoldWords::tables(const FittedCodec& codec, const uint32_t* start) const {
  FoldTables tables = numbers_;
  tables.head_step = codec.fitted_heads > 0 ? 1 : 0;
  point(tables.turns, start + turns_);
  point(tables.matrices, start + matrices_);
  point(tables.means, start + means_);
  point(tables.scales, start + scales_);
  point(tables.frequencies, start + frequencies_);
  point(tables.order, start + order_);
  point(tables.groups, start + groups_);
  point(tables.levels, start + levels_);
  return tables;
}

}  // namespace kvlens::gpu
