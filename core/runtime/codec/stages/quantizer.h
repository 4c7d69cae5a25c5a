#pragma once

// Between one transformed vector and its row of bytes.

#include "core/runtime/codec/stages/packing.h"
#include "core/runtime/codec/stages/scale_rules.h"
#include "core/runtime/codec/stages/short_trellis.h"
#include "core/runtime/codec/stages/trellis.h"

namespace kvlens::stages {

/// The sign bit of an fp16 scale that cannot be negative holds `TransformContext::flag`.
constexpr uint32_t kTransformFlag = 0x8000U;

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
    if (at.format.arithmetic == DType::float32 || part.code != Code::integer) return;
    team.each(count, [=](int i) {  // in a narrow type, adding the zero point rounds too
      scaled[i] = narrow(scaled[i] + zeros[i]);
      zeros[i] = 0;
    });
  });
  if (part.code == Code::trellis) return search_trellis(team, at, part);
  if (part.code == Code::short_trellis) return search_short_trellis(team, at, part);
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
  if (part.code == Code::trellis) {
    look_up_trellis(team, at, part);
  } else if (part.code == Code::short_trellis) {
    look_up_short_trellis(team, at, part);
  } else {
    with_levels(part, at.tables, [&](auto level_of) {
      team.each(part.dim, [=](int c) { levels[c] = level_of(codes[c]); });
    });
  }
  return levels;
}

/// With the chosen levels l, the least-squares step l·x / l·l, which shrinks vectors. Or else the
/// unbiased one, x·x / l·x, with which x · x̂ = ‖x‖².
template <typename Team>
KVLENS_PORTABLE float fitted_step(const Team& team, const Workspace& at, const Part& part) {
  const float* levels = look_up_levels(team, at, part);
  const float* x = at.values + part.first_channel;
  const auto dot = [&](const float* a, const float* b) {
    return sum(team, part.dim, [=, &at](int c) { return a[c] * b[c] * at.weight_at(c); });
  };
  const bool is_unbiased = part.scale == ScaleRule::unbiased;
  const float cross = fabsf(dot(levels, x));
  const float squares = is_unbiased ? dot(x, x) : dot(levels, levels);
  if (!is_unbiased) return cross / squares;
  return cross == 0 ? 0 : squares / cross;
}

