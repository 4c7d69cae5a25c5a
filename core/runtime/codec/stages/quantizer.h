#pragma once

// Between one transformed vector and its row of bytes.

#include "core/runtime/codec/stages/packing.h"
#include "core/runtime/codec/stages/scale_rules.h"
#include "core/runtime/codec/stages/transforms.h"
#include "core/runtime/codec/stages/trellis.h"

namespace kvlens::stages {

constexpr uint32_t kUncentredFlag = 0x8000U;

/// Calls `use` with a function that rounds as the format's arithmetic does.
template <typename Use>
KVLENS_PORTABLE void with_arithmetic(DType type, Use use) {
  if (type == DType::float32) return use([](float value) { return value; });
  if (type == DType::bfloat16)
    return use([](float value) { return narrowed(value, DType::bfloat16); });
  use([](float value) { return narrowed(value, DType::float16); });
}

/// Scales and rounds `count` channels from `first`; `affine_at` gives each channel's scale.
template <typename Team, typename AffineAt>
KVLENS_PORTABLE void quantize(const Team& team, const Workspace& at, const Part& part, int first,
                              int count, AffineAt affine_at) {
  const float* x = at.values + first;
  float* scaled = at.scaled + first;
  float* zeros = at.spare;
  uint8_t* codes = at.codes + first;
  with_arithmetic(at.format.arithmetic, [&, multiplies = at.format.rule.multiplies](auto narrow) {
    team.each(count, [=](int i) {
      const Affine affine = affine_at(first + i);
      const float shifted = narrow(x[i] - affine.minimum);
      scaled[i] = narrow(multiplies ? shifted * affine.factor : shifted / affine.factor);
      zeros[i] = affine.zero;
    });
    if (at.format.arithmetic == DType::float32 || part.format.code != Code::integer) return;
    team.each(count, [=](int i) {  // in a narrow type, adding the zero point rounds too
      scaled[i] = narrow(scaled[i] + zeros[i]);
      zeros[i] = 0;
    });
  });
  if (part.format.code == Code::trellis) return search_trellis(team, at, part);
  with_rounder(at.format.rule, part, at.tables, [&](auto round) {
    team.each(count, [=](int i) { codes[i] = static_cast<uint8_t>(round(scaled[i], zeros[i])); });
  });
  team.each(count, [=](int i) { scaled[i] += zeros[i]; });
}

/// Puts the level of each of a part's codes in `decoded`.
template <typename Team>
KVLENS_PORTABLE const float* look_up_levels(const Team& team, const Workspace& at,
                                            const Part& part) {
  float* levels = at.decoded + part.first_channel;
  const uint8_t* codes = at.codes + part.first_channel;
  if (part.format.code == Code::trellis) {
    team.each(part.format.dim, [=, table = at.tables + part.levels](int c) {
      levels[c] = table[trellis_level_index(codes, c)];
    });
  } else {
    with_levels(part, at.tables, [&](auto level_of) {
      team.each(part.format.dim, [=](int c) { levels[c] = level_of(codes[c]); });
    });
  }
  return levels;
}

/// The step that brings a part's chosen levels nearest to its values.
template <typename Team>
KVLENS_PORTABLE float least_squares_step(const Team& team, const Workspace& at, const Part& part) {
  const float* levels = look_up_levels(team, at, part);
  const float* x = at.values + part.first_channel;
  return fabsf(sum(team, part.format.dim, [=](int c) { return levels[c] * x[c]; })) /
         sum(team, part.format.dim, [=](int c) { return levels[c] * levels[c]; });
}

/// Turns the levels in `decoded` into values.
template <typename Team, typename AffineAt>
KVLENS_PORTABLE void rescale(const Team& team, const Workspace& at, int first, int count,
                             AffineAt affine_at) {
  float* x = at.decoded;
  with_arithmetic(at.format.arithmetic, [&](auto narrow) {
    team.each(count, [=](int i) {
      const Affine affine = affine_at(first + i);
      x[first + i] =
          narrow(narrow(narrow(x[first + i] - affine.zero) * affine.factor) + affine.minimum);
    });
  });
}

KVLENS_PORTABLE int group_size(const Part& part, int group) {
  const int left = part.format.dim - group * part.group;
  return left < part.group ? left : part.group;
}

/// From a part's codes and stored scales to `decoded`, without QJL's correction.
template <typename Team>
KVLENS_PORTABLE void dequantize(const Team& team, const Workspace& at, const Part& part,
                                const uint8_t* bytes, const uint8_t* channel_scales) {
  const StagedFormat& format = at.format;
  const float* levels = look_up_levels(team, at, part);
  if (format.static_scale) {
    return rescale(team, at, 0, format.dim, static_scales(at, false));
  }
  if (format.groups_tokens) {
    return rescale(team, at, 0, format.dim, [&](int c) {
      return read_scale(at, part.format, load_bytes<uint32_t>(channel_scales + 4 * c, 4));
    });
  }
  for (int group = 0; group < part.groups; ++group) {
    Affine affine = read_scale(at, part.format,
                               load_bytes<uint32_t>(bytes + scale_byte(format.rule, part, group),
                                                    format.rule.scale_bytes));
    if (part.format.norm_correction) {
      affine.factor = corrected_step(
          affine.factor, sum(team, part.format.dim, [=](int c) { return levels[c] * levels[c]; }));
    }
    rescale(team, at, part.first_channel + group * part.group, group_size(part, group),
            [=](int) { return affine; });
  }
}

/// Stores the signs of the residual's random projection, and then the residual's length.
template <typename Team>
KVLENS_PORTABLE void encode_residual(const Team& team, const Workspace& at, const Part& part,
                                     uint8_t* bytes) {
  const int dim = part.format.dim;
  dequantize(team, at, part, bytes, nullptr);
  float* residual = at.decoded + part.first_channel;
  team.each(dim,
            [=, x = at.values + part.first_channel](int c) { residual[c] = x[c] - residual[c]; });
  const float length = sqrtf(sum(team, dim, [=](int c) { return residual[c] * residual[c]; }));
  multiply(team, residual, at.tables + part.projection, at.spare, dim);
  VectorFormat signs = part.format;
  signs.bits = 1;
  pack_stream(
      team, signs, [&](int c) { return static_cast<int32_t>(at.spare[c] < 0); },
      bytes + part.qjl_byte);
  team.once(
      [&] { store_bytes(bytes + part.qjl_byte + code_bytes(dim, 1), to_float16(length), 2); });
}

template <typename Team>
KVLENS_PORTABLE void add_residual(const Team& team, const Workspace& at, const Part& part,
                                  const uint8_t* bytes) {
  constexpr float kRootOfHalfPi = 1.2533141F;
  const int dim = part.format.dim;
  const uint8_t* signs = bytes + part.qjl_byte;
  const float length =
      from_float16(static_cast<uint16_t>(load_bytes<uint32_t>(signs + code_bytes(dim, 1), 2)));
  const float* transposed = at.tables + part.projection + dim * dim;
  const float size = length * kRootOfHalfPi / static_cast<float>(dim);
  float* weights = at.spare;
  team.each(dim, [=](int j) { weights[j] = ((signs[j / 8] >> (j % 8)) & 1) != 0 ? -size : size; });
  team.accumulate(at.decoded + part.first_channel, dim, dim,
                  [=](int c, int j) { return weights[j] * transposed[j * dim + c]; });
}

struct Outlier {
  int channel;
  float value;
};

KVLENS_PORTABLE Outlier outlier_at(const StagedFormat& format, const uint8_t* row, int index) {
  const int size = outlier_bytes(format.dim);
  const auto word = load_bytes<uint32_t>(row + format.outlier_byte + index * size, size);
  return {static_cast<int>(word >> 16), from_float16(static_cast<uint16_t>(word))};
}

/// Moves the values that lie farthest out into the row, and leaves harmless ones in their place.
template <typename Team>
KVLENS_PORTABLE void take_outliers(const Team& team, const Workspace& at, uint8_t* row) {
  const StagedFormat& format = at.format;
  const VectorFormat& code = format.parts[0].format;
  const auto middle = [&](int c) {
    if (!format.static_scale) return Affine();
    const Affine affine = static_scales(at, false)(c);
    return Affine{affine.factor,
                  ((code.lowest_level + code.highest_level) / 2 - affine.zero) * affine.factor};
  };
  float* distance = at.spare;
  team.each(format.dim, [&](int c) {
    distance[c] = fabsf(at.values[c] - middle(c).minimum) / middle(c).factor;
  });
  for (int i = 0; i < format.outliers; ++i) {
    const int c = first_highest(team, format.dim, [=](int channel) { return distance[channel]; });
    team.once([&] {
      store_bytes(row + format.outlier_byte + i * outlier_bytes(format.dim),
                  to_float16(at.values[c]) | static_cast<uint32_t>(c) << 16,
                  outlier_bytes(format.dim));
      at.values[c] = middle(c).minimum;
      distance[c] = -1;
    });
  }
}

/// From `values` to a row. A group over tokens needs its shifts in `low` and its steps in `high`.
template <typename Team>
KVLENS_PORTABLE void encode_row(const Team& team, const Workspace& at, bool centred, uint8_t* row) {
  const StagedFormat& format = at.format;
  if (format.outliers > 0) take_outliers(team, at, row);
  for (int p = 0; p < format.part_count; ++p) {
    const Part& part = format.parts[p];
    uint8_t* bytes = row + part.first_byte;
    if (format.static_scale) quantize(team, at, part, 0, format.dim, static_scales(at, true));
    if (format.groups_tokens) {
      quantize(team, at, part, 0, format.dim,
               [shifts = at.low, steps = at.high,
                whole = part.format.scale == ScaleRule::kvtuner](int c) {
                 return whole ? Affine{steps[c], 0, shifts[c]} : Affine{steps[c], shifts[c]};
               });
    }
    for (int group = 0; group < part.groups; ++group) {
      const int first = part.first_channel + group * part.group;
      ChosenScale scale = choose_scale(team, at, part, at.values + first, group_size(part, group));
      quantize(team, at, part, first, group_size(part, group),
               [exact = scale.exact](int) { return exact; });
      if (part.format.scale == ScaleRule::best_fit)
        scale.stored = to_float16(least_squares_step(team, at, part));
      if (format.optional_centre && !centred) scale.stored |= kUncentredFlag;
      team.once([&] {
        store_bytes(bytes + scale_byte(format.rule, part, group), scale.stored,
                    format.rule.scale_bytes);
      });
    }
    pack(team, at, part, bytes);
    if (part.projection != kNoTable) encode_residual(team, at, part, bytes);
  }
}

/// From a row to `decoded`, still transformed. Returns whether the vector was centred.
template <typename Team>
KVLENS_PORTABLE bool decode_row(const Team& team, const Workspace& at, const uint8_t* row,
                                const uint8_t* channel_scales) {
  const StagedFormat& format = at.format;
  for (int p = 0; p < format.part_count; ++p) {
    const Part& part = format.parts[p];
    unpack(team, at, part, row + part.first_byte);
    dequantize(team, at, part, row + part.first_byte, channel_scales);
    if (part.projection != kNoTable) add_residual(team, at, part, row + part.first_byte);
  }
  team.each(format.outliers, [&](int i) {
    const Outlier outlier = outlier_at(format, row, i);
    if (outlier.channel < format.dim) at.decoded[outlier.channel] = outlier.value;
  });
  if (!format.optional_centre) return format.mean != kNoTable;
  return (load_bytes<uint32_t>(row + scale_byte(format.rule, format.parts[0], 0), 2) &
          kUncentredFlag) == 0;
}

}  // namespace kvlens::stages
