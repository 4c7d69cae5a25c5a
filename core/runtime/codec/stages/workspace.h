#pragma once

// Stages are written for a team that works on one vector: a warp on a GPU, one thread on a CPU.
//
//   team.each(count, body)      calls body(i) for each i below count, and waits for the team
//   team.reduce(count, start, term, combine)
//                               combines every 32nd term in order, and then the 32 results
//                               pairwise, so that both backends round alike; all get the result
//   team.accumulate(to, count, terms, term)
//                               adds term(i, j) to to[i], for each j below terms in order
//   team.once(body)             one member calls body(), and the team waits

#include "core/runtime/codec/stages/staged_format.h"

namespace kvlens::stages {

constexpr int kPartialSums = 32;
constexpr int kTrellisStates = 8;
constexpr int kTrellisSubsets = 4;

/// One team's scratch memory, with the format and tables that it works from.
struct Workspace : HeadFormat {
  /// In floats.
  KVLENS_PORTABLE static int size(const StagedFormat& format) {
    return trellis_size(format) + (format.groups_tokens ? 7 : 4) * padded(format) +
           padded(format) / 4 + ceil_div(format.row_bytes, 4);
  }

  KVLENS_PORTABLE Workspace(const StagedFormat& format, const float* tables, float* memory)
      : HeadFormat{format, tables},
        path_costs(memory),
        subset_costs(memory + 2 * kTrellisStates),
        values(memory + trellis_size(format)),
        scaled(values + padded(format)),
        decoded(scaled + padded(format)),
        spare(decoded + padded(format)),
        low(spare + padded(format)),
        high(low + (format.groups_tokens ? padded(format) : 0)),
        channel_scales(reinterpret_cast<uint8_t*>(high + (high - low))),
        codes(channel_scales + 4 * (high - low)),
        row(codes + padded(format)) {}

  float* path_costs;    ///< of a trellis's states, before and after a channel
  float* subset_costs;  ///< each channel's squared error in each subset
  float* values;        ///< what the transforms leave for the quantizer
  float* scaled;        ///< in the units of the levels
  float* decoded;
  float* spare;
  float* low;               ///< each channel's minimum over a group of tokens, and then its shift
  float* high;              ///< its maximum, and then its step
  uint8_t* channel_scales;  ///< with `row`, where a sweep keeps the bytes that it does not write
  uint8_t* codes;
  uint8_t* row;
  int64_t position = 0;

 private:
  KVLENS_PORTABLE static int trellis_size(const StagedFormat& format) {
    if (format.parts[0].format.code != Code::trellis) return 0;
    return 2 * kTrellisStates + kTrellisSubsets * padded(format);
  }
  KVLENS_PORTABLE static int padded(const StagedFormat& format) {
    return ceil_div(format.dim, kGgmlBlock) * kGgmlBlock;
  }
};

template <typename Team, typename Term>
KVLENS_PORTABLE float sum(const Team& team, int count, Term term) {
  return team.reduce(count, 0.0F, term, [](float a, float b) { return a + b; });
}

// Adding zero turns -0 into +0, since the backends may pick either of two equal numbers.
template <typename Team, typename Term>
KVLENS_PORTABLE float lowest(const Team& team, int count, Term term) {
  return team.reduce(count, INFINITY, term, [](float a, float b) { return lesser(b, a); }) + 0.0F;
}

template <typename Team, typename Term>
KVLENS_PORTABLE float highest(const Team& team, int count, Term term) {
  return team.reduce(count, -INFINITY, term, [](float a, float b) { return greater(b, a); }) + 0.0F;
}

/// The first index at which `term` is highest.
template <typename Team, typename Term>
KVLENS_PORTABLE int first_highest(const Team& team, int count, Term term) {
  const float top = highest(team, count, term);
  return static_cast<int>(lowest(
      team, count, [&](int i) { return static_cast<float>(term(i) == top ? i : count - 1); }));
}

}  // namespace kvlens::stages
