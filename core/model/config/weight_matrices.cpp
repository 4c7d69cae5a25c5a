#include "core/model/config/weight_matrices.h"

#include <fmt/core.h>

#include "core/base/text.h"
#include "core/model/config/sized_recurrence.h"

namespace kvlens {
namespace {

double size_at(const Json& setting, std::optional<int64_t> fallback = {}) {
  return static_cast<double>(setting.integer(0, kMaxWidth, fallback));
}

WeightMatrices latent_matrices(const TextConfig& config, const LayerShape& layer, MlaHeadDims mla) {
  const auto hidden = static_cast<double>(config.hidden());
  const double heads = layer.heads;
  const double queries = heads * (mla.key + layer.dim.value);
  const double rank = size_at(config["q_lora_rank"], 0);
  const double output = hidden * heads * mla.value;
  return {{"q_a_proj", hidden * rank},
          rank > 0 ? WeightMatrix{"q_b_proj", rank * queries}
                   : WeightMatrix{"q_proj", hidden * queries},
          {"kv_a_proj_with_mqa", hidden * layer.query_dim()},
          {"kv_b_proj", layer.dim.key * heads * (mla.key + mla.value)},
          {"g_proj", config["mla_use_output_gate"].is_on() ? output : 0},
          {"o_proj", output}};
}

/// DeepSeek-V4's. A compressor projects entries and their gates, twice over if it has an indexer.
WeightMatrices compressed_matrices(const TextConfig& config, const LayerShape& layer) {
  const auto hidden = static_cast<double>(config.hidden());
  const double dim = layer.query_dim();
  const double query_rank = size_at(config["q_lora_rank"]);
  const double output_rank = size_at(config["o_lora_rank"]);
  const double streams = size_at(config["hc_mult"]);
  const int indexer_dim = layer.sparse ? layer.sparse->indexer_dim : 0;
  return {{"wq_a", hidden * query_rank},
          {"wq_b", query_rank * layer.heads * dim},
          {"wkv", hidden * dim},
          {"wo_a", layer.heads * dim * output_rank},
          {"wo_b", size_at(config["o_groups"]) * output_rank * hidden},
          {"", layer.sparse ? (indexer_dim > 0 ? 4 : 2) * hidden * (dim + indexer_dim) : 0},
          {"", 2 * (2 + streams) * streams * streams * hidden}};  // hyper-connections
}

void add_indexer(const TextConfig& config, int dim, WeightMatrices& all) {
  const auto hidden = static_cast<double>(config.hidden());
  const Json own_heads = config["sparse_attention_config"]["sparse_num_index_heads"];
  const double heads = size_at(own_heads.is_set() ? own_heads : config["index_n_heads"]);
  const double inputs =
      config.family->heads == Heads::indexed ? hidden : size_at(config["q_lora_rank"]);
  all.push_back({"indexer.wq_b", inputs * heads * dim});
  if (config.family->heads != Heads::compressed) all.push_back({"indexer.wk", hidden * dim});
  if (config.family->heads != Heads::indexed) all.push_back({"", hidden * heads});
}

/// Named within the attention module.
WeightMatrices plain_matrices(const TextConfig& config, const LayerShape& layer, bool has_cache) {
  const Architecture::Names& names = config.architecture().names;
  const auto hidden = static_cast<double>(config.hidden());
  const auto inner = [](std::string_view name) {
    return std::string(name.substr(name.find('.') + 1));
  };
  const auto fused_or = [&](const char* own) {
    return inner(names.fused_qkv != nullptr ? names.fused_qkv : own);
  };
  const double keys = has_cache ? hidden * layer.kv_heads : 0;
  const bool values_are_keys = config["attention_k_eq_v"].is_on() && layer.attention.window == 0;
  return {{fused_or("q_proj"),
           hidden * (config.family->gates_attention ? 2 : 1) * layer.heads * layer.dim.key},
          {fused_or("k_proj"), keys * layer.dim.key},
          {fused_or("v_proj"), values_are_keys ? 0 : keys * layer.dim.value},
          {inner(names.attention_output), hidden * layer.heads * layer.dim.value}};
}

WeightMatrices within(std::string_view module, WeightMatrices all) {
  for (WeightMatrix& matrix : all) {
    if (!matrix.module.empty()) matrix.module = fmt::format("{}.{}", module, matrix.module);
  }
  return all;
}

WeightMatrices attention_matrices(const TextConfig& config, const LayerShape& layer,
                                  bool has_cache) {
  WeightMatrices all = config.family->heads == Heads::compressed
                           ? compressed_matrices(config, layer)
                       : layer.mla ? latent_matrices(config, layer, *layer.mla)
                                   : plain_matrices(config, layer, has_cache);
  if (layer.sparse && layer.sparse->indexer_dim > 0)
    add_indexer(config, layer.sparse->indexer_dim, all);
  return within(config.architecture().names.attention, std::move(all));
}

/// Families that are only sized say in several ways which layers have experts.
bool is_marked_dense(const TextConfig& config, int layer) {
  if (config["mlp_layer_types"].is_set()) return config["mlp_layer_types"][layer].text() == "dense";
  if (config["moe_layer_freq"].is_list()) return !config["moe_layer_freq"][layer].is_on();
  if (const Json listed = config["moe_layers_enum"]; listed.is_text())
    return fmt::format(",{},", replace_all(listed.text(), " ", ""))
               .find(fmt::format(",{},", layer)) == std::string::npos;
  return layer < config["first_k_dense_replace"].integer(0, kMaxLayers, 0);
}

MoeConfig sized_moe(const TextConfig& config) {
  MoeConfig moe = read_moe_config(config);
  const Routing routing = config.family->routing;
  if (config.family->runs || moe.experts == 0 ||
      (routing != Routing::qwen && routing != Routing::deepseek_v3))
    return moe;
  for (const LayerIndex layer : moe.has_experts.indices()) {
    const bool is_candidate = routing == Routing::deepseek_v3 || moe.has_experts[layer];
    moe.has_experts[layer] = is_candidate && !is_marked_dense(config, to_int(layer));
  }
  moe.latent_width = config["routed_expert_hidden_size"].integer(1, kMaxWidth, 0);
  return moe;
}

/// Nemotron-NAS rounds 2/3 of each block's multiple of the hidden size up to a multiple of 256.
ByLayer<int64_t> block_mlp_widths(const TextConfig& config) {
  ByLayer<int64_t> widths;
  for (int layer = 0; layer < config.layer_count(); ++layer) {
    const Json mlp = config["block_configs"][layer]["ffn"];
    refuse_if_on(mlp["replace_with_linear"]);
    const double multiple =
        mlp["no_op"].flag(false) ? 0 : std::min(mlp["ffn_mult"].positive(), 1e3);
    const auto width =
        static_cast<int64_t>(2 * multiple * static_cast<double>(config.hidden()) / 3);
    widths.push_back(ceil_div<int64_t>(width, 256) * 256);
  }
  return widths;
}

/// Roughly, as so many square matrices in each of its layers.
double encoder_weights(const Json& encoder, double matrices) {
  const double width =
      size_at(encoder["embed_dim"], encoder["hidden_size"].integer(0, kMaxWidth, 0));
  const double depth = size_at(encoder[encoder.has("depth") ? "depth" : "num_hidden_layers"], 0);
  return matrices * width * width * depth;
}

double layer_input_width(const TextConfig& config) {
  return config.family->has_layer_inputs ? size_at(config["hidden_size_per_layer_input"], 0) : 0;
}

}  // namespace

ModelMatrices::ModelMatrices(const TextConfig& config, const ModelShape& shape)
    : config_(config),
      shape_(shape),
      hidden_(static_cast<double>(config.hidden())),
      moe_(sized_moe(config)),
      mlp_widths_(config.family->layer_pattern == LayerPattern::by_block
                      ? block_mlp_widths(config)
                      : read_mlp_widths(config, moe_)) {}

WeightMatrices ModelMatrices::of_layer(LayerIndex layer) const {
  WeightMatrices all;
  if (const std::optional<CacheSlot> slot = shape_.slot_read_by(layer)) {
    all = attention_matrices(config_, shape_.layers[*slot], shape_.index_of(*slot) == layer);
  } else if (shape_.mixer_of(layer) == Mixer::recurrence) {
    for (const auto& [name, weights] : sized_recurrence(config_).matrices)
      all.push_back({name, static_cast<double>(weights)});
    all = within(config_.architecture().names.recurrence, std::move(all));
  }
  add_mlp(layer, all);
  for (const char* module : {"per_layer_input_gate", "per_layer_projection"})
    all.push_back({module, hidden_ * layer_input_width(config_)});
  return all;
}

WeightMatrices ModelMatrices::of_draft_layer() const {
  WeightMatrices all = attention_matrices(config_, shape_.layers.back(), true);
  add_mlp(LayerIndex{shape_.layer_count - 1}, all);
  // It also projects the hidden state and the next token's embedding into one.
  all.push_back({"", 2 * hidden_ * hidden_});
  return all;
}

double ModelMatrices::outer_weights() const {
  const bool has_positions = config_.architecture().names.position_embedding != nullptr;
  const double layer_inputs = shape_.layer_count * layer_input_width(config_);
  return hidden_ *
             static_cast<double>(config_.vocabulary() + (has_positions ? shape_.context : 0)) +
         layer_inputs * (size_at(config_["vocab_size_per_layer_input"], 0) + hidden_) +
         encoder_weights(config_.file["vision_config"], 12) +
         encoder_weights(config_.file["audio_config"], 24);
}

void ModelMatrices::add_mlp(LayerIndex layer, WeightMatrices& all) const {
  const Architecture& architecture = config_.architecture();
  const Architecture::Names& names = architecture.names;
  const double weights = hidden_ * static_cast<double>(mlp_widths_[layer]);
  if (names.mlp_gate != nullptr) all.push_back({names.mlp_gate, weights});
  all.push_back({names.mlp_up, weights * (architecture.fused_gate ? 2 : 1)});
  all.push_back({names.mlp_down, weights});
  if (moe_.has_experts[layer]) add_experts(all);
}

void ModelMatrices::add_experts(WeightMatrices& all) const {
  const Architecture::MoeNames& names = config_.architecture().moe;
  const auto experts = static_cast<double>(moe_.experts);
  const auto latent = static_cast<double>(moe_.latent_width);
  for (const char* part : {names.gate, names.up, names.down}) {
    if (part == nullptr) continue;
    all.push_back({fmt::format("{}{}.{}", names.prefix, names.shared_expert, part),
                   hidden_ * static_cast<double>(moe_.shared_width)});
    // The first expert stands for all.
    all.push_back(
        {fmt::format("{}experts.0.{}", names.prefix, part),
         (latent > 0 ? latent : hidden_) * experts * static_cast<double>(moe_.expert_width),
         WeightRole::expert});
  }
  for (const char* part : {"fc1_latent_proj", "fc2_latent_proj"})
    all.push_back({fmt::format("{}{}", names.prefix, part), hidden_ * latent});
  all.push_back({"", hidden_ * experts});  // the router
}

}  // namespace kvlens
