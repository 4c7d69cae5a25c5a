#pragma once

// What a backend asks of a team: to encode, decode or measure a run of one head's blocks.

#include "core/runtime/codec/stages/error_sums.h"
#include "core/runtime/codec/stages/quantizer.h"
#include "core/runtime/codec/stages/tile_scales.h"

namespace kvlens::stages {

/// Whole blocks of one head.
struct Run {
  int64_t head;
  TokenRange tokens;

  KVLENS_PORTABLE static int64_t length(const StagedFormat& format) {
    constexpr int kTokens = 16;
    return ceil_div(kTokens, format.block.tokens) * format.block.tokens;
  }
  KVLENS_PORTABLE static int64_t per_head(const StagedFormat& format, Extent extent) {
    return ceil_div(extent.tokens, length(format));
  }
  /// Runs are numbered head after head.
  KVLENS_PORTABLE static Run at(const StagedFormat& format, Extent extent, int64_t index) {
    const int64_t begin = index % per_head(format, extent) * length(format);
    const int64_t end = begin + length(format);
    return {index / per_head(format, extent), {begin, end < extent.tokens ? end : extent.tokens}};
  }
};

KVLENS_PORTABLE void move_to(Workspace& at, int64_t head, int64_t token) {
  at.head = head;
  at.position = at.format.position_of(token);
  at.place_in_block = static_cast<int>(token) % at.format.block.tokens;
}

/// One loop for each type, so that a compiler can vectorise it.
template <typename Team>
KVLENS_PORTABLE void widen(const Team& team, const TensorView& tensor, int64_t head, int64_t token,
                           float* to) {
  const auto dim = static_cast<int>(tensor.extent.dim);
  const void* start = tensor.vector(head, token);
  const auto* halves = static_cast<const uint16_t*>(start);
  if (tensor.dtype == DType::float32) return copy(team, static_cast<const float*>(start), to, dim);
  if (tensor.dtype == DType::bfloat16)
    return team.each(dim, [=](int c) { to[c] = from_bfloat16(halves[c]); });
  team.each(dim, [=](int c) { to[c] = from_float16(halves[c]); });
}

/// Leaves a token's transformed vector in `values`. Returns the transforms' flag.
template <typename Team>
KVLENS_PORTABLE bool read_token(const Team& team, Workspace& at, const TensorView& tensor,
                                int64_t head, int64_t token) {
  move_to(at, head, token);
  widen(team, tensor, head, token, at.values);
  TransformContext context = at.transform_context();
  at.format.transforms.apply(team, context, at.values);
  return context.flag;
}

/// Undoes the transforms on `decoded`.
template <typename Team>
KVLENS_PORTABLE void invert_transforms(const Team& team, const Workspace& at, bool flag) {
  TransformContext context = at.transform_context(flag);
  at.format.transforms.invert(team, context, at.decoded);
}

/// Finds each channel's range over the group that starts at `first`, and stores its scale.
template <typename Team>
KVLENS_PORTABLE void scale_channels(const Team& team, Workspace& at, const TensorView& tensor,
                                    int64_t head, int64_t first, uint8_t* channel_scales) {
  const StagedFormat& format = at.format;
  const ScaleRule rule = format.parts[0].scale;
  const int64_t left = tensor.extent.tokens - first;
  const int count = left < format.block.tokens ? static_cast<int>(left) : format.block.tokens;
  if (is_kvarn(rule))
    balance_tile(team, at, count, [&](int t) { read_token(team, at, tensor, head, first + t); });
  if (rule == ScaleRule::kvarn_value) {
    return team.each(format.dim, [&, size = channel_scale_bytes(rule)](int c) {
      store_bytes(channel_scales + size * c, to_float16(at.high[c]), size);
    });
  }
  for (int64_t token = first; token < first + count; ++token) {
    read_token(team, at, tensor, head, token);
    if (rule == ScaleRule::kvarn_key) divide_by_tile_scale(team, at);
    team.each(format.dim,
              [x = at.values, low = at.low, high = at.high, starts = token == first](int c) {
                low[c] = (starts ? x[c] : lesser(x[c], low[c])) + 0.0F;
                high[c] = (starts ? x[c] : greater(x[c], high[c])) + 0.0F;
              });
  }
  team.each(format.dim, [&](int c) {
    const ChosenScale scale = range_scale(format, at.low[c], at.high[c]);
    store_bytes(channel_scales + kChannelScaleBytes * c, scale.stored, kChannelScaleBytes);
    at.low[c] = scale.exact.minimum + scale.exact.zero;  // a rule has only one of the two
    at.high[c] = scale.exact.factor;
  });
}

/// A token's bytes within a packed tensor.
struct PackedPlace {
  KVLENS_PORTABLE PackedPlace(const StagedFormat& format, const TensorView& packed, int64_t head,
                              int64_t token) {
    const int index = static_cast<int>(token) % format.block.tokens;
    uint8_t* block = packed.vector(head, static_cast<int>(token) / format.block.tokens);
    row = block + format.block.row_offset(index);
    channel_scales = block + format.block.channel_scales_offset();
  }

