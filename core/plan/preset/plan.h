#pragma once

#include <functional>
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

  auto operator<=>(const EngineRounding&) const = default;
};

struct LayerPlan {
  LayerShape shape;
  /// An ignored layer keeps the codecs that it would have, so that their cost can be shown.
  BySide<Codec> codecs;
  bool ignored = false;
  Arithmetic arithmetic{};
  /// Null unless the preset has saved a usable fit for this layer.
  BySide<SharedCalibration> calibrations{};
  EngineRounding rounding{};  ///< of the plan's target

  bool has_codec() const { return codecs.key.is_lossy() || codecs.value.is_lossy(); }
  bool is_lossy() const { return has_codec() || arithmetic.is_lossy(); }
  bool is_coded() const { return !ignored && has_codec(); }
  BySide<Codec> codecs_in_use() const { return is_coded() ? codecs : BySide<Codec>(); }
  bool rounds_operands() const { return !ignored && arithmetic.is_lossy(); }
  bool quantized() const { return is_lossy() && !ignored; }
  bool operator==(const LayerPlan&) const = default;
};

/// A preset resolved against one model. Nothing downstream interprets a layer list.
struct Plan {
  std::string name;
  int layer_count = 0;
  Keep keep;
  BySlot<LayerPlan> layers;
  std::vector<std::string> warnings;    ///< about entries that do not do what they seem to
  std::vector<std::string> fit_errors;  ///< saved fits that quantized layers need and cannot use
  std::string model_type;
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

  /// Throws `InputError` with the errors, if there are any. Nothing runs or exports a plan before
  /// this.
  void check_fits() const;
  /// Whether the two do the same to the cache, whatever they are called.
  bool acts_like(const Plan& other) const { return keep == other.keep && layers == other.layers; }
  bool operator==(const Plan&) const = default;
};

Plan resolve(const Preset& preset, const ModelShape& shape);

// What `resolve` says of single parts, for those who also know where these stand in a file.
/// A warning, if an entry of `ignore` or `overrides` does not do what it seems to.
std::optional<std::string> selector_warning(const LayerSelector& selector, std::string_view role,
                                            const ModelShape& shape);
/// The one that is meant for this layer, usable or not; null if none is.
SharedCalibration calibration_for(const Preset& preset, const LayerPlan& layer, Side side);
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
