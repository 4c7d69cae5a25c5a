#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "core/plan/preset/preset.h"

namespace kvlens {

/// How an engine's prefill differs from its decoding.
struct Prefill {
  /// A prompt's new tokens go in chunks of this many, and each reads itself unquantized. With 0,
  /// all is read from the cache.
  int64_t exact_chunk = 0;
  int64_t shortest_chunk = 0;  ///< a shorter one that follows cached tokens is decoded instead
  bool rounds_queries = true;

  /// Of these requests' new tokens.
  std::vector<TokenRange> exact_chunks(std::span<const TokenRange> prefills) const;
  auto operator<=>(const Prefill&) const = default;
};

/// What an engine does to a quantized layer that no setting asks for.
struct EngineRounding {
  /// What the queries go through before they meet the cache, such as `fp8` or `q8_0`.
  Codec queries{};
  std::vector<float> query_scales{};  ///< if that codec is static: one, or one for each query head
  /// The engine orders the channels under RoPE so that its pairs are neighbours. Blocks of channels
  /// and rotations then take other channels together. Never with a codec that needs a fit.
  bool pairs_key_channels = false;
  Prefill prefill{};

  /// See `LayerPlan::side_alone`.
  EngineRounding share_of(Side side) const {
    if (side == Side::key) return *this;
    return {.prefill = {prefill.exact_chunk, prefill.shortest_chunk}};
  }
  auto operator<=>(const EngineRounding&) const = default;
};

/// What one KV head has on one side, in place of its layer's codec.
struct HeadCodec {
  Codec codec;
  SharedCalibration calibration{};  ///< it covers all of the layer's heads

  bool operator==(const HeadCodec&) const = default;
};

struct HeadGroup;

struct LayerPlan {
  LayerShape shape;
  /// An ignored layer keeps the codecs that it would have, so that their cost can be shown.
  BySide<Codec> codecs;
  bool ignored = false;
  Arithmetic arithmetic{};
  /// Null unless the preset has saved a usable fit for this layer.
  BySide<SharedCalibration> calibrations{};
  EngineRounding rounding{};  ///< of the plan's target

  /// By KV head. The lossy codecs of one side all wait for the same tokens.
  BySide<std::map<int, HeadCodec>> heads{};

  /// Per value, of a quantizer outside KV Lens whose results came in a file; 0 for any other.
  BySide<double> stated_bits{};

  bool has_head_overrides() const { return !heads.key.empty() || !heads.value.empty(); }
  /// The layer as if all of its heads had this one's codecs.
  LayerPlan of_head(int kv_head) const;
  /// What counts with one side. Whatever rounds the queries counts with the keys, and the rounding
  /// of the probabilities with the values.
  LayerPlan side_alone(Side side) const;
  /// The KV heads that have the same codecs. Without head overrides, there is one group.
  std::vector<HeadGroup> head_groups() const;

  bool quantizes(Side side) const {
    return codecs[side].is_lossy() || !heads[side].empty() || stated_bits[side] > 0;
  }
  bool has_codec() const { return quantizes(Side::key) || quantizes(Side::value); }
  bool is_lossy() const { return has_codec() || arithmetic.is_lossy(); }
  bool is_coded() const { return !ignored && has_codec(); }
  BySide<Codec> codecs_in_use() const { return is_coded() ? codecs : BySide<Codec>(); }
  bool rounds_operands() const { return !ignored && arithmetic.is_lossy(); }
  bool quantized() const { return is_lossy() && !ignored; }
  bool operator==(const LayerPlan&) const = default;
};

/// Calls `visit(side, codec, calibration)` for a `LayerPlan`'s own codecs, and for its heads'.
template <typename Layer, typename Visit>
void for_each_codec(Layer& layer, Visit visit) {
  for (const Side side : kSides) {
    visit(side, layer.codecs[side], layer.calibrations[side]);
    for (auto& [head, own] : layer.heads[side]) visit(side, own.codec, own.calibration);
  }
}

struct HeadGroup {
  std::vector<int> heads;  ///< ascending
  LayerPlan plan;          ///< `of_head` for any of them

  /// As a layer that has only these heads, for sizes and times.
  LayerPlan alone() const;
};

/// The sum of `measure(part)` over a layer's groups of heads, each as a layer of its own.
template <typename Measure>
auto summed_over_heads(const LayerPlan& layer, Measure measure) {
  if (!layer.has_head_overrides()) return measure(layer);
  decltype(measure(layer)) sum{};
  for (const HeadGroup& group : layer.head_groups()) sum += measure(group.alone());
  return sum;
}

/// A preset resolved against one model. Nothing downstream interprets a layer list.
struct Plan {
  std::string name;
  int layer_count = 0;
  Keep keep;
  BySlot<LayerPlan> layers;
  std::vector<std::string> warnings;    ///< about entries that do not do what they seem to
  std::vector<std::string> fit_errors;  ///< saved fits that quantized layers need and cannot use
  KvScheme kv_scheme = KvScheme::none;
  bool is_hybrid = false;
  int missing_layers = 0;  ///< that have a cache, but that a capture left out
  CheckpointTraits checkpoint{};
  int64_t state_bytes = 0;  ///< of one sequence, in all recurrent layers; 0 if unknown
  /// The engine whose figures these are, as `--target` spells it. Empty for the codecs alone.
  std::string target{};
  // As in the model's shape.
  std::vector<LayerIndex> recurrent_layers{};
  std::string recurrence{};
  StateValues state{};
  bool is_assumed = false;
  bool is_gguf = false;
  ModelIdentity model{};

  /// Throws `InputError` with the errors, if there are any. Nothing runs or exports a plan before
  /// this.
  void check_fits() const;
  /// Whether the two do the same to the cache, whatever they are called.
  bool acts_like(const Plan& other) const { return keep == other.keep && layers == other.layers; }
  bool operator==(const Plan&) const = default;
};

Plan resolve(const Preset& preset, const ModelShape& shape);

inline Plan all_ignored(Plan plan) {
  for (LayerPlan& layer : plan.layers) layer.ignored = true;
  return plan;
}

// What `resolve` says of single parts, for those who also know where these stand in a file.
/// A warning, if an entry of `ignore` or `overrides` does not do what it seems to.
std::optional<std::string> selector_warning(const LayerSelector& selector, std::string_view role,
                                            const ModelShape& shape);
/// The one that is meant for this layer, usable or not; null if none is.
SharedCalibration calibration_for(const Preset& preset, LayerIndex layer, Side side,
                                  const Codec& codec);
std::optional<std::string> saved_fit_error(const Calibration& calibration, const LayerShape& layer);
/// "In layer 3, the keys' scale is zero."
std::string scale_message(std::span<const LayerIndex> layers, Side side, std::string_view words);

/// The indices of the plan's layers that pass a test.
template <typename Test>
std::vector<LayerIndex> layers_where(const Plan& plan, Test test) {
  std::vector<LayerIndex> indices;
  for (const LayerPlan& layer : plan.layers) {
    if (std::invoke(test, layer)) indices.push_back(layer.shape.index);
  }
  return indices;
}

}  // namespace kvlens
