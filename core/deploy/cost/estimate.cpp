#include "core/deploy/cost/estimate.h"

#include <algorithm>

#include "core/base/error.h"
#include "core/base/text.h"
#include "core/deploy/engines/common/server_syntax.h"
#include "core/deploy/engines/served.h"
#include "core/plan/serving/served_layer.h"

namespace kvlens {
namespace {

constexpr double kNotableSlowdown = 1.1;

/// With more GPUs than KV heads, each head is held by several.
bool splits(const LayerShape& layer, int gpus) {
  return layer.heads % gpus == 0 && (layer.kv_heads % gpus == 0 || gpus % layer.kv_heads == 0);
}

/// They follow the model's own, and negative indices do not count them.
ModelShape with_draft_layers(ModelShape shape) {
  const int count = shape.non_cache.value_or(NonCacheMemory()).draft_layers;
  if (count == 0)
    throw InputError("{}: its config has no multi-token prediction layers", shape.name);
  LayerShape last = shape.layers.back();
  last.readers.clear();
  if (last.sparse && last.sparse->compress_ratio > 0) last.sparse.reset();  // it has only a window
  for (int index = shape.layer_count; index < shape.layer_count + count; ++index) {
    LayerShape& draft = shape.layers.emplace_back(last);
    draft.index = LayerIndex{index};
    draft.module_name =
        replace_all(last.module_name, fmt::format(".{}.", last.index), fmt::format(".{}.", index));
  }
  return shape;
}

/// The head overrides of the GPU whose heads take most, since all allocate alike.
BySide<std::map<int, HeadCodec>> fullest_share(const LayerPlan& layer, int gpus) {
  BySide<std::map<int, HeadCodec>> fullest;
  int64_t most = 0;
  for (int rank = 0; rank < gpus; ++rank) {
    LayerPlan share{layer.shape, layer.codecs};
    share.shape.kv_heads = ceil_div(layer.shape.kv_heads, gpus);
    const int first = head_runs(layer, rank, gpus).front().first;
    for (const Side side : kSides) {
      for (const auto& [head, own] : layer.heads[side]) {
        if (head >= first && head < first + share.shape.kv_heads)
          share.heads[side][head - first] = own;
      }
    }
    if (const int64_t bytes = token_size(share, {}).packed; bytes > most)
      std::tie(most, fullest) = std::pair(bytes, share.heads);
  }
  return fullest;
}

void split_heads(Plan& plan, int gpus, const std::string& model) {
  for (LayerPlan& layer : plan.layers) {
    if (!splits(layer.shape, gpus)) {
      throw InputError("{}: {} query heads and {} KV heads cannot be split evenly over {} GPUs",
                       model, layer.shape.heads, layer.shape.kv_heads, gpus);
    }
    if (layer.has_head_overrides()) layer.heads = fullest_share(layer, gpus);
    layer.shape.heads /= gpus;
    layer.shape.kv_heads = std::max(layer.shape.kv_heads / gpus, 1);
  }
  for (int64_t* size : {&plan.state_bytes, &plan.state.convolution, &plan.state.matrix})
    *size = ceil_div<int64_t>(*size, gpus);
}

bool deals_layers(const Engine* engine, const EngineFlags& flags) {
  const auto mode = flags.find("split-mode");
  return engine != nullptr && engine->memory != nullptr && engine->memory->deals_layers &&
         (mode == flags.end() || mode->second != "tensor");
}

/// Runs of equal length, in which the output layer counts as one more.
std::vector<Plan> stages_of(const Plan& plan, int gpus) {
  Plan empty = plan;
  empty.layers = {};
  empty.recurrent_layers = {};
  std::vector stages(static_cast<size_t>(gpus), empty);
  const int count = std::max(plan.layer_count, to_int(plan.layers.back().shape.index) + 1) + 1;
  const auto gpu_of = [&](LayerIndex layer) { return to_int(layer) * gpus / count; };
  for (const LayerPlan& layer : plan.layers)
    stages[gpu_of(layer.shape.index)].layers.push_back(layer);
  std::erase_if(stages, [](const Plan& stage) { return stage.layers.empty(); });
  // The states of a GPU that has no KV cache count with the next one's.
  for (const LayerIndex layer : plan.recurrent_layers) {
    std::find_if(stages.begin(), stages.end() - 1, [&](const Plan& stage) {
      return gpu_of(stage.layers.front().shape.index) >= gpu_of(layer);
    })->recurrent_layers.push_back(layer);
  }
  for (Plan& stage : stages) {
    stage.state_bytes = plan.recurrent_layers.empty()
                            ? ceil_div(plan.state_bytes, std::ssize(stages))
                            : plan.state_bytes / std::ssize(plan.recurrent_layers) *
                                  std::ssize(stage.recurrent_layers);
  }
  return stages;
}

/// The largest count from 0 to `most` that fits, found in few steps if `guess` is near it.
template <typename Fits>
int64_t most_that_fit(int64_t guess, int64_t most, Fits fits) {
  int64_t low = 0;          // fits
  int64_t high = most + 1;  // does not
  for (int64_t next = guess, step = 1; high - low > 1; step = std::min(2 * step, most)) {
    next = std::clamp(next, low + 1, high - 1);
    const bool is_low = fits(next);
    (is_low ? low : high) = next;
    const int64_t stride = std::min(step, (high - low) / 2);
    next = is_low ? low + stride : high - stride;
  }
  return low;
}

/// Weights that are given as much smaller than the config implies must be quantized.
std::optional<DenseWeights> dense_weights_of(const NonCacheMemory& non_cache,
                                             const Deployment& deployment) {
  const int64_t implied = non_cache.weight_bytes.value_or(0);
  const bool are_quantized = deployment.weight_bytes.value_or(implied) < implied / 4 * 3;
  return are_quantized ? std::nullopt : non_cache.dense;
}

bool any_layer(const Plan& plan, bool (*test)(const LayerShape&)) {
  return std::ranges::any_of(plan.layers,
                             [=](const LayerPlan& layer) { return test(layer.shape); });
}

bool is_sparse(const LayerShape& layer) { return layer.sparse.has_value(); }

int64_t saturated_product(int64_t bytes, int count) {
  return std::min(bytes, kMostCacheBytes / 2 / count) * count;
}

}  // namespace

bool can_split(const ModelShape& shape, int gpus, const Engine* engine, const EngineFlags& flags) {
  return deals_layers(engine, flags) ||
         std::ranges::all_of(shape.layers,
                             [=](const LayerShape& layer) { return splits(layer, gpus); });
}

Estimate::Estimate(const Preset& preset, const ModelShape& shape, Deployment deployment)
    : deployment_(std::move(deployment)),
      model_context_(shape.context),
      is_state_unknown_(shape.is_hybrid && !shape.non_cache),
      shard_(resolve_served(preset, deployment_.drafts ? with_draft_layers(shape) : shape,
                            deployment_)),
      weight_bytes_(deployment_.weight_bytes) {
  if (shape.missing_layers() > 0) {
    throw InputError("{}: the capture lacks {} of the model's layers; use its config.json instead",
                     shape.name, shape.missing_layers());
  }
  const int gpus = deployment_.gpus;
  const Engine* engine = engine_of(shard_);
  if (deals_layers(engine, deployment_.flags.value_or(EngineFlags()))) {
    for (const Plan& stage : stages_of(shard_, gpus)) allocators_.emplace_back(stage, deployment_);
  } else {
    split_heads(shard_, gpus, shape.name);
    allocators_.emplace_back(shard_, deployment_);
    copies_ = gpus;
  }
  const NonCacheMemory non_cache = shape.non_cache.value_or(NonCacheMemory());
  if (!weight_bytes_ && non_cache.weight_bytes) {
    weight_bytes_ =
        *non_cache.weight_bytes + (deployment_.drafts ? non_cache.draft_weight_bytes : 0);
    if (engine != nullptr && engine->memory != nullptr && engine->memory->keeps_embeddings_on_host)
      *weight_bytes_ -= std::min(non_cache.host_weight_bytes, *weight_bytes_);
    weights_are_estimated_ = !non_cache.is_read || deployment_.drafts;
  }
  dense_weights_ = dense_weights_of(non_cache, deployment_);
  if (engine != nullptr) speed_ = engine_speed(shard_, *engine, deployment_, dense_weights_);
}

Allocation Estimate::cache(int64_t tokens, int sequences) const {
  Allocation largest;
  for (const CacheAllocator& allocate : allocators_) {
    const Allocation own = allocate(tokens, sequences);
    if (own.bytes + own.state_bytes >= largest.bytes + largest.state_bytes) largest = own;
  }
  return largest;
}

Allocation Estimate::total_cache() const {
  Allocation total;
  const auto add = [&](int64_t& sum, int64_t bytes) {
    sum = std::min(sum + saturated_product(bytes, copies_), kMostCacheBytes);
  };
  for (const CacheAllocator& allocate : allocators_) {
    const Allocation own = allocate(deployment_.context, deployment_.batch);
    add(total.bytes, own.bytes);
    add(total.unquantized_bytes, own.unquantized_bytes);
    add(total.state_bytes, own.state_bytes);
    total.is_engines = own.is_engines;
  }
  return total;
}

int64_t Estimate::bytes_of(int64_t tokens, int sequences) const {
  if (sequences == 0) return 0;
  const Allocation size = cache(tokens, sequences);
  return size.bytes + size.state_bytes;
}

int64_t Estimate::needed_bytes(int64_t tokens, int sequences) const {
  if (sequences == 0) return 0;
  int64_t needed = bytes_of(tokens, sequences);
  for (const CacheAllocator& allocator : allocators_)
    needed = std::max(needed, allocator.to_start(tokens));
  return needed;
}

std::optional<Capacity> Estimate::capacity() const {
  if (!weight_bytes_) return std::nullopt;
  const int64_t context = deployment_.context;
  const auto usable = [&](int64_t bytes) {
    return static_cast<int64_t>(deployment_.utilization * static_cast<double>(bytes));
  };
  const int64_t memory = deployment_.gpu.memory_bytes;
  const int64_t weights = *weight_bytes_ / deployment_.gpus;
  const Engine* engine = engine_of(shard_);
  const bool shares_rest =
      engine != nullptr && engine->syntax != nullptr && engine->syntax().shares_free_memory;
  const int64_t room =
      std::max<int64_t>(shares_rest ? usable(memory - weights) : usable(memory) - weights, 0);
  // An engine's sizes need not be linear in the sequences or the tokens, so these are searches.
  const auto bytes = [&](int64_t count) { return bytes_of(context, static_cast<int>(count)); };
  const int64_t sequences = most_that_fit(room / bytes(1), INT32_MAX - 1, [&](int64_t count) {
    return needed_bytes(context, static_cast<int>(count)) <= room;
  });
  const int64_t used = bytes(sequences);
  const bool starts = sequences > 0 || bytes(1) > room;
  const double part = static_cast<double>(starts ? room - used : 0) /
                      static_cast<double>(std::max<int64_t>(bytes(sequences + 1) - used, 1));
  const double share = static_cast<double>(room) / static_cast<double>(batch_bytes(model_context_));
  const auto guess =
      static_cast<int64_t>(std::min(share, 1.0) * static_cast<double>(model_context_));
  return Capacity{
      .weight_bytes = *weight_bytes_,
      .room_bytes = room,
      .sequences = sequences,
      .tokens = sequences * context + static_cast<int64_t>(part * static_cast<double>(context)),
      .longest_context = most_that_fit(
          guess, model_context_,
          [&](int64_t tokens) { return needed_bytes(tokens, deployment_.batch) <= room; }),
      .weights_are_estimated = weights_are_estimated_};
}

std::vector<std::string> Estimate::warnings() const {
  std::vector<std::string> all;
  if (shard_.is_assumed) all.emplace_back(kAssumedSizes);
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
    all.push_back(fmt::format("The weights alone, {}{}, do not fit on {} × {}.",
                              weights_are_estimated_ ? "about " : "", byte_size(fit->weight_bytes),
                              deployment_.gpus, deployment_.gpu.title));
  }
  return all;
}

