#include "core/model/weights/weight_files.h"

#include <algorithm>
#include <random>
#include <set>

#include "core/base/error.h"
#include "core/base/json.h"
#include "core/base/text.h"
#include "core/model/gguf/gguf_model.h"
#include "core/plan/fit/text_overlap.h"

namespace kvlens {

namespace {

namespace fs = std::filesystem;

constexpr size_t kMaxShards = 4096;
constexpr size_t kTensorsDigested = 64;
constexpr size_t kBytesDigested = 4096;
constexpr size_t kTensorsInId = 2048;
constexpr size_t kBytesInId = size_t{8} << 20;

bool leads_out(const fs::path& relative) {
  return relative.empty() || relative.is_absolute() || *relative.begin() == "..";
}

/// The Hub's cache keeps each file in a folder of blobs, and links to it.
bool links_out(const fs::path& folder, const fs::path& file) {
  std::error_code error;
  const fs::path target = fs::canonical(folder / file, error);
  return !error && leads_out(target.lexically_relative(fs::canonical(folder))) &&
         std::ranges::count(target.parent_path(), "blobs") == 0;
}

uint64_t with_bytes(uint64_t digest, const StoredTensor& tensor, size_t first, size_t count) {
  const SharedBytes part = (*tensor.source)(tensor.offset + first, count);
  for (const unsigned char byte : part.bytes) digest = fnv1a(digest, byte);
  return digest;
}

/// A GGUF's keep its own names.
Tensors stored_tensors(const fs::path& weights) {
  if (!is_gguf(weights)) return read_weights(weights);
  GgufFile file = read_gguf(weights);
  if (!file.weights_problem.empty()) throw InputError("{}", file.weights_problem);
  return std::move(file.tensors);
}

}  // namespace

bool is_attention_extra(std::string_view tensor_name) {
  static const std::set<std::string, std::less<>> extras = [] {
    std::set<std::string, std::less<>> all{"bias", "masked_bias", "rotary_emb.inv_freq",
                                           "prob_scale", "prob_output_scale"};
    const auto add = [&](const std::string& scale) {
      all.insert({scale, replace_all(scale, "scale", "zero_point")});
    };
    std::ranges::for_each(kKeyScaleNames, add);
    std::ranges::for_each(kValueScaleNames, add);
    std::ranges::for_each(kQueryScaleNames, add);
    return all;
  }();
  return std::ranges::any_of(std::array{"attn.", ".attention.", ".mixer."},
                             [&](std::string_view end) {
                               const size_t module = tensor_name.find(end);
                               return module != std::string_view::npos &&
                                      extras.contains(tensor_name.substr(module + end.size()));
                             });
}

std::vector<std::string> weight_files(const fs::path& folder) {
  if (fs::exists(folder / kWeightsFile)) return {kWeightsFile};
  if (!fs::exists(folder / kShardIndexFile)) {
    throw InputError("{}: this folder has no {} or {}; only safetensors weights can be read. {}",
                     folder.string(), kWeightsFile, kShardIndexFile, kPickleAdvice);
  }
  std::set<std::string> files;
  for (const auto& [tensor, entry] : Json::read(folder / kShardIndexFile)["weight_map"].members()) {
    const fs::path file = fs::path(entry.text()).lexically_normal();
    if (!files.insert(file.string()).second) continue;
    if (leads_out(file)) entry.fail("a shard must be inside the model's folder");
    if (links_out(folder, file))
      entry.fail(
          "a shard must be inside the model's folder, but this one is a link to a file outside it");
    if (files.size() > kMaxShards)
      entry.fail(fmt::format("this model has too many shards; the limit is {}", kMaxShards));
  }
  return {files.begin(), files.end()};
}

bool has_weights(const fs::path& weights) {
  if (is_gguf(weights)) return read_gguf(weights).weights_problem.empty();
  if (!fs::exists(weights / kWeightsFile) && !fs::exists(weights / kShardIndexFile)) return false;
  return std::ranges::all_of(weight_files(weights),
                             [&](const std::string& file) { return fs::exists(weights / file); });
}

Tensors read_weights(const fs::path& weights) {
  if (is_gguf(weights)) return gguf_tensors(read_gguf(weights));
  Tensors tensors;
  for (const std::string& file : weight_files(weights)) {
    if (!fs::exists(weights / file)) {
      throw InputError("{}: this shard is missing, although {} lists it", (weights / file).string(),
                       kShardIndexFile);
    }
    tensors.merge(read_safetensors(weights / file).tensors);
  }
  return tensors;
}

std::string name_in_file(const fs::path& weights, const std::string& name) {
  return is_gguf(weights) ? gguf_tensor_name(read_gguf(weights), name) : name;
}

const char* settings_of(const fs::path& weights) {
  return is_gguf(weights) ? "the GGUF's header" : "config.json";
}

std::string weights_id_of(Tensors tensors) {
  std::erase_if(tensors, [](const auto& entry) {
    return entry.first.ends_with("lm_head.weight") || is_attention_extra(entry.first);
  });
  const size_t most_bytes = kBytesInId / std::clamp<size_t>(tensors.size(), 1, kTensorsInId);
  // A fixed stride could pass over the same projection in every layer.
  std::mt19937_64 random;
  size_t unseen = tensors.size();
  size_t wanted = kTensorsInId;
  uint64_t digest = kFnvOffsetBasis;
  for (const auto& [name, tensor] : tensors) {
    if (random() % unseen-- >= wanted) continue;
    --wanted;
    const size_t count = std::min(tensor.size, most_bytes);
    digest = with_bytes(digest, tensor, (tensor.size - count) / 2, count);
  }
  return fmt::format("{:016x}", digest);
}

std::string weights_id_of(const fs::path& weights) {
  return weights_id_of(stored_tensors(weights));
}

std::string study_weights_digest(const fs::path& weights) {
  const Tensors tensors = stored_tensors(weights);
  const size_t stride = ceil_div(tensors.size(), kTensorsDigested);
  uint64_t digest = kFnvOffsetBasis;
  size_t count = 0;
  for (const auto& [name, tensor] : tensors) {
    if (count++ % stride == 0)
      digest = with_bytes(digest, tensor, 0, std::min(tensor.size, kBytesDigested));
  }
  return fmt::format("{:016x}", digest);
}

std::string stored_name(const Tensors& tensors, const std::string& module) {
  for (const std::string own : {"model.language_model.", "language_model.model.", "backbone."}) {
    if (!module.starts_with(own)) continue;
    for (const std::string root : {own.c_str(), "model.language_model.", "language_model.model.",
                                   "language_model.", "model."}) {
      if (first_under(tensors, root + "layers.") != nullptr)
        return root + module.substr(own.size());
    }
  }
  return module;
}

const StoredTensor* first_under(const Tensors& tensors, const std::string& prefix) {
  const auto found = tensors.lower_bound(prefix);
  return found != tensors.end() && found->first.starts_with(prefix) ? &found->second : nullptr;
}

}  // namespace kvlens
