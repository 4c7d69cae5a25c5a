// SGLang divides its memory at start-up between a pool for full layers and one for sliding layers.
// The rules are those of pool_configurator.py. A size here is that of the smallest such pools that
// hold the sequences.

#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <utility>

#include "core/deploy/engines/common/memory_model.h"
#include "core/deploy/engines/sglang/backend.h"
#include "core/deploy/engines/sglang/sglang.h"

namespace kvlens::sglang {
namespace {

constexpr double kDefaultSlidingRatio = 0.8;
constexpr double kDefaultStateRatio = 0.9;
/// A sequence gives back the tokens behind its window this many at a time.
constexpr int64_t kEvictionInterval = 128;

enum class Split {
  none,        ///< one pool, in which every layer keeps every token
  by_ratio,    ///< the sliding pool has a fixed share of the full pool's tokens
  by_request,  ///< it has a window for each request, and the prefill chunks in flight
  dynamic,
};

std::string pool_backend(const MemoryJob& job) {
  // fa3 reads no FP4 cache, so an export names another backend.
  const bool needs_other = job.setting.find("fp4") != std::string_view::npos;
  const LayerPlan& first = job.plan.layers.front();
  const std::string name = attention_backend(job.plan.model.type, first.shape,
                                             first.codecs_in_use().key, job.deployment);
  return needs_other && name == "fa3" ? "triton" : name;
}

bool backend_keeps_all(const MemoryJob& job) {
  const std::string& type = job.plan.model.type;
  const std::string backend = pool_backend(job);
  if (type.starts_with("gemma3") && backend == "fa3") return true;
  const bool is_listed = type == "gpt_oss" || type.starts_with("gemma4") ||
                         type.starts_with("mimo") || type == "llama4_text" || type == "step3p5";
  return !is_listed && (backend == "aiter" || backend == "wave" || backend == "flex_attention");
}

Split split_of(const MemoryJob& job) {
  const auto is_on = [&](const char* flag) { return job.is_on(flag).value_or(false); };
  const auto sliding = std::ranges::count_if(
      job.plan.layers, [](const LayerPlan& layer) { return layer.shape.attention.window > 0; });
  if (sliding == 0 || sliding == std::ssize(job.plan.layers) ||
      is_on("disable-hybrid-swa-memory") || backend_keeps_all(job))
    return Split::none;
  if (is_on("disable-radix-cache") && job.count("max-running-requests") &&
      !job.text("chunked-prefill-size").starts_with('-'))
    return Split::by_request;
  return is_on("enable-unified-memory") ? Split::dynamic : Split::by_ratio;
}

double ratio_of(const MemoryJob& job, const std::string& flag, double most, double usual) {
  const std::string_view text = job.text(flag);
  double ratio = 0;
  std::from_chars(text.data(), text.data() + text.size(), ratio);
  return ratio >= 1e-6 && ratio <= most ? ratio : usual;
}

int64_t prefill_tokens_in_flight(const MemoryJob& job) {
  return job.count("chunked-prefill-size").value_or(usual_prefill_chunk(job.deployment.gpu)) *
         (job.is_on("disable-overlap-schedule").value_or(false) ? 1 : 2);
}

/// For each value of one layer, where a kernel reads a dequantized copy.
int workspace_bytes(const MemoryJob& job, Split split) {
  const int family = gpu_generation(job.deployment);
  if (job.setting == "mxfp8") return family == kHopper || family == 12 ? 2 : 0;
  return job.setting == "nvfp4" && split == Split::none && pool_backend(job) != "trtllm_mha" ? 1
                                                                                             : 0;
}

/// Whether its default kernels read a sparse FP8 latent with scales.
bool is_ds_mla(const MemoryJob& job) {
  const int generation = gpu_generation(job.deployment);
  return has_sparse_attention(job.plan) && job.setting == "fp8_e4m3" &&
         !job.deployment.gpu.is_amd &&
         (generation < kBlackwell || (generation == 12 && job.plan.model.type == "glm_moe_dsa"));
}

struct Pools {
  explicit Pools(const MemoryJob& job)
      : split(split_of(job)),
        ratio(ratio_of(job, "swa-full-tokens-ratio", 1, kDefaultSlidingRatio)),
        in_flight(prefill_tokens_in_flight(job)),
        page(job.count("page-size")
                 .value_or(job.setting == "mxfp8" ? 128
                           : pool_backend(job).starts_with("trtllm") ||
                                   has_sparse_attention(job.plan)
                               ? 64
                               : 1)) {
    std::array<bool, 2> has_workspace{};
    for (const LayerPlan& layer : job.plan.layers) {
      const LayerShape& shape = layer.shape;
      const int64_t values = int64_t{shape.kv_heads} * (shape.dim.key + shape.dim.value);
      int64_t bytes =
          is_ds_mla(job) ? ds_mla_bytes(shape) : token_bytes(shape, layer.codecs_in_use());
      // Two pools are sized as if each value took at least a byte.
      if (split != Split::none) bytes = std::max(bytes, values);
      // Its pools also have room for the layers that share this cache, and never write their own.
      bytes = bytes * (1 + std::ssize(shape.readers)) + served_indexer_bytes(shape);
      if (!std::exchange(has_workspace[split != Split::none && shape.attention.window > 0], true))
        bytes += values * workspace_bytes(job, split);
      token.add(shape, bytes);
    }
  }

