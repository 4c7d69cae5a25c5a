#pragma once

// A trellis code that is made for speed. It has four states, and starts anew in each group of 16
// channels, so one thread searches or decodes a whole group.
//
// A code of b bits reaches 2^(b+1) levels. With u[c] as the lowest stored bit of channel c, the
// index of its level is
//
//   4 · (its other bits) + 2 · (u[c] xor u[c − 2]) + u[c − 1]
//
// A group is stored as b bit planes, with that of u first. So a few shifts of one plane give the
// two lowest bits of all 16 indices.

#include "core/base/float_formats.h"
#include "core/runtime/codec/stages/workspace.h"

namespace kvlens::stages {

/// The levels of one width, before their gain: t + t |t|, for evenly spaced t. That is close to the
/// best spacing for a Gaussian, and takes no table.
struct BentLevels {
  KVLENS_PORTABLE explicit BentLevels(int bits)
      : middle(static_cast<float>(1 << bits) - 0.5F),
        // Powers of two, so that t is exact in float16.
        slope(float_from_bits((127 - (0x65443360U >> 4 * bits & 7)) << 23)),
        last_rank(static_cast<float>((1 << (bits - 1)) - 1)),
        per_index(1 / greater(4 * last_rank, 1)),
        per_t(per_index / slope) {}

  KVLENS_PORTABLE float t_at(float index) const { return (index - middle) * slope; }
  KVLENS_PORTABLE static float level_of(float t) { return t + t * fabsf(t); }
  KVLENS_PORTABLE static float t_of(float level) {
    return copysignf(sqrtf(0.25F + fabsf(level)) - 0.5F, level);
  }
  KVLENS_PORTABLE float highest() const { return level_of(middle * slope); }

  /// Among the levels 4 · rank + subset, the rank that is nearest in t.
  KVLENS_PORTABLE float nearest_rank(float t, float subset) const {
    return round_to_integer(saturated(t * per_t + (middle - subset) * per_index) * last_rank);
  }
  KVLENS_PORTABLE float t_at(float rank, float subset) const {
    return rank * (4 * slope) + t_at(subset);
  }
  /// Of the subset's nearest level, where `t` is that of `x`.
  KVLENS_PORTABLE float error_in(float subset, float x, float t) const {
    const float own = t_at(nearest_rank(t, subset), subset);
    return own * fabsf(own) + (own - x);
  }

  float middle, slope, last_rank;
  float per_index, per_t;  ///< as shares of the way from a subset's first level to its last
};

/// The two lowest planes of a group's indices.
struct Subsets {
  KVLENS_PORTABLE explicit Subsets(uint32_t path) : low(path << 1), high(path ^ path << 2) {}
  KVLENS_PORTABLE uint32_t at(int c) const { return (low >> c & 1) + 2 * (high >> c & 1); }

  uint32_t low, high;
};

/// The plane u with the least squared error, by Viterbi's algorithm. A state is the last two u.
template <typename ErrorIn>
KVLENS_PORTABLE uint32_t cheapest_path(int count, ErrorIn error_in) {
  struct Survivor {
    float cost;
    uint32_t path;
  };
  // Without a branch, which a CPU would mispredict half of the time.
  const auto cheaper = [](Survivor a, Survivor b) {
    const uint32_t takes_b = b.cost < a.cost ? ~0U : 0;
    return Survivor{lesser(b.cost, a.cost), a.path ^ ((a.path ^ b.path) & takes_b)};
  };
  Survivor states[4] = {{0, 0}, {INFINITY, 0}, {INFINITY, 0}, {INFINITY, 0}};
  KVLENS_UNROLLED
  for (int c = 0; c < kGradedGroup; ++c) {
    if (c == count) break;
    const float errors[] = {error_in(c, 0), error_in(c, 1), error_in(c, 2), error_in(c, 3)};
    const Survivor before[] = {states[0], states[1], states[2], states[3]};
    KVLENS_UNROLLED
    for (uint32_t state = 0; state < 4; ++state) {
      const uint32_t newest = state % 2;
      const auto from = [&](uint32_t oldest) {
        const Survivor& earlier = before[2 * oldest + state / 2];
        const float error = errors[2 * (newest ^ oldest) + state / 2];
        return Survivor{earlier.cost + error * error, earlier.path};
      };
      states[state] = cheaper(from(0), from(1));
      states[state].path |= newest << c;
    }
  }
  return cheaper(cheaper(states[0], states[1]), cheaper(states[2], states[3])).path;
}

/// A group's indices, one in each byte.
struct GroupIndices {
  KVLENS_PORTABLE uint32_t plane(int bit) const {
    const auto gathered = [=](uint32_t word) {
      return (word >> bit & kEachByte) * 0x10204080U >> 28;
    };
    return gathered(words[0]) | gathered(words[1]) << 4 | gathered(words[2]) << 8 |
           gathered(words[3]) << 12;
  }
  KVLENS_PORTABLE uint32_t stored_plane(int k) const {
    return k > 0 ? plane(k + 1) : (plane(1) ^ plane(0) << 1) & 0xFFFF;
  }

  KVLENS_PORTABLE void add_plane(int bit, uint32_t plane) {
    for (int i = 0; i < 4; ++i) words[i] |= ((plane >> 4 * i & 0xF) * 0x204081U & kEachByte) << bit;
  }
  KVLENS_PORTABLE void add_stored_plane(int k, uint32_t plane) {
    if (k > 0) return add_plane(k + 1, plane);
    add_plane(0, Subsets(plane).low);
    add_plane(1, Subsets(plane).high);
  }

