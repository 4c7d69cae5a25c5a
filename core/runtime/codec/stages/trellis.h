#pragma once

// Trellis-coded quantization, after Marcellin and Fischer, on Ungerboeck's trellis of eight states.
// A code of b bits reaches a table of 2^(b+1) levels, dealt in turn into four subsets. Its lowest
// bit and those of the three codes before it pick the subset, and its other bits the level in it.
// So encoding searches a whole vector at once, while each channel still decodes on its own.

#include "core/runtime/codec/stages/codes.h"
#include "core/runtime/codec/stages/workspace.h"

namespace kvlens::stages {

/// `path` holds the lowest bits of four codes, the newest lowest.
KVLENS_PORTABLE int subset_of(int path) {
  return 2 * ((path ^ path >> 1 ^ path >> 3) & 1) + (path >> 2 & 1);
}

KVLENS_PORTABLE int trellis_level_index(const uint8_t* codes, int channel) {
  int path = 0;
  for (int back = 0; back < 4; ++back) {
    if (back <= channel) path |= (codes[channel - back] & 1) << back;
  }
  return (codes[channel] >> 1) * 4 + subset_of(path);
}

/// Four neighbouring levels hold one of each subset.
KVLENS_PORTABLE int level_of_subset(int first, int subset) {
  return first + ((subset - first) & 3);
}
/// The code of a channel on a path, among the four levels from `first` on.
KVLENS_PORTABLE uint8_t trellis_code(int first, int path) {
  return static_cast<uint8_t>(level_of_subset(first, subset_of(path)) / 4 * 2 + (path & 1));
}
template <typename Team>
KVLENS_PORTABLE int cheapest_state(const Team& team, const float* costs) {
  return argmax(team, kTrellisStates, [=](int state) { return -costs[state]; });
}

/// Puts the level of each of a part's codes in `decoded`.
template <typename Team>
KVLENS_PORTABLE void look_up_trellis(const Team& team, const Workspace& at, const Part& part) {
  team.each(part.dim, [&at, &part, codes = at.codes + part.first_channel](int c) {
    at.decoded[part.first_channel + c] = at.levels_at(part, c)[trellis_level_index(codes, c)];
  });
}

/// Viterbi's algorithm over the `subset_costs`. It turns each channel's first level into its code.
template <typename Team>
KVLENS_PORTABLE void follow_cheapest_path(const Team& team, const Workspace& at, const Part& part) {
  const int dim = part.dim;
  const float* squares = at.subset_costs;
  uint8_t* codes = at.codes + part.first_channel;
  // `decoded` and `spare` adjoin, and together hold a byte for each channel and state.
  auto* oldest_bits = reinterpret_cast<uint8_t*>(at.decoded);
  float* costs = at.path_costs;
  team.each(kTrellisStates, [=](int state) { costs[state] = state == 0 ? 0 : INFINITY; });
  for (int c = 0; c < dim; ++c) {
    const float* before = costs + c % 2 * kTrellisStates;
    float* after = costs + (c + 1) % 2 * kTrellisStates;
    team.each(kTrellisStates, [=, own = squares + kTrellisSubsets * c](int state) {
      const auto cost_of = [&](int path) { return before[path >> 1] + own[subset_of(path)]; };
      const float with_zero = cost_of(state);
      const float with_one = cost_of(state + kTrellisStates);
      after[state] = lesser(with_one, with_zero);
      oldest_bits[c * kTrellisStates + state] = static_cast<uint8_t>(with_one < with_zero);
    });
  }

  const int cheapest = cheapest_state(team, costs + dim % 2 * kTrellisStates);
  team.once([=] {
    for (int c = dim - 1, state = cheapest; c >= 0; --c) {
      const int path = state + oldest_bits[c * kTrellisStates + state] * kTrellisStates;
      codes[c] = trellis_code(codes[c], path);
      state = path >> 1;
    }
  });
}

/// Finds the codes nearest to the part's `scaled` values.
template <typename Team>
KVLENS_PORTABLE void search_trellis(const Team& team, const Workspace& at, const Part& part) {
  const int dim = part.dim;
  const float* x = at.scaled + part.first_channel;
  uint8_t* codes = at.codes + part.first_channel;

  // Until the end, `codes` has the first of four neighbouring levels.
  team.each(dim, [=, &at, &part](int c) {
    const float* levels = at.levels_at(part, c);
    const int table_bits = at.bits_at(part, c) + 1;
    const int nearest = nearest_level(levels, table_bits, x[c]);
    const int first = nearest - (x[c] < levels[nearest] ? 2 : 1);
    const int last_start = (1 << table_bits) - 4;
    codes[c] = static_cast<uint8_t>(first < 0 ? 0 : first > last_start ? last_start : first);
  });
  // Ahead of the search, whose steps can only run one after another.
  float* squares = at.subset_costs;
  team.each(dim, [=, &at, &part](int c) {
    const float* levels = at.levels_at(part, c);
    const float weight = at.weight_at(c);
    for (int subset = 0; subset < kTrellisSubsets; ++subset) {
      const float error = x[c] - levels[level_of_subset(codes[c], subset)];
      squares[kTrellisSubsets * c + subset] = error * error * weight;
    }
  });
  follow_cheapest_path(team, at, part);
}

}  // namespace kvlens::stages
