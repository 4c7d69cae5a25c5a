#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <numeric>

#include "core/base/text.h"
#include "core/model/config/config.h"
#include "core/model/config/recurrence_config.h"
#include "core/model/config/text_config.h"
#include "core/model/gguf/gguf_architectures.h"
#include "core/model/gguf/gguf_model.h"

namespace kvlens {
namespace {

/// llama.cpp's name of a tensor or a module, and transformers'. The first match counts.
using TensorNames = std::vector<std::pair<std::string, std::string>>;

/// Ollama keeps the other towers, and some draft layers, in the same file.
bool is_other_tower(const std::string& name) {
  return std::ranges::any_of(std::array{"v.", "a.", "mm.", "mtp.", "model.vision_tower."},
                             [&](const char* start) { return name.starts_with(start); });
}

/// 3 and "attn_q.weight" for "blk.3.attn_q.weight", where `layers` is "blk.".
std::optional<std::pair<int64_t, std::string>> within_layer(const std::string& name,
                                                            const std::string& layers) {
  const size_t dot = name.find('.', layers.size());
  if (!name.starts_with(layers) || dot == std::string::npos) return std::nullopt;
  const std::optional<int64_t> layer =
      parse_integer(name.substr(layers.size(), dot - layers.size()));
  if (!layer || *layer < 0) return std::nullopt;
  return std::pair(*layer, name.substr(dot + 1));
}

/// Empty unless `name` is `from`, or something inside it.
std::string moved(const std::string& name, const std::string& from, const std::string& to) {
  return name == from || name.starts_with(from + ".") ? to + name.substr(from.size()) : "";
}

TensorNames model_tensor_names(const Architecture::Names& names) {
  const std::string root = std::string(names.root) + ".";
  TensorNames all{{"token_embd", root + names.token_embedding},
                  {"output_norm", root + names.final_norm},
                  {"output", names.head},
                  {"per_layer_token_embd", root + "embed_tokens_per_layer"},
                  {"per_layer_model_proj", root + "per_layer_model_projection"},
                  {"per_layer_proj_norm", root + "per_layer_projection_norm"}};
  if (names.position_embedding != nullptr)
    all.emplace_back("position_embd", root + names.position_embedding);
  return all;
}

TensorNames attention_tensor_names(const Architecture::Names& names) {
  TensorNames all{{"attn_q", "q_proj"},
                  {"attn_k", "k_proj"},
                  {"attn_v", "v_proj"},
                  {"attn_q_norm", "q_norm"},
                  {"attn_k_norm", "k_norm"},
                  {"attn_sinks.weight", "sinks"},
                  {"attn_sinks", "sinks"},
                  {"attn_q_a", "q_a_proj"},
                  {"attn_q_b", "q_b_proj"},
                  {"attn_q_a_norm", "q_a_layernorm"},
                  {"attn_kv_a_mqa", "kv_a_proj_with_mqa"},
                  {"attn_kv_a_norm", "kv_a_layernorm"},
                  {"attn_k_b", "k_b_proj"},
                  {"attn_v_b", "v_b_proj"}};
  for (auto& [own, theirs] : all) theirs = fmt::format("{}.{}", names.attention, theirs);
  all.insert(all.end(),
             {{"attn_output", names.attention_output}, {"attn_out", names.attention_output}});
  if (names.fused_qkv != nullptr) all.emplace_back("attn_qkv", names.fused_qkv);
  return all;
}

TensorNames recurrence_tensor_names(const Architecture::Names& names, bool is_mamba) {
  TensorNames all{{"ssm_in", is_mamba ? "in_proj" : "in_proj_qkvz"},
                  {"attn_qkv", "in_proj_qkv"},
                  {"attn_gate", "in_proj_z"},
                  {"ssm_ba", "in_proj_ba"},
                  {"ssm_beta", "in_proj_b"},
                  {"ssm_alpha", "in_proj_a"},
                  {"ssm_conv1d", "conv1d"},
                  {"ssm_dt.bias", "dt_bias"},
                  {"ssm_dt", "dt_bias"},
                  {"ssm_a", "A"},  // -exp(A_log)
                  {"ssm_d", "D"},
                  {"ssm_norm", "norm"},
                  {"ssm_out", "out_proj"}};
  for (auto& [own, theirs] : all) theirs = fmt::format("{}.{}", names.recurrence, theirs);
  return all;
}

TensorNames expert_tensor_names(const Family& family) {
  const Architecture::MoeNames& moe = family.architecture->moe;
  TensorNames all;
  if (family.routing == Routing::gemma4) {
    all = {{"ffn_gate_inp.scale", "router.scale"},
           {"ffn_down_exps.scale", "router.per_expert_scale"},
           {"ffn_gate_inp.per_expert_scale", "router.per_expert_scale"}};
  }
  all.insert(all.end(), {{"ffn_gate_inp", moe.router},
                         {"exp_probs_b.bias", moe.choice_bias},
                         {"ffn_latent_down", "fc1_latent_proj"},
                         {"ffn_latent_in", "fc1_latent_proj"},
                         {"ffn_latent_up", "fc2_latent_proj"},
                         {"ffn_latent_out", "fc2_latent_proj"}});
  if (moe.shared_expert_gate != nullptr)
    all.emplace_back("ffn_gate_inp_shexp", moe.shared_expert_gate);
  for (const std::string part : {"gate", "up", "down", "gate_up"}) {
    const std::string stack = fmt::format("ffn_{}_exps.", part);
    const std::string theirs = fmt::format("experts.{}_proj", part);
    all.insert(all.end(), {{stack + "weight", theirs},
                           {stack + "bias", theirs + "_bias"},
                           {stack + "scale", theirs + "_scale"},
                           {fmt::format("ffn_{}_shexp", part),
                            fmt::format("{}.{}_proj", moe.shared_expert, part)}});
  }
  for (auto& [own, theirs] : all) theirs.insert(0, moe.prefix);
  return all;
}

TensorNames layer_tensor_names(const Family& family, bool recurs) {
  const Architecture::Names& names = family.architecture->names;
  TensorNames all =
      recurs ? recurrence_tensor_names(names, family.recurrence == RecurrenceKind::mamba2)
             : attention_tensor_names(names);
  const auto add = [&](const char* own, const char* theirs) {
    if (theirs != nullptr) all.emplace_back(own, theirs);
  };
  add("attn_norm", names.attention_norm);
  add("post_attention_norm", names.attention_output_norm);
  add("ffn_norm", names.mlp_norm);
  add("post_attention_norm", names.mlp_norm);
  add("post_ffw_norm", names.mlp_output_norm);
  add("ffn_gate", names.mlp_gate);
  add("ffn_up", names.mlp_up);
  add("ffn_down", names.mlp_down);
  add("layer_output_scale.weight", names.output_scale);
  add("pre_ffw_norm_2", "pre_feedforward_layernorm_2");
  add("post_ffw_norm_1", "post_feedforward_layernorm_1");
  add("post_ffw_norm_2", "post_feedforward_layernorm_2");
  add("inp_gate", "per_layer_input_gate");
  add("proj", "per_layer_projection");
  add("post_norm", "post_per_layer_input_norm");
  std::ranges::move(expert_tensor_names(family), std::back_inserter(all));
  return all;
}

/// Blocks lie within rows, so rows can be cut out and moved while they stay packed.
StoredTensor row_range(StoredTensor tensor, int64_t first, int64_t count) {
  const size_t row_bytes = tensor.size / tensor.shape[0];
  tensor.shape[0] = count;
  tensor.offset += first * row_bytes;
  tensor.size = count * row_bytes;
  return tensor;
}

/// Moves rows 2i and 2i + 1 of each head to i and i + dim/2, when its bytes are asked for.
StoredTensor with_pairs_apart(const StoredTensor& stored, int64_t dim) {
  if (dim % 2 != 0 || stored.shape[0] % dim != 0 || stored.size % stored.shape[0] != 0)
    stored.fail(fmt::format("its {} rows are not whole heads of size {}", stored.shape[0], dim));
  StoredTensor tensor = stored;
  tensor.offset = 0;
  tensor.source = std::make_shared<const ByteSource>([stored, dim](size_t offset, size_t count) {
    const SharedBytes all = stored.data();
    const size_t row_bytes = stored.size / stored.shape[0];
    const auto part = std::make_shared<std::string>();
    part->reserve(count);
    while (part->size() < count) {
      const size_t at = offset + part->size();
      const auto row = static_cast<int64_t>(at / row_bytes);
      const int64_t channel = row % dim;
      const int64_t from = row - channel + 2 * (channel % (dim / 2)) + channel / (dim / 2);
      part->append(all.bytes.substr(from * row_bytes + at % row_bytes,
                                    std::min(row_bytes - at % row_bytes, count - part->size())));
    }
    return SharedBytes{*part, part};
  });
  return tensor;
}

/// Undoes what llama.cpp's converter did to a checkpoint's tensors.
class TensorRestorer {
 public:
  explicit TensorRestorer(const GgufFile& file)
      : config_(gguf_config(file)),
        shape_(read_model_shape(config_.file, {})),
        recurrence_(read_recurrence_config(config_)),
        architecture_(gguf_architecture(file.architecture())),
        layers_(fmt::format("{}.{}.", names().root, names().layers)),
        model_names_(model_tensor_names(names())),
        attention_names_(layer_tensor_names(*config_.family, false)) {
    if (shape_.is_hybrid) recurrent_names_ = layer_tensor_names(*config_.family, true);
  }