  uint8_t* row;
  uint8_t* channel_scales;
};

KVLENS_PORTABLE bool starts_group(const StagedFormat& format, int64_t token) {
  return format.groups_tokens && static_cast<int>(token) % format.block.tokens == 0;
}

template <typename Team>
KVLENS_PORTABLE void encode_run(const Team& team, Workspace& at, const TensorView& from,
                                const TensorView& to, Run run) {
  for (int64_t token = run.tokens.begin; token < run.tokens.end; ++token) {
    const PackedPlace place(at.format, to, run.head, token);
    if (starts_group(at.format, token))
      scale_channels(team, at, from, run.head, token, place.channel_scales);
    encode_row(team, at, read_token(team, at, from, run.head, token), place.row);
  }
  // The rows that an incomplete last group lacks.
  const PackedPlace last(at.format, to, run.head, run.tokens.end - 1);
  uint8_t* rest = last.row + at.format.block.row_bytes;
  team.each(static_cast<int>(last.channel_scales - rest), [=](int i) { rest[i] = 0; });
}

template <typename Team>
KVLENS_PORTABLE void decode_run(const Team& team, Workspace& at, const TensorView& from,
                                const TensorView& to, Run run) {
  for (int64_t token = run.tokens.begin; token < run.tokens.end; ++token) {
    const PackedPlace place(at.format, from, run.head, token);
    move_to(at, run.head, token);
    invert_transforms(team, at, decode_row(team, at, place.row, place.channel_scales));
    team.each(at.format.dim, [=, x = at.decoded](int c) { to.set(run.head, token, c, x[c]); });
  }
}

/// Counts a row's clipped and flushed values, once it is encoded and decoded but not yet
/// transformed back.
template <typename Team>
KVLENS_PORTABLE void count_losses(const Team& team, const Workspace& at, HeadSums& sums) {
  const Part& part = at.format.parts[0];
  sums.clipped += sum(team, at.format.dim,
                      [x = at.scaled, below = part.clip_below, above = part.clip_above](int c) {
                        return (x[c] < below ? 1.0F : 0.0F) + (x[c] > above ? 1.0F : 0.0F);
                      });
  sums.flushed += sum(team, at.format.dim, [x = at.values, decoded = at.decoded](int c) {
    return (decoded[c] == 0 ? 1.0F : 0.0F) * (x[c] != 0 ? 1.0F : 0.0F);
  });
}

/// With no `decoded`, it adds only the vector's energy.
template <typename Team>
KVLENS_PORTABLE void add_errors(const Team& team, const Workspace& at, const TensorView& tensor,
                                int64_t head, int64_t token, const float* decoded, HeadSums& sums) {
  const int dim = at.format.dim;
  float* exact = at.values;
  widen(team, tensor, head, token, exact);
  sums.energy += sum(team, dim, [=](int c) { return exact[c] * exact[c]; });
  if (decoded == nullptr) return;
  sums.error +=
      sum(team, dim, [=, x = decoded](int c) { return (x[c] - exact[c]) * (x[c] - exact[c]); });
}

template <typename Team>
KVLENS_PORTABLE HeadSums measure_run(const Team& team, Workspace& at, const TensorView& tensor,
                                     Run run, TokenRange quantized) {
  HeadSums sums;
  for (int64_t token = run.tokens.begin; token < run.tokens.end; ++token) {
    if (starts_group(at.format, token))
      scale_channels(team, at, tensor, run.head, token, at.channel_scales);
    const bool is_quantized = quantized.contains(token);
    if (is_quantized) {
      encode_row(team, at, read_token(team, at, tensor, run.head, token), at.row);
      const bool flag = decode_row(team, at, at.row, at.channel_scales);
      if (at.format.fixed_scale) count_losses(team, at, sums);
      invert_transforms(team, at, flag);
    }
    add_errors(team, at, tensor, run.head, token, is_quantized ? at.decoded : nullptr, sums);
  }
  return sums;
}

/// `decoded` is float32. The workspace's format needs only a `dim`.
template <typename Team>
KVLENS_PORTABLE HeadSums compare_run(const Team& team, const Workspace& at, const TensorView& exact,
                                     const TensorView& decoded, Run run, TokenRange quantized) {
  HeadSums sums;
  for (int64_t token = run.tokens.begin; token < run.tokens.end; ++token) {
    const auto* lossy = reinterpret_cast<const float*>(decoded.vector(run.head, token));
    add_errors(team, at, exact, run.head, token, quantized.contains(token) ? lossy : nullptr, sums);
  }
  return sums;
}

}  // namespace kvlens::stages
