#include "core/deploy/cost/estimate.h"

#include <algorithm>

#include "core/base/error.h"
#include "core/base/text.h"

namespace kvlens {
namespace {

/// With more GPUs than KV heads, each head is held by several.
bool splits(const LayerShape& layer, int gpus) {
  return layer.heads % gpus == 0 && (layer.kv_heads % gpus == 0 || gpus % layer.kv_heads == 0);
}

/// They follow the model's own, and negative indices do not count them.
ModelShape with_draft_layers(ModelShape shape) {
  const int count = shape.non_cache.value_or(NonCacheMemory()).draft_layers;
  if (count == 0)
    throw InputError("{}: its config has no multi-token prediction layers", shape.name);
  const LayerShape last = shape.layers.back();
  for (int index = shape.layer_count; index < shape.layer_count + count; ++index) {
    LayerShape& draft = shape.layers.emplace_back(last);
    draft.index = LayerIndex{index};
    draft.module_name =
        replace_all(last.module_name, fmt::format(".{}.", last.index), fmt::format(".{}.", index));
  }
  return shape;
}

}  // namespace

bool can_split(const ModelShape& shape, int gpus) {
  return std::ranges::all_of(shape.layers,
                             [=](const LayerShape& layer) { return splits(layer, gpus); });
}

Estimate::Estimate(const Preset& preset, const ModelShape& shape, Deployment deployment)
    : deployment_(std::move(deployment)),
      model_context_(shape.context),
      is_state_unknown_(shape.is_hybrid && !shape.non_cache),
      shard_(resolve(preset, deployment_.drafts ? with_draft_layers(shape) : shape)),
      weight_bytes_(deployment_.weight_bytes) {
  if (shape.missing_layers() > 0) {
    throw InputError("{}: the capture lacks {} of the model's layers; use its config.json instead",
                     shape.name, shape.missing_layers());
  }
  const int gpus = deployment_.gpus;
  for (LayerPlan& layer : shard_.layers) {
    if (!splits(layer.shape, gpus)) {
      throw InputError("{}: {} query heads and {} KV heads cannot be split evenly over {} GPUs",
                       shape.name, layer.shape.heads, layer.shape.kv_heads, gpus);
    }
    layer.shape.heads /= gpus;
    layer.shape.kv_heads = std::max(layer.shape.kv_heads / gpus, 1);
  }
  const NonCacheMemory non_cache = shape.non_cache.value_or(NonCacheMemory());
  state_bytes_ = ceil_div<int64_t>(non_cache.state_bytes, gpus);
  if (!weight_bytes_ && non_cache.weight_bytes)
    weight_bytes_ =
        *non_cache.weight_bytes + (deployment_.drafts ? non_cache.draft_weight_bytes : 0);
}

int64_t Estimate::batch_bytes(int64_t tokens) const {
  const int64_t most = INT64_MAX / deployment_.gpus / deployment_.batch;
  return std::min(cache(tokens).bytes + state_bytes_, most) * deployment_.batch;
}

std::optional<Capacity> Estimate::capacity() const {
  if (!weight_bytes_) return std::nullopt;
  const auto usable = static_cast<int64_t>(deployment_.utilization *
                                           static_cast<double>(deployment_.gpu.memory_bytes));
  Capacity fit{*weight_bytes_, std::max<int64_t>(usable - *weight_bytes_ / deployment_.gpus, 0)};
  const int64_t sequence = cache(deployment_.context).bytes + state_bytes_;
  fit.sequences = fit.room_bytes / sequence;
  fit.tokens =
      static_cast<int64_t>(static_cast<double>(fit.room_bytes) / static_cast<double>(sequence) *
                           static_cast<double>(deployment_.context));
  for (int64_t step = kMaxTokens; step > 0; step /= 2) {
    const int64_t longer = fit.longest_context + step;
    if (longer <= model_context_ && batch_bytes(longer) <= fit.room_bytes)
      fit.longest_context = longer;
  }
  return fit;
}

std::vector<std::string> Estimate::warnings() const {
  std::vector<std::string> all;
  if (deployment_.context > model_context_) {
    all.push_back(
        fmt::format("The model's maximum context is {} tokens, less than the {} asked for.",
                    model_context_, deployment_.context));
  }
  if (is_state_unknown_)
    all.emplace_back(
        "The size of this hybrid model's recurrent state is unknown, so it is not counted.");
  const std::optional<Capacity> fit = capacity();
  if (!fit) {
    all.emplace_back(
        "The size of the weights is unknown, so the number of sequences that fit cannot be "
        "estimated.");
  } else if (fit->room_bytes == 0) {
    all.push_back(fmt::format("The weights alone, about {}, do not fit on {} × {}.",
                              byte_size(fit->weight_bytes), deployment_.gpus,
                              deployment_.gpu.title));
  }
  return all;
}

PassCost Estimate::decode(int64_t tokens) const {
  return cost_of(shard_, {deployment_.batch, tokens, 1}, deployment_.gpu);
}

BySlot<Cost> Estimate::decode_attention_by_layer() const {
  BySlot<Cost> costs;
  costs.reserve(shard_.layers.size());
  for (const LayerPlan& layer : shard_.layers) {
    costs.push_back(
        cost_of(layer, shard_.keep, {deployment_.batch, deployment_.context}, deployment_.gpu)
            .attention);
  }
  return costs;
}

PassCost Estimate::prefill(int64_t tokens) const {
  return cost_of(shard_, {1, tokens, tokens}, deployment_.gpu);
}

}  // namespace kvlens
