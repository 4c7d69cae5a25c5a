#pragma once

#include <array>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/base/attention.h"
#include "core/base/layer_index.h"

namespace kvlens {

constexpr int kMaxLayers = 4096;
constexpr int kMaxHeads = 4096;
constexpr int kMaxHeadDim = 1024;

enum class Side { key, value };
inline constexpr std::array kSides{Side::key, Side::value};

constexpr std::string_view name_of(Side side) { return side == Side::key ? "key" : "value"; }

/// One thing for the keys and one for the values.
template <typename Item>
struct BySide {
  Item key{};
  Item value{};

  KVLENS_PORTABLE Item& operator[](Side side) { return side == Side::key ? key : value; }
  KVLENS_PORTABLE const Item& operator[](Side side) const {
    return side == Side::key ? key : value;
  }
  auto operator<=>(const BySide&) const = default;
};

/// What each query head of multi-head latent attention (MLA) makes of the latent; 0 if unknown.
struct MlaHeadDims {
  int key = 0;  ///< channels, beside those of the RoPE key
  int value = 0;

  bool operator==(const MlaHeadDims&) const = default;
};

/// What a layer with sparse attention caches beside its keys and values.
struct SparseCache {
  int indexer_dim = 0;  ///< of the one key by which queries choose their tokens; 0 without one
  int top_k = 0;        ///< how many entries a query chooses; 0 if it reads all
  /// DeepSeek-V4 keeps one more entry, and any indexer's key, for each so many tokens.
  int compress_ratio = 0;

  bool operator==(const SparseCache&) const = default;
};

/// A later layer whose queries attend over this layer's cache, with the same heads and window.
struct CacheReader {
  LayerIndex index{};
  std::string module_name;

  bool operator==(const CacheReader&) const = default;
};

struct LayerShape {
  LayerIndex index{};
  std::string module_name;  ///< of its attention, which `re:` patterns are matched against
  int heads = 0;
  int kv_heads = 0;
  BySide<int> dim;
  AttentionSpec attention;
  /// An MLA layer caches its latent as the key and its RoPE key as the value, in one KV head.
  /// Queries meet both, and the latent is what attention mixes.
  std::optional<MlaHeadDims> mla{};
  bool has_sinks = false;
  std::vector<CacheReader> readers{};  ///< ascending
  std::optional<SparseCache> sparse{};

  int query_dim() const { return mla ? dim.key + dim.value : dim.key; }
  Side attended_side() const { return mla ? Side::key : Side::value; }
  Side rotated_side() const { return mla ? Side::value : Side::key; }
  int kv_head_of(int head) const { return head / (heads / kv_heads); }
  bool operator==(const LayerShape&) const = default;
};

/// "32 query heads and 8 KV heads of size 128"
std::string heads_text(const LayerShape& layer);

/// The KV quantization that a checkpoint's config declares, which engines then apply.
enum class KvScheme { none, fp8_tensor, fp8_head, other, nvfp4 };

/// What a checkpoint holds for one layer's attention: no scale, one, or one for each head. Zero
/// stands for a scale that is not finite.
struct DeclaredScales {
  BySide<std::vector<float>> cache;
  std::vector<float> queries;

  bool operator==(const DeclaredScales&) const = default;
};

/// What else engines read from a checkpoint to decide how they serve its cache.
struct CheckpointTraits {
  std::string dtype{};         ///< as its config names it, such as "bfloat16"; may be empty
  std::string quant_method{};  ///< such as "fp8" or "modelopt"; empty if it declares none
  /// Has every layer if the weights were at hand and the checkpoint has or declares scales.
  std::map<LayerIndex, DeclaredScales> scales{};

  bool operator==(const CheckpointTraits&) const = default;
};

/// The matrices that each token is multiplied by.
struct DenseWeights {
  int64_t hidden = 0;
  int64_t layer_parameters = 0;  ///< of all layers
  int64_t head_parameters = 0;
};

/// The numbers that one recurrent layer keeps for one sequence. Each engine has its own dtypes.
struct StateValues {
  int64_t convolution = 0;  ///< the inputs of its short convolution
  int64_t matrix = 0;       ///< the state itself

  bool operator==(const StateValues&) const = default;
};

/// What else a server keeps on its GPUs, where a config tells.
struct NonCacheMemory {
  std::optional<int64_t> weight_bytes{};  ///< nothing if their quantization is not understood
  int64_t state_bytes = 0;                ///< of one sequence, in all recurrent layers
  int draft_layers = 0;                   ///< for multi-token prediction; each is like the last
  int64_t draft_weight_bytes = 0;
  bool is_read = false;  ///< the weights' size is that of their files, not an estimate
  /// Only if the weights have 16 bits, and no layer has experts or a recurrence.
  std::optional<DenseWeights> dense{};
  StateValues state{};  ///< 0 where only `state_bytes`, in the config's dtypes, is known
  /// Of `weight_bytes`, the embedding tables that llama.cpp leaves in host memory.
  int64_t host_weight_bytes = 0;
};

/// How a layer mixes tokens.
enum class Mixer {
  attention,         ///< over its own cache
  shared_attention,  ///< over an earlier layer's cache
  recurrence,
  none,    ///< it has only an MLP
  unknown  ///< a capture left the layer out, or does not say
};

/// Shown with the sizes of a model that `is_assumed`.
constexpr std::string_view kAssumedSizes =
    "These sizes are assumed. KV Lens does not know this model's type, and reads its config by "
    "the usual meaning of its keys.";

/// All that a preset needs to know of a model.
struct ModelShape {
  std::string name;
  int layer_count = 0;
  int64_t context = 0;        ///< the most tokens that the model takes
  BySlot<LayerShape> layers;  ///< those with a cache, in order
  std::string type{};         ///< the config's model_type; may be empty
  KvScheme kv_scheme = KvScheme::none;
  int uncached_layers = 0;  ///< those that have no K and V of their own
  bool is_hybrid = false;   ///< whether some layers keep a recurrent state
  std::optional<NonCacheMemory> non_cache{};
  std::string weights_id{};  ///< see `weights_id_of`; empty if the weights were not at hand
  CheckpointTraits checkpoint{};
  std::vector<LayerIndex> recurrent_layers{};  ///< ascending; a hybrid's capture may not list them
  std::string recurrence{};                    ///< theirs, such as "Gated DeltaNet" or "Mamba-2"
  bool is_assumed = false;  ///< its type is unknown, and its config reads as plain attention
  std::string gguf{};       ///< its weights' quantization, such as "Q4_K_M", if it is a GGUF

  /// Of all `layer_count` layers, ascending.
  std::vector<LayerIndex> layer_indices() const { return indices_below<LayerIndex>(layer_count); }
  /// Nothing for a layer that has no cache.
  std::optional<CacheSlot> slot_of(LayerIndex index) const;
  /// The cache that a layer attends over: its own, or the one that it shares.
  std::optional<CacheSlot> slot_read_by(LayerIndex index) const;
  Mixer mixer_of(LayerIndex index) const;
  LayerIndex index_of(CacheSlot slot) const { return layers[slot].index; }

  /// "a Mamba-2 layer, which has no KV cache". Empty if it has its own, or may have.
  std::string uncached_layer_text(LayerIndex index) const;

  /// Those that have a cache, but that a capture left out.
  int missing_layers() const {
    return layer_count - uncached_layers - static_cast<int>(layers.size());
  }
};

}  // namespace kvlens
