#include "core/model/weights/checkpoint.h"

#include <fmt/core.h>

#include <algorithm>

#include "core/model/weights/module_reader.h"

namespace kvlens {
namespace {

/// The name of the list of layers. transformers saves Kimi K2.5's under its vision tower's name.
std::string layers_in(const ModuleReader& model) {
  const std::string usual = fmt::format("{}.", model.architecture().names.layers);
  return !model.has(usual) && model.has("blocks.") ? "blocks." : usual;
}

/// The text model. Its name depends on who saved it, and a base model's own file gives it none.
ModuleReader text_model_in(const ModuleReader& file) {
  const std::string& module = file.config.shape.layers.front().module_name;
  const std::string expected =
      module.substr(0, module.rfind(fmt::format(".{}.", file.architecture().names.layers)) + 1);
  for (const char* root : {expected.c_str(), "model.language_model.", "language_model.model.",
                           "language_model.", "model.", ""}) {
    ModuleReader model = file.within(root);
    if (model.has(layers_in(model))) return model;
  }
  return file.within(expected);
}

HeadWeights take_head(const ModuleReader& file, const ModuleReader& model,
                      const LinearWeights& token_embedding) {
  const DecoderConfig& config = file.config;
  const Architecture::Names& names = file.architecture().names;
  const NormWeights norm = model.norm(names.final_norm);
  for (const std::string name : {"language_model.lm_head", names.head, "lm_head"}) {
    if (file.pool.has_projection(name + ".weight"))
      return {norm, file.table(name, config.vocabulary, config.hidden)};
  }
  return {norm, config.ties_embeddings ? token_embedding
                                       : file.table(names.head, config.vocabulary, config.hidden)};
}

LayerEmbeddingWeights take_layer_embedding(const ModuleReader& model) {
  const DecoderConfig& config = model.config;
  const int64_t width = config.shape.layer_count * config.layer_input_width;
  return {model.table("embed_tokens_per_layer", config.layer_input_vocabulary, width),
          model.linear("per_layer_model_projection", config.hidden, width),
          model.norm("per_layer_projection_norm", config.layer_input_width)};
}

/// Checkpoints may hold K and V projections for a layer that reads another's cache.
bool is_unused_by_reader(const ModuleReader& layer, const std::string& tensor) {
  return std::ranges::any_of(
      std::array{"k_proj", "v_proj", "k_norm", "v_norm"}, [&](const char* part) {
        return tensor.starts_with(
            fmt::format("{}{}.{}.", layer.prefix, layer.architecture().names.attention, part));
      });
}

void refuse_unused_tensors(const ModuleReader& layer, Mixer mixer) {
  const Tensors& left = layer.pool.remaining();
  for (auto entry = left.lower_bound(layer.prefix);
       entry != left.end() && entry->first.starts_with(layer.prefix); ++entry) {
    if (mixer == Mixer::shared_attention && is_unused_by_reader(layer, entry->first)) continue;
    entry->second.fail(
        fmt::format("this tensor is unexpected: a '{}' model with this config.json does not use it",
                    layer.config.family->model_type));
  }
}

void take_mixer(const ModuleReader& layer, LayerIndex index, LayerWeights& weights) {
  const ModelShape& shape = layer.config.shape;
  const Architecture::Names& names = layer.architecture().names;
  const Mixer mixer = shape.mixer_of(index);
  if (mixer == Mixer::none) return;
  weights.mixer_norm = layer.norm(names.attention_norm);
  if (const std::optional<CacheSlot> slot = shape.slot_read_by(index)) {
    weights.attention =
        take_attention_weights(layer, shape.layers[*slot], mixer == Mixer::attention);
  } else {
    weights.recurrence = take_recurrent_weights(
        layer.pool, fmt::format("{}{}.", layer.prefix, names.recurrence), layer.config.recurrence);
  }
  if (names.attention_output_norm != nullptr)
    weights.mixer_output_norm = layer.norm(names.attention_output_norm);
}

LayerWeights take_layer(const ModuleReader& layer, LayerIndex index) {
  const DecoderConfig& config = layer.config;
  const Architecture::Names& names = layer.architecture().names;
  const int64_t before = layer.pool.parameters();
  LayerWeights weights;
  take_mixer(layer, index, weights);
  if (const int64_t width = config.mlp_widths[index]; width > 0)
    weights.dense = take_dense_mlp_weights(layer, width);
  int64_t idle = 0;
  if (const MoeConfig& moe = config.moe; moe.has_experts[index]) {
    weights.moe = take_moe_weights(layer);
    idle = (moe.experts - moe.top_k) * config.expert_parameters();
  }
  if (names.mlp_output_norm != nullptr) weights.mlp_output_norm = layer.norm(names.mlp_output_norm);
  if (const int64_t width = config.layer_input_width; width > 0) {
    weights.layer_input = {layer.linear("per_layer_input_gate", config.hidden, width),
                           layer.linear("per_layer_projection", width, config.hidden),
                           layer.norm("post_per_layer_input_norm")};
  }
  if (names.output_scale != nullptr) weights.output_scale = layer.vector(names.output_scale, 1);
  weights.parameters = layer.pool.parameters() - before;
  weights.parameters_per_token = weights.parameters - idle;
  refuse_unused_tensors(layer, config.shape.mixer_of(index));
  return weights;
}

}  // namespace

Checkpoint open_checkpoint(const std::filesystem::path& weights, const DecoderConfig& config,
                           ModelOutput reach) {
  const Architecture::Names& names = config.family->architecture->names;
  TensorPool pool(weights, config.quantization);
  const ModuleReader file{pool, config, ""};
  const ModuleReader model = text_model_in(file);
  Checkpoint checkpoint{
      model.table(names.token_embedding, config.vocabulary, config.hidden), {}, {}, {}};
  if (names.position_embedding != nullptr) {
    checkpoint.position_embedding = pool.floats(model.prefix + names.position_embedding + ".weight",
                                                {config.shape.context, config.hidden});
  }
  if (config.layer_input_width > 0) checkpoint.layer_embedding = take_layer_embedding(model);
  const ModuleReader layers = model.within(layers_in(model));
  for (const LayerIndex index : config.shape.layer_indices())
    checkpoint.layers.push_back(take_layer(layers.within(fmt::format("{}.", index)), index));
  if (reach == ModelOutput::logits)
    checkpoint.head = take_head(file, model, checkpoint.token_embedding);
  return checkpoint;
}

}  // namespace kvlens