bool Estimate::times_own_kernels() const {
  const Engine* engine = engine_of(shard_);
  const bool runs_them = engine == nullptr || (engine->loads_plans() && speed_.attention);
  return runs_them && deployment_.gpu.has_rates() && !any_layer(shard_, is_sparse);
}

double Estimate::attention_seconds(const EngineSpeed& speed, int64_t tokens) const {
  double seconds = 0;
  for (const CacheSlot slot : shard_.layers.indices())
    seconds += speed.attention(slot, deployment_.batch, tokens);
  return seconds;
}

Times Estimate::times(int64_t tokens) const {
  Times times;
  if (times_own_kernels()) {
    times.decode = cost_of(shard_, {deployment_.batch, tokens, 1}, deployment_.gpu);
    times.prefill = cost_of(shard_, {1, tokens, tokens}, deployment_.gpu);
    times.attention = times.decode->attention.seconds();
  }
  if (speed_.attention) times.attention = attention_seconds(speed_, tokens);
  if (speed_.decode_step) times.decode_step = speed_.decode_step(deployment_.batch, tokens);
  if (speed_.prefill && tokens >= speed_.shortest_prompt)
    times.prefill_tokens_per_second = static_cast<double>(tokens) / speed_.prefill(tokens);
  return times;
}

BySlot<Cost> Estimate::attention_costs() const {
  BySlot<Cost> costs;
  if (!times_own_kernels()) return costs;
  for (const LayerPlan& layer : shard_.layers) {
    costs.push_back(
        cost_of(layer, shard_.keep, {deployment_.batch, deployment_.context}, deployment_.gpu)
            .attention);
  }
  return costs;
}

