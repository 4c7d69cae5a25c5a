#pragma once

#include <optional>
#include <vector>

#include "core/model/forward/model_request.h"
#include "core/plan/preset/plan.h"
#include "core/runtime/codec/fitted_codec.h"

namespace kvlens {

/// All that the running model needs to know of one layer's plan.
struct FittedLayer {
  BySide<std::optional<FittedCodec>> codecs{};
  BySide<Keep> keep{};
  Arithmetic arithmetic{};
  std::optional<FittedCodec> queries{};  ///< the engine's, which comes before `arithmetic`
  BySide<int> paired_channels{};
  Prefill prefill{};
  /// Attention takes its sums in another order and loses nothing else, which shows how much KL
  /// comes of rounding alone.
  bool is_null_trial = false;

  /// Each KV head's, if they differ. That side's `codecs` is then any lossy one of them.
  BySide<std::vector<std::optional<FittedCodec>>> by_head{};

  int quantized_heads(Side side, int kv_heads) const;
  bool is_exact() const {
    return !codecs.key && !codecs.value && !queries && !arithmetic.is_lossy() && !is_null_trial;
  }
};

using FittedPlan = BySlot<FittedLayer>;

/// The last layer that attends over this cache.
inline LayerIndex last_reader(const LayerShape& layer) {
  return layer.readers.empty() ? layer.index : layer.readers.back().index;
}

/// Where a trial starts from the exact states: at its first lossy layer, or before that at the
/// owner of a cache that it will read. One past the last layer if the plan is exact.
LayerIndex first_layer_to_run(const FittedPlan& plan, const ModelShape& shape);

/// How many channels of a side under this RoPE the engine reorders, so that pairs are neighbours:
/// all or none. They meet the last channels of the queries.
int paired_channels(const LayerPlan& layer, Side side, const Rope& rope);
/// Nothing if the engine leaves the queries alone.
std::optional<FittedCodec> fitted_queries(const LayerPlan& layer);

// Each quantized side that needs a fit must have a calibration.
/// `rope` is the layer's, whichever side it turns.
FittedCodec fitted_codec(const LayerPlan& layer, Side side, const Rope& rope, DType dtype);
FittedLayer fitted_layer(const LayerPlan& layer, Keep keep, const ModelFiles& model);
FittedPlan fitted_plan(const Plan& plan, const ModelFiles& model);

/// How many tokens the queries at these positions are the first to read quantized. A window may
/// drop a token while it is still kept.
int64_t tokens_read_quantized(Keep keep, const AttentionSpec& spec, TokenRange positions);

}  // namespace kvlens
