#include "core/model/checkpoint.h"

#include <algorithm>
#include <map>
#include <set>

#include "core/base/error.h"
#include "core/base/text.h"

namespace kvlens {
namespace {

namespace fs = std::filesystem;

/// Hands out each tensor once, so that what the decoder does not use is left over.
class TensorPool {
 public:
  TensorPool(const fs::path& folder, const DecoderConfig& config)
      : folder_(folder), config_(config), architecture_(*config.family->architecture) {
    for (const std::string& file : weight_files(folder)) {
      if (!fs::exists(folder / file)) {
        throw InputError("{}: this shard is missing; {} names it", (folder / file).string(),
                         kShardIndexFile);
      }
      tensors_.merge(read_safetensors(map_file(folder / file), (folder / file).string()).tensors);
    }
    // A base model's own file leaves out the root of the names.
    const std::string root = std::string(architecture_.names.root) + ".";
    if (!tensors_.contains(std::string(architecture_.names.token_embedding) + ".weight")) {
      root_ = root;
    }
  }

  StoredTensor embedding(const char* name, int64_t rows) {
    return take(root_ + name + ".weight", {rows, config_.hidden});
  }

  HeadWeights head(const StoredTensor& token_embedding) {
    const std::string output = "lm_head.weight";
    prefix_ = root_;
    return {norm(architecture_.names.final_norm, config_.hidden),
            {config_.ties_embeddings && !tensors_.contains(output)
                 ? token_embedding
                 : take(output, token_embedding.shape),
             std::nullopt}};
  }

  LayerWeights layer(const LayerShape& shape) {
    const Architecture::Names& names = architecture_.names;
    prefix_ = fmt::format("{}{}.{}.", root_, names.layers, shape.index);
    const std::string attention = std::string(names.attention) + ".";
    const int64_t hidden = config_.hidden;
    const int64_t queries = int64_t{shape.heads} * shape.dim.key;
    const int64_t keys = int64_t{shape.kv_heads} * shape.dim.key;

    LayerWeights layer;
    layer.attention_norm = norm(names.attention_norm, hidden);
    if (names.fused_qkv != nullptr) {
      layer.query_key_value = {
          linear(names.fused_qkv, hidden, queries + 2 * keys, config_.qkv_bias)};
    } else {
      layer.query_key_value = {linear(attention + "q_proj", hidden, queries, config_.qkv_bias),
                               linear(attention + "k_proj", hidden, keys, config_.qkv_bias),
                               linear(attention + "v_proj", hidden, keys, config_.qkv_bias)};
    }
    if (config_.family->query_key_norm) {
      layer.query_norm = norm(attention + "q_norm", shape.dim.key);
      layer.key_norm = norm(attention + "k_norm", shape.dim.key);
    }
    layer.attention_output = linear(names.attention_output, queries, hidden, config_.output_bias);
    layer.mlp_norm = norm(names.mlp_norm, hidden);
    if (names.mlp_gate != nullptr) {
      layer.mlp_gate = linear(names.mlp_gate, hidden, config_.intermediate, config_.mlp_bias);
    }
    layer.mlp_up = linear(names.mlp_up, hidden, config_.intermediate, config_.mlp_bias);
    layer.mlp_down = linear(names.mlp_down, config_.intermediate, hidden, config_.mlp_bias);

    // Older files also store masks and frequencies, which follow from the config.
    for (const char* derived : {"bias", "masked_bias", "rotary_emb.inv_freq"}) {
      tensors_.erase(prefix_ + attention + derived);
    }
    // A capture is of the exact model; presets load these.
    for (const char* scale : {"k_scale", "v_scale", "k_zero_point", "v_zero_point"})
      tensors_.erase(prefix_ + attention + scale);
    const auto left = tensors_.lower_bound(prefix_);
    if (left != tensors_.end() && left->first.starts_with(prefix_)) {
      left->second.fail(fmt::format("a '{}' model with this config.json has no use for it",
                                    config_.family->model_type));
    }
    return layer;
  }

 private:
  StoredTensor take(const std::string& name, const std::vector<int64_t>& shape) {
    auto found = tensors_.extract(name);
    if (!found) throw InputError("{}: the checkpoint has no tensor {}", folder_.string(), name);
    const StoredTensor& tensor = found.mapped();
    tensor.float_type();
    if (tensor.shape != shape) {
      tensor.fail(fmt::format("its shape is {}, but config.json implies {}",
                              shape_text(tensor.shape), shape_text(shape)));
    }
    return tensor;
  }

  Affine affine(const std::string& name, const std::vector<int64_t>& shape, int64_t outputs,
                bool has_bias) {
    Affine result{take(prefix_ + name + ".weight", shape), std::nullopt};
    if (has_bias) result.bias = take(prefix_ + name + ".bias", {outputs});
    return result;
  }

  Affine norm(const std::string& name, int64_t width) {
    return affine(name, {width}, width, architecture_.layer_norm);
  }

  Affine linear(const std::string& name, int64_t inputs, int64_t outputs, bool has_bias) {
    return affine(
        name,
        architecture_.inputs_first ? std::vector{inputs, outputs} : std::vector{outputs, inputs},
        outputs, has_bias);
  }

  const fs::path& folder_;
  const DecoderConfig& config_;
  const Architecture& architecture_;
  std::map<std::string, StoredTensor> tensors_;
  std::string root_;
  std::string prefix_;
};

}  // namespace

int64_t LayerWeights::parameters() const {
  const auto of = [](const Affine& map) { return map.weight.shape[0] * map.weight.shape[1]; };
  int64_t count = of(attention_output) + of(mlp_up) + of(mlp_down) + (mlp_gate ? of(*mlp_gate) : 0);
  for (const Affine& map : query_key_value) count += of(map);
  return count;
}

std::vector<std::string> weight_files(const fs::path& folder) {
  if (fs::exists(folder / kWeightsFile)) return {kWeightsFile};
  if (!fs::exists(folder / kShardIndexFile)) {
    throw InputError("{}: no {} or {} is here; only safetensors weights can be read",
                     folder.string(), kWeightsFile, kShardIndexFile);
  }
  std::set<std::string> files;
  for (const auto& [tensor, entry] : Json::read(folder / kShardIndexFile)["weight_map"].members()) {
    const fs::path file = fs::path(entry.text()).lexically_normal();
    if (file.empty() || file.is_absolute() || *file.begin() == "..") {
      entry.fail("a shard must lie inside the model's folder");
    }
    files.insert(file.string());
  }
  return {files.begin(), files.end()};
}

Checkpoint open_checkpoint(const fs::path& folder, const DecoderConfig& config, Reach reach) {
  const Architecture::Names& names = config.family->architecture->names;
  TensorPool pool(folder, config);
  Checkpoint checkpoint{pool.embedding(names.token_embedding, config.vocabulary), {}, {}};
  if (names.position_embedding != nullptr) {
    checkpoint.position_embedding = pool.embedding(names.position_embedding, config.shape.context);
  }
  for (const LayerShape& layer : config.shape.layers)
    checkpoint.layers.push_back(pool.layer(layer));
  if (reach == Reach::logits) checkpoint.head = pool.head(checkpoint.token_embedding);
  return checkpoint;
}

}  // namespace kvlens