  int64_t sliding_tokens_of_request() const { return token.window + kEvictionInterval + 2 * page; }

  double operator()(int64_t tokens, int sequences) const {
    const int64_t held = padded_to(tokens, page);
    auto full = static_cast<double>(held * sequences);
    auto sliding = static_cast<double>(std::min(held, sliding_tokens_of_request()) * sequences);
    if (split == Split::none) sliding = full;
    if (split == Split::by_ratio) {
      full = std::max(full, std::ceil(sliding / ratio));
      sliding = std::ceil(full * ratio);
    }
    if (split == Split::by_request) {
      sliding = static_cast<double>(
          padded_to(sliding_tokens_of_request() * sequences + in_flight + page, page));
    }
    return token.full * full + token.sliding * sliding;
  }

  Split split;
  double ratio;
  int64_t in_flight;
  int64_t page;
  TokenBytes token;
};

/// The pool of recurrent states. By default it gets a fixed share of the memory, so a size here is
/// what the smallest memory that holds the sequences takes beyond their KV cache.
struct StatePool {
  explicit StatePool(const MemoryJob& job)
      : pools(job),
        each(static_cast<double>(
            std::ssize(job.plan.recurrent_layers) *
            layer_state_bytes(job.plan, 2, job.dtype_bytes("mamba-ssm-dtype").value_or(4)))),
        given_slots(job.count("max-mamba-cache-size").value_or(0)) {
    const auto is_on = [&](const char* flag) { return job.is_on(flag).value_or(false); };
    const bool has_radix_cache = !is_on("disable-radix-cache");
    // Three for the radix cache, and those that track a state's checkpoints.
    if (has_radix_cache)
      slots = 3 + (!is_on("disable-overlap-schedule") ? 2 : pools.page > 1 ? 1 : 0);
    if (given_slots == 0 && !is_on("enable-unified-memory") &&
        (has_radix_cache || !job.count("max-running-requests")))
      ratio = ratio_of(job, "mamba-full-memory-ratio", 1e3, kDefaultStateRatio);
  }

  /// With one slot for padding.
  double needed(int sequences) const {
    return each * static_cast<double>(std::max(slots * sequences, given_slots) + 1);
  }

  double operator()(int64_t tokens, int sequences) const {
    if (ratio == 0) return needed(sequences);
    const double cache = pools(tokens, sequences);
    return std::max(cache, needed(sequences) / ratio) * (1 + ratio) - cache;
  }

  Pools pools;
  double each;
  int64_t given_slots;
  int64_t slots = 1;  ///< for each running request
  double ratio = 0;   ///< to the KV cache's memory; 0 if the pool's size is set otherwise
};

std::string state_note(const MemoryJob& job) {
  const StatePool pool(job);
  std::string note = fmt::format("SGLang keeps {} recurrent state{} for each sequence.", pool.slots,
                                 pool.slots == 1 ? "" : "s");
  if (pool.ratio == 0) return note;
  const int batch = job.deployment.batch;
  return fmt::format(
      "{} Their pool gets {:g} of the KV cache's memory, and what either leaves unused is counted "
      "as state. For these sequences, --mamba-full-memory-ratio {:.2g} wastes least.",
      note, pool.ratio, pool.needed(batch) / pool.pools(job.context, batch));
}

std::string cause_of_excess(const MemoryJob& job, const Pools& pools) {
  if (is_ds_mla(job))
    return "On this GPU, it adds scales to the FP8 latent and keeps the RoPE key in 16 bits.";
  if (pools.split == Split::by_ratio) {
    std::string cause =
        fmt::format("Its sliding layers get {:g} of the full layers' tokens.", pools.ratio);
    const double enough =
        static_cast<double>(pools.sliding_tokens_of_request()) / static_cast<double>(job.context);
    if (enough * kNotableExcess > pools.ratio) return cause;
    return fmt::format(
        "{} A lower --swa-full-tokens-ratio saves memory: decoding at {} tokens needs {:.2g}, and "
        "prefill and shorter sequences need more.",
        cause, job.context, enough);
  }
  if (pools.split != Split::none) return "A sliding layer holds some tokens beyond its window.";
  if (pools.token.window == 0 || pools.token.window >= job.context)
    return "It allocates whole pages, and any workspace that this dtype needs.";
  if (pools.token.full > 0 && backend_keeps_all(job)) {
    return fmt::format(
        "On its {} attention backend, it keeps every token in this model's sliding layers.",
        pool_backend(job));
  }
  return "It keeps every token in the sliding layers.";
}

std::vector<std::string> pool_notes(const MemoryJob& job) {
  const Pools pools(job);
  std::vector<std::string> notes;
  if (const std::optional<std::string> excess = excess_text(job, pools))
    notes.push_back(fmt::format("SGLang takes {}. {}", *excess, cause_of_excess(job, pools)));
  if (std::ranges::any_of(job.plan.layers,
                          [](const LayerPlan& layer) { return !layer.shape.readers.empty(); }))
    notes.emplace_back("SGLang also allocates a cache for each layer that shares another layer's.");
  if (knows_state(job.plan)) notes.push_back(state_note(job));
  return notes;
}

}  // namespace

const MemoryModel kMemory{.bytes = [](const MemoryJob& job) { return CacheBytes(Pools(job)); },
                          .notes = pool_notes,
                          .state = [](const MemoryJob& job) { return CacheBytes(StatePool(job)); }};

}  // namespace kvlens::sglang