/// decoded ← (level − zero) · factor + minimum
template <typename Team, typename AffineAt>
KVLENS_PORTABLE void apply_scale(const Team& team, const Workspace& at, int first, int count,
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

/// From a part's codes and stored scales to `decoded`, without QJL's correction.
template <typename Team>
KVLENS_PORTABLE void dequantize(const Team& team, const Workspace& at, const Part& part,
                                const uint8_t* bytes, const uint8_t* channel_scales) {
  const StagedFormat& format = at.format;
  const float* levels = look_up_levels(team, at, part);
  if (format.static_scale) {
    return apply_scale(team, at, 0, format.dim, static_scales(at, false));
  }
  const auto apply_channel_scales = [&, size = channel_scale_bytes(part.scale)] {
    apply_scale(team, at, 0, format.dim, [&](int c) {
      return read_scale(at, part, load_bytes<uint32_t>(channel_scales + size * c, size));
    });
  };
  // Of KVarN's two scales, the one with a minimum comes first.
  const bool channels_last = part.scale == ScaleRule::kvarn_value;
  if (format.groups_tokens && !channels_last) apply_channel_scales();
  for (int group = 0; group < part.groups; ++group) {
    Affine affine = read_scale(
        at, part, load_bytes<uint32_t>(bytes + part.scale_offset(group), part.scales.bytes));
    if (part.norm_correction) {
      affine.factor = corrected_step(
          affine.factor, sum(team, part.dim, [=](int c) { return levels[c] * levels[c]; }));
    }
    apply_scale(team, at, part.first_channel + group * part.group, part.channels_in(group),
                [=](int) { return affine; });
  }
  if (channels_last) apply_channel_scales();
}

/// QJL: stores sign(r S) and ‖r‖, where r = x − x̂.
template <typename Team>
KVLENS_PORTABLE void encode_residual(const Team& team, const Workspace& at, const Part& part,
                                     uint8_t* bytes) {
  const int dim = part.dim;
  dequantize(team, at, part, bytes, nullptr);
  float* residual = at.decoded + part.first_channel;
  team.each(dim,
            [=, x = at.values + part.first_channel](int c) { residual[c] = x[c] - residual[c]; });
  const float length = sqrtf(sum(team, dim, [=](int c) { return residual[c] * residual[c]; }));
  multiply(team, residual, at.tables + part.projection, at.spare, dim);
  PartLayout signs = part;
  signs.bits = 1;
  pack_stream(
      team, signs, [&](int c) { return static_cast<int32_t>(at.spare[c] < 0); },
      bytes + part.qjl_signs_offset());
  team.once([&] { store_bytes(bytes + part.qjl_norm_offset(), to_float16(length), 2); });
}

/// x̂ ← x̂ + √(π/2) / dim · ‖r‖ · sign(r S) Sᵀ
template <typename Team>
KVLENS_PORTABLE void add_residual(const Team& team, const Workspace& at, const Part& part,
                                  const uint8_t* bytes) {
  constexpr float kRootOfHalfPi = 1.2533141F;
  const int dim = part.dim;
  const uint8_t* signs = bytes + part.qjl_signs_offset();
  const float length =
      from_float16(static_cast<uint16_t>(load_bytes<uint32_t>(bytes + part.qjl_norm_offset(), 2)));
  const float* transposed = at.tables + part.projection + dim * dim;
  const float size = length * kRootOfHalfPi / static_cast<float>(dim);
  float* weights = at.spare;
  team.each(dim, [=](int j) { weights[j] = ((signs[j / 8] >> (j % 8)) & 1) != 0 ? -size : size; });
  team.add_product(weights, transposed, at.decoded + part.first_channel, dim);
}

struct Outlier {
  int channel;
  float value;
};

KVLENS_PORTABLE Outlier outlier_at(const StagedFormat& format, const uint8_t* row, int index) {
  const auto word =
      load_bytes<uint32_t>(row + format.block.outlier_offset(index), format.block.outlier_bytes);
  return {static_cast<int>(word >> 16), from_float16(static_cast<uint16_t>(word))};
}

/// Moves the values that lie farthest out into the row, and leaves harmless ones in their place.
template <typename Team>
KVLENS_PORTABLE void take_outliers(const Team& team, const Workspace& at, uint8_t* row) {
  const StagedFormat& format = at.format;
  const Part& code = format.parts[0];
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
  for (int i = 0; i < format.block.outliers; ++i) {
    const int c = argmax(team, format.dim, [=](int channel) { return distance[channel]; });
    team.once([&] {
      store_bytes(row + format.block.outlier_offset(i),
                  to_float16(at.values[c]) | static_cast<uint32_t>(c) << 16,
                  format.block.outlier_bytes);
      at.values[c] = middle(c).minimum;
      distance[c] = -1;
    });
  }
}

/// Cuts the `clipped_values` largest magnitudes to the next one.
template <typename Team>
KVLENS_PORTABLE void clip(const Team& team, const Workspace& at) {
  const int dim = at.format.dim;
  float* sizes = at.spare;
  team.each(dim, [=, x = at.values](int c) { sizes[c] = fabsf(x[c]); });
  for (int i = 0; i < at.format.clipped_values; ++i) {
    const int largest = argmax(team, dim, [=](int c) { return sizes[c]; });
    team.once([=] { sizes[largest] = -1; });
  }
  const float limit = maximum(team, dim, [=](int c) { return sizes[c]; });
  team.each(dim, [=, x = at.values](int c) { x[c] = clamped(x[c], -limit, limit); });
}

/// Divides `values` by the one of KVarN's two scales that has no minimum.
template <typename Team>
KVLENS_PORTABLE void divide_by_tile_scale(const Team& team, const Workspace& at) {
  team.each(at.format.dim,
            [&at, by_token = at.format.parts[0].scale == ScaleRule::kvarn_key](int c) {
              at.values[c] /= by_token ? at.token_scales[at.place_in_block] : at.high[c];
            });
}

/// From `values` to a row. A group over tokens needs its shifts in `low` and its steps in `high`.
template <typename Team>
KVLENS_PORTABLE void encode_row(const Team& team, const Workspace& at, bool flag, uint8_t* row) {
  const StagedFormat& format = at.format;
  if (format.block.outliers > 0) take_outliers(team, at, row);
  if (format.clipped_values > 0) clip(team, at);
  if (is_kvarn(format.parts[0].scale)) divide_by_tile_scale(team, at);
  for (int p = 0; p < format.part_count; ++p) {
    const Part& part = format.parts[p];
    uint8_t* bytes = row + part.first_byte;
    if (format.static_scale) quantize(team, at, part, 0, format.dim, static_scales(at, true));
    const bool rounds_by_channel = format.groups_tokens && part.scale != ScaleRule::kvarn_value;
    if (rounds_by_channel) {
      quantize(team, at, part, 0, format.dim,
               [shifts = at.low, steps = at.high, whole = part.scale == ScaleRule::kvtuner](int c) {
                 return whole ? Affine{steps[c], 0, shifts[c]} : Affine{steps[c], shifts[c]};
               });
    }
    if (part.scale == ScaleRule::kvarn_key) {
      team.once([&] {
        store_bytes(bytes + part.scale_offset(0), to_float16(at.token_scales[at.place_in_block]),
                    part.scales.bytes);
      });
    }
    for (int group = 0; !rounds_by_channel && group < part.groups; ++group) {
      const int first = part.first_channel + group * part.group;
      ChosenScale scale = choose_scale(team, at, part, at.values + first, part.channels_in(group));
      quantize(team, at, part, first, part.channels_in(group),
               [exact = scale.exact](int) { return exact; });
      if (part.scale == ScaleRule::best_fit || part.scale == ScaleRule::unbiased)
        scale.stored = to_float16(fitted_step(team, at, part));
      if (flag) scale.stored |= kTransformFlag;
      team.once(
          [&] { store_bytes(bytes + part.scale_offset(group), scale.stored, part.scales.bytes); });
    }
    pack(team, at, part, bytes);
    if (part.has_qjl) encode_residual(team, at, part, bytes);
  }
}

/// From a row to `decoded`, still transformed. Returns the transforms' flag.
template <typename Team>
KVLENS_PORTABLE bool decode_row(const Team& team, const Workspace& at, const uint8_t* row,
                                const uint8_t* channel_scales) {
  const StagedFormat& format = at.format;
  for (int p = 0; p < format.part_count; ++p) {
    const Part& part = format.parts[p];
    unpack(team, at, part, row + part.first_byte);
    dequantize(team, at, part, row + part.first_byte, channel_scales);
    if (part.has_qjl) add_residual(team, at, part, row + part.first_byte);
  }
  team.each(format.block.outliers, [&](int i) {
    const Outlier outlier = outlier_at(format, row, i);
    if (outlier.channel < format.dim) at.decoded[outlier.channel] = outlier.value;
  });
  const Part& first = format.parts[0];
  return scales_by_length(first.scale) &&
         (load_bytes<uint32_t>(row + first.first_byte + first.scale_offset(0), 2) &
          kTransformFlag) != 0;
}

}  // namespace kvlens::stages
