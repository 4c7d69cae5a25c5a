#include "core/model/forward/fitted_plan.h"

#include <algorithm>

#include "core/base/error.h"

namespace kvlens {

LayerIndex first_layer_to_run(const FittedPlan& plan, const ModelShape& shape) {
  LayerIndex first{shape.layer_count};
  for (int place = static_cast<int>(shape.layers.size()) - 1; place >= 0; --place) {
    const CacheSlot slot{place};
    if (!plan[slot].is_exact() || last_reader(shape.layers[slot]) >= first)
      first = shape.index_of(slot);
  }
  return first;
}

int paired_channels(const LayerPlan& layer, Side side, const Rope& rope) {
  const int dim = layer.shape.dim[side];
  const bool is_paired = layer.rounding.pairs_key_channels && side == layer.shape.rotated_side() &&
                         !rope.adjacent_pairs && dim % 2 == 0;
  return is_paired ? dim : 0;
}

std::optional<FittedCodec> fitted_queries(const LayerPlan& layer) {
  if (!layer.rounding.queries.is_lossy()) return std::nullopt;
  Fit fit;
  fit.scale = layer.rounding.query_scales;
  try {
    return FittedCodec(layer.rounding.queries, {layer.shape.query_dim(), layer.shape.heads}, fit);
  } catch (const InputError& error) {
    throw InputError("layer {}, queries: {}", layer.shape.index, error.what());
  }
}

FittedCodec fitted_codec(const LayerPlan& layer, Side side, const Rope& rope, DType dtype) {
  Site site{layer.shape.dim[side], layer.shape.kv_heads, side, dtype};
  if (side == layer.shape.rotated_side()) site.rope = rope;
  const SharedCalibration& saved = layer.calibrations[side];
  try {
    return {layer.codecs[side], site, saved ? saved->layers.at(layer.shape.index) : Fit()};
  } catch (const InputError& error) {
    throw InputError("layer {}, {}s: {}", layer.shape.index, name_of(side), error.what());
  }
}

int FittedLayer::quantized_heads(Side side, int kv_heads) const {
  if (by_head[side].empty()) return codecs[side] ? kv_heads : 0;
  return static_cast<int>(
      std::ranges::count_if(by_head[side], [](const auto& own) { return own.has_value(); }));
}

namespace {

FittedLayer fitted_by_head(const LayerPlan& layer, Keep keep, const ModelFiles& model) {
  FittedLayer fitted{.arithmetic = layer.arithmetic};
  for (const HeadGroup& group : layer.head_groups()) {
    const FittedLayer own = fitted_layer(group.plan, keep, model);
    for (const Side side : kSides) {
      if (own.codecs[side]) {
        fitted.codecs[side] = own.codecs[side];
        fitted.keep[side] = own.keep[side];
      }
      if (layer.heads[side].empty()) continue;
      fitted.by_head[side].resize(layer.shape.kv_heads);
      for (const int head : group.heads) fitted.by_head[side][head] = own.codecs[side];
    }
  }
  return fitted;
}

}  // namespace

FittedLayer fitted_layer(const LayerPlan& layer, Keep keep, const ModelFiles& model) {
  if (layer.ignored) return {};
  if (layer.has_head_overrides()) return fitted_by_head(layer, keep, model);
  FittedLayer fitted{.arithmetic = layer.arithmetic,
                     .queries = fitted_queries(layer),
                     .prefill = layer.rounding.prefill};
  for (const Side side : kSides) {
    const Codec& codec = layer.codecs[side];
    if (!codec.is_lossy()) continue;
    const Rope& rope = model.config.rope_of(layer.shape).usual;
    fitted.codecs[side] = fitted_codec(layer, side, rope, model.dtype);
    fitted.keep[side] = keep_of(codec, keep);
    fitted.paired_channels[side] = paired_channels(layer, side, rope);
  }
  return fitted;
}

FittedPlan fitted_plan(const Plan& plan, const ModelFiles& model) {
  plan.check_fits();
  FittedPlan fitted;
  for (const LayerPlan& layer : plan.layers)
    fitted.push_back(fitted_layer(layer, plan.keep, model));
  return fitted;
}

int64_t tokens_read_quantized(Keep keep, const AttentionSpec& spec, TokenRange positions) {
  int64_t count = 0;
  for (int64_t position = positions.begin; position < positions.end; ++position) {
    const int64_t first =
        std::max({keep.first, keep.quantized(position).end, spec.visible(position).begin});
    count += TokenRange{first, keep.quantized(position + 1).end}.size();
  }
  return count;
}

}  // namespace kvlens