  void add(const StoredTensor& tensor) {
    const auto inside = within_layer(tensor.name, "blk.");
    // The config holds RoPE's tensors, and only fast kernels round their inputs.
    if (is_other_tower(tensor.name) || tensor.name.starts_with("rope_") ||
        tensor.name.ends_with(".input_scale") || (inside && inside->first >= shape_.layer_count))
      return;
    if (!inside) return put({}, model_names_, tensor.name, tensor);
    const auto layer = static_cast<LayerIndex>(inside->first);
    for (const auto& [name, part] : unfused(layer, inside->second, tensor))
      put(fmt::format("{}{}.", layers_, layer), names_in(layer), name, reshaped(layer, name, part));
  }

  Tensors take() { return std::move(tensors_); }

  std::string own_name(const std::string& name) const {
    const auto inside = within_layer(name, layers_);
    if (inside && inside->first >= shape_.layer_count) return name;
    const TensorNames& names =
        inside ? names_in(static_cast<LayerIndex>(inside->first)) : model_names_;
    const std::string prefix = inside ? fmt::format("blk.{}.", inside->first) : "";
    for (const auto& [own, theirs] : names) {
      if (const std::string found = moved(inside ? inside->second : name, theirs, own);
          !found.empty())
        return prefix + found;
    }
    return name;
  }