BySlot<double> Estimate::attention_by_layer() const {
  BySlot<double> seconds;
  if (!speed_.attention) {
    for (const Cost& cost : attention_costs()) seconds.push_back(cost.seconds());
    return seconds;
  }
  for (const CacheSlot slot : shard_.layers.indices())
    seconds.push_back(speed_.attention(slot, deployment_.batch, deployment_.context));
  return seconds;
}

std::vector<std::string> Estimate::speed_notes() const {
  const Engine* engine = engine_of(shard_);
  if (engine == nullptr) {
    if (any_layer(shard_, is_sparse))
      return {"KV Lens has no kernels for sparse attention, so there are no times."};
    if (!times_own_kernels()) return {"Only this GPU's memory is known, so there are no times."};
    std::vector<std::string> notes{
        "Times are estimated from the GPU's profile for KV Lens's own kernels, with no engine "
        "around them."};
    if (shard_.is_hybrid) notes.emplace_back("They leave out the recurrent layers.");
    if (any_layer(shard_, [](const LayerShape& layer) { return layer.attention.is_chunked; }))
      notes.emplace_back("A chunked layer is timed at the end of its chunk, where it is slowest.");
    return notes;
  }
  std::vector<std::string> notes = speed_.notes;
  if (!speed_.attention) return notes;
  const Plan unquantized = all_ignored(shard_);
  const EngineSpeed baseline = engine_speed(unquantized, *engine, deployment_, dense_weights_);
  if (!baseline.attention) return notes;
  const int64_t context = deployment_.context;
  const bool has_step = speed_.decode_step && baseline.decode_step;
  const double ratio =
      has_step ? speed_.decode_step(deployment_.batch, context) /
                     baseline.decode_step(deployment_.batch, context)
               : attention_seconds(speed_, context) / attention_seconds(baseline, context);
  if (ratio >= kNotableSlowdown) {
    notes.insert(notes.begin(),
                 fmt::format("It is slower than an unquantized cache in {}: its decode {} takes "
                             "about {:.1f} times as long.",
                             kernel_owner(*engine).title, has_step ? "step" : "attention", ratio));
  }
  return notes;
}

}  // namespace kvlens
