#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "core/base/safetensors.h"

namespace kvlens {

constexpr const char* kWeightsFile = "model.safetensors";
constexpr const char* kShardIndexFile = "model.safetensors.index.json";

/// The safetensors files of a model folder: the one file, or the shards that its index names.
/// Shards need not exist yet.
std::vector<std::string> weight_files(const std::filesystem::path& folder);

using Tensors = std::map<std::string, StoredTensor>;
/// The tensors of all those files. Only their headers are read.
Tensors read_weights(const std::filesystem::path& folder);

/// Tells checkpoints apart by the starts of some of their tensors, which is quick at any size.
std::string weights_digest(const std::filesystem::path& folder);

/// How these files spell a module that transformers calls `model.language_model.…`. Any other name
/// is its own spelling.
std::string stored_name(const Tensors& tensors, const std::string& module);
/// The first whose name starts so; null if there is none.
const StoredTensor* first_under(const Tensors& tensors, const std::string& prefix);

}  // namespace kvlens