 private:
  const Architecture::Names& names() const { return config_.architecture().names; }

  const TensorNames& names_in(LayerIndex layer) const {
    return shape_.mixer_of(layer) == Mixer::recurrence ? recurrent_names_ : attention_names_;
  }

  /// The parts that newer converters join, by their rows, if this module is such a whole.
  std::vector<std::pair<const char*, int64_t>> parts_of(LayerIndex layer,
                                                        const std::string& module) const {
    if (module == "attn_qkv_gate")
      return {{"attn_qkv", recurrence_.convolution_width()},
              {"attn_gate", recurrence_.value_width()}};
    if (module == "ssm_beta_alpha")
      return {{"ssm_beta", recurrence_.value_heads}, {"ssm_alpha", recurrence_.value_heads}};
    const std::optional<CacheSlot> slot = shape_.slot_read_by(layer);
    if (module != "attn_qkv" || !slot || names().fused_qkv != nullptr) return {};
    const LayerShape& own = shape_.layers[*slot];
    return {
        {"attn_q", int64_t{own.heads} * own.dim.key * (config_.family->gates_attention ? 2 : 1)},
        {"attn_k", int64_t{own.kv_heads} * own.dim.key},
        {"attn_v", int64_t{own.kv_heads} * own.dim.value}};
  }

