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

/// What an attention module may store beside its weights. Masks and frequencies follow from the
/// config, and KV scales are for presets to load.
inline constexpr std::array kAttentionExtras{"bias",        "masked_bias", "rotary_emb.inv_freq",
                                             "k_scale",     "v_scale",     "k_zero_point",
                                             "v_zero_point"};

/// The safetensors files of a model folder: the one file, or the shards that its index names.
/// Shards need not exist yet.
std::vector<std::string> weight_files(const std::filesystem::path& folder);

using Tensors = std::map<std::string, StoredTensor>;
/// The tensors of all those files. Only their headers are read.
Tensors read_weights(const std::filesystem::path& folder);

/// 16 hexadecimal digits that tell a model from its fine-tunes. It reads at most 8 MiB, from the
/// middle of every tensor, or of 2,048 of them. Sharding, KV scales, stored masks and whether a
/// tied head is stored make no difference.
std::string weights_id_of(const std::filesystem::path& folder);
/// The coarser digest that a study's `origin` holds: of the first 4 KiB of up to 64 tensors.
std::string study_weights_digest(const std::filesystem::path& folder);

/// How these files spell a module that transformers calls `model.language_model.…`. Any other name
/// is its own spelling.
std::string stored_name(const Tensors& tensors, const std::string& module);
/// The first whose name starts so; null if there is none.
const StoredTensor* first_under(const Tensors& tensors, const std::string& prefix);

}  // namespace kvlens
