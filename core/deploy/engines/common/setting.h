#pragma once

// What an engine can be told to do to a cache, and the rules for it that several engines share.

#include <map>
#include <optional>
#include <string>

#include "core/plan/preset/plan.h"

namespace kvlens {

/// Engines do not count a chunked layer as one with a sliding window.
inline bool slides(const LayerShape& layer) {
  return layer.attention.window > 0 && !layer.attention.is_chunked;
}

/// One setting of an engine, and the codecs that it gives a layer.
struct EngineSetting {
  std::string name;  ///< as the engine spells it
  BySide<Codec> codecs;
  bool can_skip_layers = false;  ///< whether some layers can stay unquantized beside it
  /// Settings of one family can be mixed from layer to layer; those of family 0 cannot.
  int family = 0;
  bool shares_scales = false;      ///< between keys and values
  std::optional<Codec> becomes{};  ///< on both sides, where the tool is there to supply the scales
  bool needs_fork = false;         ///< only a fork of the engine has it
  /// What else an export must set for it: flags by their long names, and environment variables.
  std::map<std::string, std::string> needs{};
  std::vector<std::string> notes{};               ///< sentences that go with its export
  std::optional<BySide<Codec>> sliding_codecs{};  ///< if layers with a sliding window get others
  bool loads_scales = false;                      ///< its static scales are the checkpoint's

  /// Where another engine serves this tool's checkpoint: that engine's setting, or "" if it has
  /// none.
  std::optional<std::string> served_as{};

  /// Advice passes over a `rare` one, and prefers any other to one that needs its own build.
  enum class Use { usual, needs_build, rare };
  Use use = Use::usual;

  const BySide<Codec>& codecs_for(const LayerShape& layer) const {
    return sliding_codecs && slides(layer) ? *sliding_codecs : codecs;
  }
};

BySide<Codec> on_both_sides(std::string_view codec_name);
/// The layer's saved scales; null if it has none.
const Fit* saved_fit(const LayerPlan& layer, Side side);
bool has_mla(const Plan& plan);
/// Whether an indexer picks the latents that each query attends to, as in DeepSeek-V3.2 and V4.
bool has_sparse_attention(const Plan& plan);
/// As in DeepSeek-V4.
bool has_compressed_cache(const Plan& plan);
/// Whether the layer is in the text part of a multimodal model.
bool is_multimodal(const LayerShape& layer);
constexpr const char* kNoSavedScales = "the preset has no saved scales; calibrate it first";

}  // namespace kvlens
