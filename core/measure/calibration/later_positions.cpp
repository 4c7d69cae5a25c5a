#include "core/measure/calibration/later_positions.h"

#include <algorithm>
#include <cmath>

namespace kvlens {
namespace {

constexpr int64_t kBlockTokens = 32;
constexpr int64_t kMostBlocks = 128;

/// RoPE(p + shift) x = RoPE(shift) RoPE(p) x
Tensor turned(const TensorView& keys, const Rope& rope, int64_t shift) {
  std::vector<float> cos(keys.extent.dim, 1);
  std::vector<float> sin(keys.extent.dim, 0);
  for (int pair = 0; pair < rope.pairs(); ++pair) {
    const double angle = static_cast<double>(shift) * rope.frequencies[pair];
    const int first = rope.adjacent_pairs ? 2 * pair : pair;
    const int second = rope.partner_of(first);
    cos[first] = cos[second] = static_cast<float>(std::cos(angle));
    sin[second] = static_cast<float>(std::sin(angle));
    sin[first] = -sin[second];
  }
  Tensor result = host_tensor(keys.dtype, keys.extent);
  for (int64_t head = 0; head < keys.extent.heads; ++head) {
    for (int64_t token = 0; token < keys.extent.tokens; ++token) {
      for (int c = 0; c < keys.extent.dim; ++c) {
        result.set(
            head, token, c,
            keys.at(head, token, c) * cos[c] + keys.at(head, token, rope.partner_of(c)) * sin[c]);
      }
    }
  }
  return result;
}

/// The block that starts at the sample's token `at`, moved so that it ends at the position `end`.
FitSample moved(const FitSample& sample, int64_t at, int64_t end, const Rope& rope) {
  const int64_t count = std::min(kBlockTokens, sample.cache.extent.tokens - at);
  const int64_t shift = end - count - (sample.first_position + at);
  FitSample block{turned(sample.cache.tokens(at, count), rope, shift), end - count};
  const auto is_inside = [&](int64_t token) { return token >= at && token < at + count; };
  const std::vector<int64_t>& positions = sample.query_positions;
  const auto first = std::ranges::find_if(positions, is_inside);
  const auto last = std::find_if_not(first, positions.end(), is_inside);
  if (sample.queries && first != last) {
    block.queries =
        turned(sample.queries.tokens(first - positions.begin(), last - first), rope, shift);
  }
  return block;
}

}  // namespace

std::vector<FitSample> at_later_positions(std::span<const FitSample> samples, const Rope& rope,
                                          int64_t context) {
  std::vector<std::pair<const FitSample*, int64_t>> blocks;
  int64_t end = 0;
  for (const FitSample& sample : samples) {
    const Tensor& cache = sample.cache;
    const int64_t start = sample.first_position;
    end = std::max(end, start + cache.extent.tokens);
    // The first token is a sink, and occurs nowhere else.
    for (int64_t at = start == 0 ? 1 : 0; at < cache.extent.tokens; at += kBlockTokens)
      blocks.emplace_back(&sample, at);
  }
  if (rope.pairs() == 0 || blocks.empty() || context <= end) return {};
  const int64_t count = std::min(kMostBlocks, ceil_div(context - end, kBlockTokens));
  std::vector<FitSample> later;
  for (int64_t i = 0; i < count; ++i) {
    const auto [sample, at] = blocks[i % std::ssize(blocks)];
    later.push_back(moved(*sample, at, end + (i + 1) * (context - end) / count, rope));
  }
  return later;
}

}  // namespace kvlens
