#pragma once

#include <array>
#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "core/base/safetensors.h"

namespace kvlens {

constexpr const char* kWeightsFile = "model.safetensors";
constexpr const char* kShardIndexFile = "model.safetensors.index.json";

/// The names, within an attention module, that engines map to the scale of its keys, values and
/// queries: those of llm-compressor, vLLM, ModelOpt, fused projections, Quark, Hunyuan and AutoFP8.
inline constexpr std::array kKeyScaleNames{"k_scale",
                                           "attn.k_scale",
                                           "k_proj.k_scale",
                                           "qkv_proj.k_scale",
                                           "qkqkv_proj.k_scale",
                                           "k_proj.output_scale",
                                           "k_cache.scale",
                                           "kv_scale"};
inline constexpr std::array kValueScaleNames{"v_scale",
                                             "attn.v_scale",
                                             "v_proj.v_scale",
                                             "qkv_proj.v_scale",
                                             "qkqkv_proj.v_scale",
                                             "v_proj.output_scale",
                                             "v_cache.scale",
                                             "kv_scale"};
inline constexpr std::array kQueryScaleNames{"q_scale", "attn.q_scale", "q_proj.q_scale",
                                             "q_proj.output_scale", "q.scale"};

/// Whether an attention module stores this tensor beside its weights. Masks and frequencies follow
/// from the config, and scales are for presets to load.
bool is_attention_extra(std::string_view tensor_name);

/// The safetensors files of a model folder: the one file, or the shards that its index names.
/// Shards need not exist yet.
std::vector<std::string> weight_files(const std::filesystem::path& folder);

// From here on, `weights` is a model's folder or its GGUF.

/// Whether all of its tensors are here.
bool has_weights(const std::filesystem::path& weights);

/// Its tensors, under transformers' names. Only headers are read.
Tensors read_weights(const std::filesystem::path& weights);

/// For messages: what its files would call a tensor of `read_weights`, and where its settings are.
std::string name_in_file(const std::filesystem::path& weights, const std::string& name);
const char* settings_of(const std::filesystem::path& weights);

/// 16 hexadecimal digits that tell a model from its fine-tunes. It reads at most 8 MiB, from the
/// middle of every tensor, or of 2,048 of them. Sharding, KV scales, stored masks and whether a
/// tied head is stored make no difference.
std::string weights_id_of(Tensors tensors);
std::string weights_id_of(const std::filesystem::path& weights);
/// The coarser digest that a study's `origin` holds: of the first 4 KiB of up to 64 tensors.
std::string study_weights_digest(const std::filesystem::path& weights);

/// How these files spell a module, given as `LayerShape::module_name` is. Checkpoints differ in the
/// root of their language model.
std::string stored_name(const Tensors& tensors, const std::string& module);
/// The first whose name starts so; null if there is none.
const StoredTensor* first_under(const Tensors& tensors, const std::string& prefix);

}  // namespace kvlens