  Tensors unfused(LayerIndex layer, const std::string& name, const StoredTensor& tensor) const {
    const std::string module = name.substr(0, name.find('.'));
    const std::string ending = name.substr(module.size());
    const auto parts = parts_of(layer, module);
    if (parts.empty() || (ending != ".weight" && ending != ".bias")) return {{name, tensor}};
    Tensors cut;
    int64_t first = 0;
    for (const auto& [part, rows] : parts)
      cut[part + ending] = row_range(tensor, std::exchange(first, first + rows), rows);
    if (tensor.shape[0] != first || tensor.size % first != 0)
      tensor.fail(fmt::format("it has {} rows, but the header implies {}", tensor.shape[0], first));
    return cut;
  }

  StoredTensor reshaped(LayerIndex layer, const std::string& name, StoredTensor tensor) const {
    const int64_t numbers =
        std::reduce(tensor.shape.begin(), tensor.shape.end(), int64_t{1}, std::multiplies());
    if (name == "ssm_a" || name == "ssm_d" || name == "ssm_norm.weight") tensor.shape = {numbers};
    if (name == "ffn_gate_inp_shexp.weight") tensor.shape = {1, numbers};
    if (name == "ssm_conv1d.weight")
      tensor.shape = {numbers / tensor.shape.back(), 1, tensor.shape.back()};
    const std::optional<CacheSlot> slot = shape_.slot_read_by(layer);
    const bool meets_rope = name == "attn_q.weight" || name == "attn_q.bias" ||
                            name == "attn_k.weight" || name == "attn_k.bias";
    if (!architecture_->pairs_are_adjacent || !meets_rope || !slot) return tensor;
    return with_pairs_apart(tensor, shape_.layers[*slot].dim.key);
  }

  void put(const std::string& prefix, const TensorNames& names, const std::string& name,
           const StoredTensor& tensor) {
    for (const auto& [own, theirs] : names) {
      std::string found = moved(name, own, theirs);
      if (found.empty()) continue;
      if (name == own + ".scale") found = theirs + ".weight_scale";
      if (!tensors_.emplace(prefix + found, tensor).second)
        tensor.fail("the file has another tensor for the same purpose");
      return;
    }
    tensor.fail("KV Lens does not know this tensor, so this model can be sized, but not run");
  }

  TextConfig config_;
  ModelShape shape_;
  RecurrenceConfig recurrence_;
  const GgufArchitecture* architecture_;
  std::string layers_;
  TensorNames model_names_, attention_names_, recurrent_names_;
  Tensors tensors_;
};

}  // namespace

Tensors gguf_tensors(const GgufFile& file) {
  check_gguf_runs(file);
  TensorRestorer restorer(file);
  for (const auto& [name, tensor] : file.tensors) restorer.add(tensor);
  return restorer.take();
}

std::string gguf_tensor_name(const GgufFile& file, const std::string& name) {
  return TensorRestorer(file).own_name(name);
}

Tensors gguf_kv_scales(const GgufFile& file, const ModelShape& shape) {
  Tensors scales;
  for (const LayerShape& layer : shape.layers) {
    for (const char side : {'k', 'v'}) {
      const auto found =
          file.tensors.find(fmt::format("blk.{0}.attn_{1}.{1}_scale", layer.index, side));
      if (found != file.tensors.end())
        scales[fmt::format("{}.{}_scale", layer.module_name, side)] = found->second;
    }
  }
  return scales;
}

GgufBytes gguf_bytes(const GgufFile& file, int layer_count) {
  GgufBytes bytes;
  for (const auto& [name, tensor] : file.tensors) {
    if (is_other_tower(name)) continue;
    const auto inside = within_layer(name, "blk.");
    const auto size = static_cast<int64_t>(tensor.size);
    (inside && inside->first >= layer_count ? bytes.draft : bytes.model) += size;
    // A table that is also the head gets a copy on the GPU.
    if (name == "per_layer_token_embd.weight" || name == "position_embd.weight" ||
        (name == "token_embd.weight" && file.tensors.contains("output.weight")))
      bytes.on_host += size;
  }
  return bytes;
}

}  // namespace kvlens
