#pragma once

// The invertible stages that come before the quantizer.

#include "core/runtime/codec/stages/workspace.h"

namespace kvlens::stages {

struct Turn {
  float cos;
  float sin;
};

/// Written out, because the libraries of the two backends differ in the last bit.
KVLENS_PORTABLE Turn turn_of(float angle) {
  constexpr double kQuarterTurn = 1.5707963267948966;
  const double quarters = angle * (1 / kQuarterTurn);
  const double whole = (quarters + 0x1.8p52) - 0x1.8p52;
  const auto x = static_cast<float>((quarters - whole) * kQuarterTurn);
  const float s = x * x;
  const float sin =
      x + x * s * (-1.0F / 6 + s * (1.0F / 120 + s * (-1.0F / 5040 + s * (1.0F / 362880))));
  const float cos = 1 + s * (-0.5F + s * (1.0F / 24 + s * (-1.0F / 720 + s * (1.0F / 40320))));
  const auto quadrant = static_cast<int32_t>(whole);
  const float sign = (quadrant & 2) != 0 ? -1.0F : 1.0F;
  return {sign * ((quadrant & 1) != 0 ? -sin : cos), sign * ((quadrant & 1) != 0 ? cos : sin)};
}

/// Applies RoPE at the current position, or with `direction` -1 undoes it.
template <typename Team>
KVLENS_PORTABLE void turn(const Team& team, const Workspace& at, float* x, float direction) {
  if (at.format.frequencies == kNoTable) return;
  const float* frequencies = at.tables + at.format.frequencies;
  const float position = direction * static_cast<float>(at.position);
  const int stride = at.format.adjacent_pairs ? 2 : 1;
  const int apart = at.format.adjacent_pairs ? 1 : at.format.rope_pairs;
  team.each(at.format.rope_pairs, [=](int i) {
    const Turn by = turn_of(position * frequencies[i]);
    const int c = i * stride;
    const float first = x[c];
    x[c] = first * by.cos - x[c + apart] * by.sin;
    x[c + apart] = x[c + apart] * by.cos + first * by.sin;
  });
}

template <typename Team>
KVLENS_PORTABLE void copy(const Team& team, const float* from, float* to, int count) {
  team.each(count, [=](int i) { to[i] = from[i]; });
}

/// to = from · matrix
template <typename Team>
KVLENS_PORTABLE void multiply(const Team& team, const float* from, const float* matrix, float* to,
                              int dim) {
  team.each(dim, [=](int i) { to[i] = 0; });
  team.accumulate(to, dim, dim, [=](int i, int j) { return from[j] * matrix[j * dim + i]; });
}

/// Each pass combines neighbours and deals sums and differences into halves. That rounds as the
/// fused kernels' butterflies do, and needs no stride that changes.
template <typename Team>
KVLENS_PORTABLE void hadamard(const Team& team, float* x, float* spare, int block, float gain) {
  float* from = x;
  float* to = spare;
  for (int span = 1; span < block; span *= 2) {
    team.each(block / 2, [=, half = block / 2](int i) {
      to[i] = from[2 * i] + from[2 * i + 1];
      to[half + i] = from[2 * i] - from[2 * i + 1];
    });
    to = from;
    from = from == x ? spare : x;
  }
  team.each(block, [=](int i) { x[i] = from[i] * gain; });
}

template <typename Team>
KVLENS_PORTABLE void rotate(const Team& team, const Workspace& at, float* vector, bool back) {
  for (int p = 0; p < at.format.part_count; ++p) {
    const Part& part = at.format.parts[p];
    const int dim = part.format.dim;
    float* x = vector + part.first_channel;
    const int block = part.format.rotation_block;
    for (int first = 0; block > 1 && first < dim; first += block) {
      hadamard(team, x + first, at.spare, block,
               back ? part.inverse_gain : part.format.rotation_gain);
    }
    if (part.rotation == kNoTable) continue;
    copy(team, x, at.spare, dim);
    multiply(team, at.spare, at.tables + part.rotation + (back ? dim * dim : 0), x, dim);
  }
}

template <typename Team>
KVLENS_PORTABLE void flip_signs(const Team& team, const Workspace& at, float* x) {
  if (at.format.signs == kNoTable) return;
  team.each(at.format.dim, [=, signs = at.tables + at.format.signs](int c) { x[c] *= signs[c]; });
}

/// The head's mean as a key at this position has it, in `spare`.
template <typename Team>
KVLENS_PORTABLE const float* local_mean(const Team& team, const Workspace& at) {
  copy(team, at.of_head(at.format.mean), at.spare, at.format.dim);
  if (!at.format.before_rope) turn(team, at, at.spare, 1);
  return at.spare;
}

/// Returns whether it subtracted the mean. An attention sink is short and far from the mean, so
/// where the format can note it, a vector that centring would lengthen is left alone.
template <typename Team>
KVLENS_PORTABLE bool centre(const Team& team, const Workspace& at, float* x) {
  const StagedFormat& format = at.format;
  if (format.mean == kNoTable) return false;
  const float* mean = local_mean(team, at);
  if (format.optional_centre) {
    const float* scale =
        format.channel_scale == kNoTable ? nullptr : at.of_head(format.channel_scale);
    const float shortening = sum(team, format.dim, [=](int c) {
      return mean[c] * (2 * x[c] - mean[c]) / (scale == nullptr ? 1 : scale[c] * scale[c]);
    });
    if (shortening < 0) return false;
  }
  team.each(format.dim, [=](int c) { x[c] -= mean[c]; });
  return true;
}

/// Transforms `values`. Returns whether they were centred.
template <typename Team>
KVLENS_PORTABLE bool transform(const Team& team, const Workspace& at) {
  const StagedFormat& format = at.format;
  float* x = at.values;
  if (format.before_rope) turn(team, at, x, -1);
  const bool centred = centre(team, at, x);
  if (format.channel_scale != kNoTable) {
    team.each(format.dim,
              [=, scale = at.of_head(format.channel_scale)](int c) { x[c] /= scale[c]; });
  }
  if (format.channel_order != kNoTable) {
    copy(team, x, at.spare, format.dim);
    team.each(format.dim, [&, order = at.of_head(format.channel_order)](int c) {
      x[c] = at.spare[static_cast<int>(order[c])];
    });
  }
  flip_signs(team, at, x);
  rotate(team, at, x, false);
  return centred;
}

/// Undoes `transform` on `decoded`.
template <typename Team>
KVLENS_PORTABLE void transform_back(const Team& team, const Workspace& at, bool centred) {
  const StagedFormat& format = at.format;
  float* x = at.decoded;
  rotate(team, at, x, true);
  flip_signs(team, at, x);
  if (format.channel_order != kNoTable) {
    copy(team, x, at.spare, format.dim);
    team.each(format.dim, [&, order = at.of_head(format.channel_order)](int c) {
      x[static_cast<int>(order[c])] = at.spare[c];
    });
  }
  if (format.channel_scale != kNoTable) {
    team.each(format.dim,
              [=, scale = at.of_head(format.channel_scale)](int c) { x[c] *= scale[c]; });
  }
  if (centred) team.each(format.dim, [=, mean = local_mean(team, at)](int c) { x[c] += mean[c]; });
  if (format.before_rope) turn(team, at, x, 1);
}

}  // namespace kvlens::stages