  static constexpr uint32_t kEachByte = 0x01010101U;
  uint32_t words[4] = {};
};

// The general path. Its `codes` are the indices.

/// One group of a part.
struct ShortGroup {
  KVLENS_PORTABLE ShortGroup(const HeadFormat& at, const Part& part, int index)
      : first(part.first_channel + index * kGradedGroup),
        count(part.dim - index * kGradedGroup),
        bits(at.bits_at(part, first)),
        first_byte(at.is_graded() ? static_cast<int>(at.grade(at.format.grades.first_byte, first)) -
                                        part.first_byte
                                  : index * code_bytes(kGradedGroup, bits)),
        highest(at.levels_at(part, first)[(2 << bits) - 1]) {
    if (count > kGradedGroup) count = kGradedGroup;
  }
  KVLENS_PORTABLE static int count_in(const Part& part) { return ceil_div(part.dim, kGradedGroup); }
  /// From `BentLevels` to this group's levels.
  KVLENS_PORTABLE float gain() const { return highest / BentLevels(bits).highest(); }

  int first, count, bits;
  int first_byte;  ///< from the start of the part
  float highest;   ///< level
};

template <typename Team>
KVLENS_PORTABLE void search_short_trellis(const Team& team, const Workspace& at, const Part& part) {
  const int groups = ShortGroup::count_in(part);
  const int pitch = at.format.dim;
  for (int index = 0; index < groups; ++index) {
    const ShortGroup group(at, part, index);
    const BentLevels levels(group.bits);
    team.each(group.count, [=, x = at.scaled + group.first, ts = at.spare + group.first,
                            errors = at.subset_costs + group.first,
                            factor = levels.highest() / group.highest](int c) {
      const float t = ts[c] = BentLevels::t_of(x[c] * factor);
      KVLENS_UNROLLED
      for (int subset = 0; subset < kTrellisSubsets; ++subset)
        errors[subset * pitch + c] = levels.error_in(static_cast<float>(subset), x[c] * factor, t);
    });
  }
  team.each(groups, [&](int index) {
    const ShortGroup group(at, part, index);
    const Subsets subsets(
        cheapest_path(group.count, [=, errors = at.subset_costs + group.first](int c, int subset) {
          return errors[subset * pitch + c];
        }));
    const BentLevels levels(group.bits);
    const float* ts = at.spare + group.first;
    float* indices = at.decoded + group.first;
    for (int c = 0; c < group.count; ++c) {
      const auto subset = static_cast<float>(static_cast<int32_t>(subsets.at(c)));
      indices[c] = 4 * levels.nearest_rank(ts[c], subset) + subset;
    }
  });
  team.each(part.dim,
            [indices = at.decoded + part.first_channel, codes = at.codes + part.first_channel](
                int c) { codes[c] = static_cast<uint8_t>(static_cast<int32_t>(indices[c])); });
}

template <typename Team>
KVLENS_PORTABLE void look_up_short_trellis(const Team& team, const Workspace& at,
                                           const Part& part) {
  team.each(part.dim, [to = at.decoded + part.first_channel,
                       codes = at.codes + part.first_channel](int c) { to[c] = codes[c]; });
  for (int index = 0; index < ShortGroup::count_in(part); ++index) {
    const ShortGroup group(at, part, index);
    const BentLevels levels(group.bits);
    team.each(group.count, [=, x = at.decoded + group.first, gain = group.gain()](int c) {
      x[c] = gain * BentLevels::level_of(levels.t_at(x[c]));
    });
  }
}

/// The planes of a last group that is not whole are as much shorter.
template <typename Team>
KVLENS_PORTABLE void pack_planes(const Team& team, const Workspace& at, const Part& part,
                                 uint8_t* bytes) {
  team.each(ShortGroup::count_in(part), [&](int index) {
    const ShortGroup group(at, part, index);
    GroupIndices indices;
    memcpy(indices.words, at.codes + group.first, group.count);
    uint8_t* to = bytes + group.first_byte;
    uint32_t waiting = 0;
    int filled = 0;
    for (int k = 0; k < group.bits; ++k) {
      waiting |= (indices.stored_plane(k) & ((1U << group.count) - 1)) << filled;
      for (filled += group.count; filled >= 8; filled -= 8, waiting >>= 8)
        *to++ = static_cast<uint8_t>(waiting);
    }
    if (filled > 0) *to = static_cast<uint8_t>(waiting);
  });
}

template <typename Team>
KVLENS_PORTABLE void unpack_planes(const Team& team, const Workspace& at, const Part& part,
                                   const uint8_t* bytes) {
  team.each(ShortGroup::count_in(part), [&](int index) {
    const ShortGroup group(at, part, index);
    GroupIndices indices;
    const uint8_t* from = bytes + group.first_byte;
    uint32_t waiting = 0;
    int filled = 0;
    for (int k = 0; k < group.bits; ++k, filled -= group.count, waiting >>= group.count) {
      for (; filled < group.count; filled += 8) waiting |= uint32_t{*from++} << filled;
      indices.add_stored_plane(k, waiting);
    }
    memcpy(at.codes + group.first, indices.words, group.count);
  });
}

}  // namespace kvlens::stages
