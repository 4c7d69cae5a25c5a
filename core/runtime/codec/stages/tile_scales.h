#pragma once

// KVarN's scales: one for each token and each channel of a tile, which even out their standard
// deviations by turns, as in Sinkhorn's algorithm. A tile does not fit in a team's memory, so each
// turn reads it again.

#include "core/runtime/codec/stages/codes.h"
#include "core/runtime/codec/stages/workspace.h"

namespace kvlens::stages {

constexpr int kTileRounds = 8;

/// Scales, each with the sample standard deviation of the numbers that it has divided.
struct TileAxis {
  int size;
  float* best;
  float* trial;
  float* deviations;

  template <typename Team>
  KVLENS_PORTABLE float imbalance(const Team& team) const {
    const auto deviation = [all = deviations](int i) { return all[i]; };
    return maximum(team, size, deviation) / greater(minimum(team, size, deviation), 1e-8F);
  }

  template <typename Team>
  KVLENS_PORTABLE void even_out(const Team& team) const {
    constexpr float kLeast = 0.74081822F;  // e^−0.3
    constexpr float kMost = 22026.466F;    // e^10
    team.each(size, [this](int i) {
      trial[i] = clamped(trial[i] * clamped(deviations[i], 1e-3F, 1e3F), kLeast, kMost);
    });
  }
};

KVLENS_PORTABLE float sample_deviation(float squares, int count) {
  return sqrtf(squares / static_cast<float>(count > 1 ? count - 1 : 1));
}

/// Leaves the tokens' scales in `token_scales`, and the channels' in `high`. `read(t)` must put the
/// tile's token t in `values`.
template <typename Team, typename Read>
KVLENS_PORTABLE void balance_tile(const Team& team, const Workspace& at, int count, Read read) {
  const int dim = at.format.dim;
  const int tile = at.format.block.tokens;
  const TileAxis tokens{count, at.token_scales, at.token_scales + tile, at.token_scales + 2 * tile};
  const TileAxis channels{dim, at.high, at.scaled, at.decoded};
  float* x = at.values;
  float* means = at.low;
  team.each(count, [=](int t) { tokens.trial[t] = 1; });
  team.each(dim, [=](int c) { channels.trial[c] = 1; });

  float least_imbalance = INFINITY;
  for (int turn = 0; turn <= 2 * kTileRounds; ++turn) {
    team.each(dim, [=](int c) { means[c] = channels.deviations[c] = 0; });
    for (int t = 0; t < count; ++t) {
      read(t);
      team.each(dim, [=, share = 1 / static_cast<float>(t + 1)](int c) {  // by Welford's method
        x[c] /= channels.trial[c] * tokens.trial[t];
        const float step = x[c] - means[c];
        means[c] += step * share;
        channels.deviations[c] += step * (x[c] - means[c]);
      });
      const float mean = sum(team, dim, [=](int c) { return x[c]; }) / static_cast<float>(dim);
      const float squares = sum(team, dim, [=](int c) { return (x[c] - mean) * (x[c] - mean); });
      team.once([=] { tokens.deviations[t] = sample_deviation(squares, dim); });
    }
    team.each(dim, [=](int c) {
      channels.deviations[c] = sample_deviation(channels.deviations[c], count);
    });

    const bool ends_round = turn % 2 == 0;
    const float imbalance = tokens.imbalance(team) + channels.imbalance(team);
    if (turn == 0 || (ends_round && imbalance <= least_imbalance)) {
      least_imbalance = imbalance;
      copy(team, tokens.trial, tokens.best, count);
      copy(team, channels.trial, channels.best, dim);
    }
    // A round starts with the scale that has no minimum.
    (ends_round == (at.format.parts[0].scale == ScaleRule::kvarn_key) ? tokens : channels)
        .even_out(team);
  }
}

}  // namespace kvlens::stages
