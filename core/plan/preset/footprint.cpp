#include "core/plan/preset/footprint.h"

#include <algorithm>
#include <cmath>

#include "core/runtime/codec/staged_layout.h"

namespace kvlens {
namespace {

TokenRange quantized_tokens(const LayerPlan& layer, Side side, Keep keep, int64_t length) {
  if (layer.ignored || !layer.codecs[side].is_lossy()) return {};
  const TokenRange quantized = keep_of(layer.codecs[side], keep).quantized(length);
  return {std::max(held_tokens(layer.shape, length).begin, quantized.begin), quantized.end};
}

/// Of a key and its value, leaving out a side that groups tokens.
int row_bytes(const BySide<Codec>& codecs, BySide<int> dim) {
  int bytes = 0;
  for (const Side side : kSides) {
    const BlockSize block = block_size(codecs[side], dim[side]);
    if (block.tokens == 1) bytes += block.bytes;
  }
  return bytes;
}

}  // namespace

int slot_bytes(const BySide<Codec>& codecs, BySide<int> dim) {
  const bool is_octave = codecs.key.code == Code::octave && codecs.value.code == Code::octave;
  const int alignment = !is_octave ? 2 : codecs.key.group > 0 ? 8 : 4;
  return ceil_div(row_bytes(codecs, dim), alignment) * alignment;
}

TokenRange held_tokens(const LayerShape& layer, int64_t length) {
  // A chunk is counted at its fullest.
  const int64_t window = layer.attention.window;
  return {window > 0 ? std::max<int64_t>(length - window, 0) : 0, length};
}

Footprint footprint(const LayerPlan& layer, Side side, Keep keep, int64_t length) {
  if (layer.has_head_overrides()) {
    return summed_over_heads(
        layer, [&](const LayerPlan& part) { return footprint(part, side, keep, length); });
  }
  const int dim = layer.shape.dim[side];
  const int64_t heads = layer.shape.kv_heads;
  const int64_t held = held_tokens(layer.shape, length).size();
  if (const double bits = layer.stated_bits[side]; bits > 0 && !layer.ignored) {
    const int64_t values = heads * held * dim;
    return {std::llround(static_cast<double>(values) * bits / 8), values, values};
  }
  const TokenRange quantized = quantized_tokens(layer, side, keep, length);
  // A group over tokens is stored whole, even if some of them are kept too.
  const BlockSize block = block_size(layer.codecs[side], dim);
  const int64_t blocks =
      quantized.size() == 0 ? 0 : quantized.end / block.tokens - quantized.begin / block.tokens;
  return {.bytes = heads *
                   (blocks * block.bytes + (held - quantized.size()) * block_size({}, dim).bytes),
          .values = heads * held * dim,
          .quantized_values = heads * quantized.size() * dim};
}

namespace {

/// Of the keys and values of the tokens that the layer holds.
Footprint held_footprint(const LayerPlan& layer, Keep keep, int64_t length) {
  if (layer.has_head_overrides()) {
    return summed_over_heads(
        layer, [&](const LayerPlan& part) { return held_footprint(part, keep, length); });
  }
  Footprint total;
  int64_t slots = 0;
  for (const Side side : kSides) {
    total += footprint(layer, side, keep, length);
    slots = std::max(slots, quantized_tokens(layer, side, keep, length).size());
  }
  const int padding =
      slot_bytes(layer.codecs, layer.shape.dim) - row_bytes(layer.codecs, layer.shape.dim);
  total.bytes += padding * slots * layer.shape.kv_heads;
  return total;
}

/// An indexer's keys and a compressor's inputs, which no codec touches, and the compressed entries.
Footprint sparse_footprint(const LayerPlan& layer, int64_t length) {
  if (!layer.shape.sparse) return {};
  const auto [indexer_dim, top_k, ratio] = *layer.shape.sparse;
  const int64_t entries = length / std::max(ratio, 1);
  int64_t plain = entries * indexer_dim;
  Footprint total;
  if (ratio > 0) {
    LayerPlan compressed{layer.shape, layer.codecs, layer.ignored};
    compressed.shape.attention.window = 0;
    total = held_footprint(compressed, {}, entries);
    // Up to ratio - 1 tokens wait, each with its gates. Where there is an indexer, entries overlap:
    // a token is twice as wide, and half of each token of the last entry stays.
    const int64_t waiting = std::min<int64_t>(length, ratio - 1);
    const int64_t rows = indexer_dim > 0 ? 2 * waiting + (entries > 0 ? ratio : 0) : waiting;
    plain += 2 * rows * (layer.shape.query_dim() + indexer_dim);
  }
  return total += {plain * kUnquantizedBits / 8, plain, 0};
}

}  // namespace

Footprint footprint(const LayerPlan& layer, Keep keep, int64_t length) {
  return held_footprint(layer, keep, length) += sparse_footprint(layer, length);
}

Footprint footprint(const Plan& plan, int64_t length) {
  Footprint total;
  for (const LayerPlan& layer : plan.layers) total += footprint(layer, plan.keep, length);
  return total;
}

double bytes_per_token(const LayerPlan& layer, Keep keep, int64_t length) {
  return static_cast<double>(held_footprint(layer, keep, length).bytes) /
             static_cast<double>(held_tokens(layer.shape, length).size()) +
         static_cast<double>(sparse_footprint(layer, length).bytes) / static_cast<double>(length);
}

double bytes_per_token(const Plan& plan, int64_t length) {
  double total = 0;
  for (const LayerPlan& layer : plan.layers) total += bytes_per_token(layer, plan.keep, length);
  return total;
}

int64_t fitted_bytes(const Plan& plan) {
  int64_t numbers = 0;
  for (const LayerPlan& layer : plan.layers) {
    if (layer.ignored) continue;
    numbers += summed_over_heads(layer, [](const LayerPlan& part) {
      int64_t own = 0;
      for (const Side side : kSides) {
        for (const FitArray& array : fit_arrays())
          own += array.size(part.codecs[side], part.shape.kv_heads, part.shape.dim[side]);
      }
      return own;
    });
  }
  return numbers * static_cast<int64_t>(sizeof(float));
}

}  // namespace kvlens
