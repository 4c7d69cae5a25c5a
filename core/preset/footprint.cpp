#include "core/preset/footprint.h"

#include <algorithm>

namespace kvlens {
namespace {

int64_t quantized_tokens(const LayerPlan& layer, Keep keep, int64_t length) {
  if (!layer.quantized()) return 0;
  const TokenRange held = held_tokens(layer.shape, length);
  const TokenRange quantized = keep.quantized(length);
  return TokenRange{std::max(held.begin, quantized.begin), quantized.end}.size();
}

}  // namespace

TokenRange held_tokens(const LayerShape& layer, int64_t length) {
  return layer.attention.visible(length - 1);
}

Footprint footprint(const LayerPlan& layer, Side side, Keep keep, int64_t length) {
  const int dim = layer.shape.dim[side];
  const int64_t heads = layer.shape.kv_heads;
  const int64_t held = held_tokens(layer.shape, length).size();
  const int64_t quantized =
      layer.codecs[side].is_lossy() ? quantized_tokens(layer, keep, length) : 0;
  return {.bytes = heads * (quantized * vector_bytes(layer.codecs[side], dim) +
                            (held - quantized) * vector_bytes(Codec(), dim)),
          .values = heads * held * dim,
          .quantized_values = heads * quantized * dim};
}

Footprint footprint(const LayerPlan& layer, Keep keep, int64_t length) {
  Footprint total;
  int slot_bytes = 0;
  for (const Side side : kSides) {
    total += footprint(layer, side, keep, length);
    slot_bytes += vector_bytes(layer.codecs[side], layer.shape.dim[side]);
  }
  // A key and its value share a slot, which is padded to an even size.
  total.bytes += slot_bytes % 2 * quantized_tokens(layer, keep, length) * layer.shape.kv_heads;
  return total;
}

Footprint footprint(const Plan& plan, int64_t length) {
  Footprint total;
  for (const LayerPlan& layer : plan.layers) total += footprint(layer, plan.keep, length);
  return total;
}

double bytes_per_token(const LayerPlan& layer, Keep keep, int64_t length) {
  return static_cast<double>(footprint(layer, keep, length).bytes) /
         static_cast<double>(held_tokens(layer.shape, length).size());
}

double bytes_per_token(const Plan& plan, int64_t length) {
  double total = 0;
  for (const LayerPlan& layer : plan.layers) total += bytes_per_token(layer, plan.keep, length);
  return total;
}

}  // namespace kvlens
