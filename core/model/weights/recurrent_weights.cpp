#include "core/model/weights/recurrent_weights.h"

namespace kvlens {
namespace {

/// How a projection lays out the inputs that it makes.
enum class ColumnOrder { input_by_input, head_by_head };

struct RecurrentReader {
  bool has_module(const std::string& name) const {
    return first_under(pool.remaining(), prefix + name + ".") != nullptr;
  }

  LinearWeights projection(const std::string& name, int64_t inputs, int64_t outputs) const {
    return pool.projection(
        prefix + name + ".weight", prefix + name + ".bias",
        {.inputs = inputs, .outputs = outputs, .has_bias = config.has_projection_bias});
  }

  /// Takes the projection that makes these inputs, whose widths are known, and places them in it.
  void take_inputs(const std::string& name, std::initializer_list<ProjectedColumns*> inputs,
                   ColumnOrder order = ColumnOrder::input_by_input) {
    const bool by_head = order == ColumnOrder::head_by_head;
    int64_t head_width = 0;
    for (ProjectedColumns* input : inputs) {
      input->projection = weights.input_projections.size();
      input->first = by_head ? head_width : head_width * config.key_heads;
      head_width += input->width;
    }
    for (ProjectedColumns* input : inputs) input->stride = by_head ? head_width : input->width;
    weights.input_projections.push_back(
        projection(name, config.hidden, head_width * config.key_heads));
  }

  /// By the names that are there, as a GGUF splits one of Qwen3-Next's two projections.
  void take_input_projections() {
    auto& [q, k, v, z, a, b] = weights.columns;
    q.width = k.width = config.key_dim;
    v.width = z.width = config.value_width() / config.key_heads;
    a.width = b.width = config.value_heads / config.key_heads;
    if (config.is_mamba()) {
      take_inputs("in_proj", {&z, &v, &k, &q, &a});
      b = a;
      return;
    }
    const bool is_fused = config.kind == RecurrenceKind::fused_gated_delta_net;
    if (is_fused && !has_module("in_proj_qkv")) {
      take_inputs("in_proj_qkvz", {&q, &k, &v, &z}, ColumnOrder::head_by_head);
    } else {
      take_inputs("in_proj_qkv", {&q, &k, &v});
      take_inputs("in_proj_z", {&z});
    }
    if (is_fused && !has_module("in_proj_b")) {
      take_inputs("in_proj_ba", {&b, &a}, ColumnOrder::head_by_head);
    } else {
      take_inputs("in_proj_b", {&b});
      take_inputs("in_proj_a", {&a});
    }
  }

  TensorPool& pool;
  const std::string& prefix;
  const RecurrenceConfig& config;
  RecurrentWeights& weights;
};

}  // namespace

RecurrentWeights take_recurrent_weights(TensorPool& pool, const std::string& prefix,
                                        const RecurrenceConfig& config) {
  RecurrentWeights weights;
  RecurrentReader reader{pool, prefix, config, weights};
  reader.take_input_projections();
  const int64_t channels = config.convolution_width();
  weights.convolution =
      pool.floats(prefix + "conv1d.weight", {channels, 1, config.convolution_taps});
  if (config.has_convolution_bias)
    weights.convolution_bias = pool.floats(prefix + "conv1d.bias", {channels});
  weights.are_rates_logs = !pool.remaining().contains(prefix + "A");
  weights.decay_rates =
      pool.floats(prefix + (weights.are_rates_logs ? "A_log" : "A"), {config.value_heads});
  weights.time_step_bias = pool.floats(prefix + "dt_bias", {config.value_heads});
  if (config.is_mamba()) weights.skip = pool.floats(prefix + "D", {config.value_heads});
  weights.norm = pool.floats(prefix + "norm.weight",
                             {config.is_mamba() ? config.value_width() : config.value_dim});
  weights.output_projection = reader.projection("out_proj", config.value_width(), config.hidden);
  return weights;
}

}  // namespace kvlens
