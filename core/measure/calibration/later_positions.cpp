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

}  // namespace

std::vector<FitSample> at_later_positions(std::span<const FitSample> samples, const Rope& rope,
                                          int64_t context) {
  std::vector<std::pair<TensorView, int64_t>> blocks;
  int64_t end = 0;
  for (const FitSample& sample : samples) {
    const Tensor& cache = sample.cache;
    const int64_t start = sample.first_position;
    end = std::max(end, start + cache.extent.tokens);
    // The first token is a sink, and occurs nowhere else.
    for (int64_t at = start == 0 ? 1 : 0; at < cache.extent.tokens; at += kBlockTokens)
      blocks.emplace_back(cache.tokens(at, std::min(kBlockTokens, cache.extent.tokens - at)),
                          start + at);
  }
  if (rope.pairs() == 0 || blocks.empty() || context <= end) return {};
  const int64_t count = std::min(kMostBlocks, ceil_div(context - end, kBlockTokens));
  std::vector<FitSample> later;
  for (int64_t i = 0; i < count; ++i) {
    const auto& [keys, position] = blocks[i % std::ssize(blocks)];
    const int64_t target = end + (i + 1) * (context - end) / count - keys.extent.tokens;
    later.push_back({turned(keys, rope, target - position), target});
  }
  return later;
}

}  // namespace kvlens
