#include <fmt/core.h>

#include <algorithm>

#include "core/deploy/engines/vllm/backend.h"
#include "core/deploy/engines/vllm/block_pool.h"
#include "core/deploy/engines/vllm/pages.h"
#include "core/deploy/engines/vllm/vllm.h"

namespace kvlens::vllm {
namespace {

constexpr const char* kPackedLayout = "BLNHC";
constexpr const char* kDefaultLayout = "LBNHC";

CacheBytes decoding_bytes(const MemoryJob& job) {
  return [pool = block_pool(job)](int64_t tokens, int sequences) {
    return pool.bytes(tokens) * sequences;
  };
}

CacheBytes state_blocks(const MemoryJob& job) {
  const BlockPool pool = block_pool(job);
  return [each = pool.block_bytes * static_cast<double>(pool.state_groups * state_copies(job))](
             int64_t /*tokens*/, int sequences) { return each * sequences; };
}

CacheBytes starting_bytes(const MemoryJob& job) {
  return [pool = block_pool(job), in_flight = tokens_in_flight(job)](
             int64_t tokens, int /*sequences*/) { return pool.bytes(tokens, in_flight); };
}

/// One sequence's bytes in the default layout, over those in the packed one. It is 1 if packing
/// needs more memory at start-up, where it could stop a server.
double gain_of_packing(const MemoryJob& job) {
  const auto pool_in = [&](const char* layout) {
    EngineFlags flags = job.flags;
    flags[kLayoutVariable] = layout;
    return block_pool(job.with(flags));
  };
  const BlockPool usual = pool_in(kDefaultLayout);
  const BlockPool packed = pool_in(kPackedLayout);
  const int64_t in_flight = tokens_in_flight(job);
  if (packed.bytes(job.context, in_flight) > usual.bytes(job.context, in_flight)) return 1;
  return usual.bytes(job.context) / packed.bytes(job.context);
}

bool has_run_on(std::string_view backend) {
  return backend == "FLASH_ATTN" || backend == "TRITON_ATTN";
}

/// The packed layout has generated the default's tokens on an H100, with these dtypes and with
/// layers that all have the same heads. A KV connector may need another layout.
bool packing_has_run(const MemoryJob& job) {
  const LayerShape& first = job.plan.layers.front().shape;
  return job.deployment.gpu.compute_capability == 90 &&
         (job.setting == "fp8" || job.setting.ends_with("per_token_head")) && !job.plan.is_hybrid &&
         !has_sparse_attention(job.plan) && !job.flags.contains("kv-transfer-config") &&
         std::ranges::all_of(job.plan.layers,
                             [&](const LayerPlan& layer) {
                               return layer.shape.kv_heads == first.kv_heads &&
                                      layer.shape.dim == first.dim;
                             }) &&
         has_run_on(attention_backend(first, {}, job.deployment));
}

std::vector<MemoryOption> layout_options(const MemoryJob& job) {
  const std::string_view own = job.text(kLayoutVariable);
  if (is_turboquant(job)) {
    if (own.empty() || own == kDefaultLayout || own == "NHD") return {};
    return {{kLayoutVariable, kDefaultLayout, true,
             "With this dtype, vLLM does not start in another layout."}};
  }
  if ((!own.empty() && own != kPackedLayout) || !packing_has_run(job)) return {};
  const double gain = gain_of_packing(job);
  if (gain < kNotableExcess) return {};
  return {{kLayoutVariable, kPackedLayout, true,
           fmt::format("Without it, vLLM takes {:.2f} times as much memory for this plan.", gain)}};
}

std::string cause_of_padding(const MemoryJob& job, const BlockPool& pool) {
  if (has_compressed_cache(job.plan))
    return "It keeps the compressors' inputs in float32, and pads its groups of layers to one "
           "size.";
  if (pool.pads_pages) return "Where kinds of attention mix, it pads smaller pages to one size.";
  if (pool.pads_groups) return "It pads its groups of layers to one size.";
  const bool drops_windows =
      std::ranges::count(pool.attention, 0, &BlockPool::Groups::window) ==
          std::ssize(pool.attention) &&
      std::ranges::any_of(job.plan.layers, [&](const LayerPlan& layer) {
        return layer.shape.attention.window > 0 && layer.shape.attention.window < job.context;
      });
  if (drops_windows)
    return "With --disable-hybrid-kv-cache-manager, it keeps every token in the sliding layers.";
  return fmt::format(
      "It allocates whole blocks of up to {} tokens.",
      std::ranges::max(pool.attention, {}, &BlockPool::Groups::block_tokens).block_tokens);
}

std::vector<std::string> block_notes(const MemoryJob& job) {
  const BlockPool pool = block_pool(job);
  std::vector<std::string> notes;
  if (const std::optional<std::string> excess = excess_text(job, decoding_bytes(job)))
    notes.push_back(fmt::format("vLLM takes {}. {}", *excess, cause_of_padding(job, pool)));
  if (takes_auto_for_fp8(job))
    notes.emplace_back("For this model and GPU, vLLM's default cache is FP8 already.");
  if (substitutes_ds_mla(job)) {
    notes.push_back(fmt::format(
        "For this model and GPU, vLLM stores {} cache as fp8_ds_mla: FP8 with scales, and 16 bits "
        "for the channels with RoPE.",
        job.setting == "fp8" ? "an fp8" : "even an unquantized"));
  }
  if (job.text(kLayoutVariable).empty() && !is_turboquant(job) && !packing_has_run(job)) {
    if (const double gain = gain_of_packing(job); gain >= kNotableExcess) {
      notes.push_back(fmt::format(
          "With {}={}, vLLM's planner takes {:.0f}% less. That layout is untested with this GPU, "
          "model and dtype, so an export does not set it.",
          kLayoutVariable, gpu_generation(job.deployment) == kBlackwell ? "BLHNC" : kPackedLayout,
          100 - 100 / gain));
    }
  }
  const int64_t in_flight = tokens_in_flight(job);
  if (const double peak = pool.bytes(job.context, in_flight) / pool.bytes(job.context);
      peak >= kNotableExcess) {
    notes.push_back(fmt::format(
        "vLLM starts only if its cache holds {:.2f} times one sequence's size, as sliding layers "
        "keep up to {} more tokens during prefill. A smaller --max-num-batched-tokens lowers that.",
        peak, in_flight));
  }
  if (knows_state(job.plan) && state_copies(job) > 1)
    notes.push_back(state_copies_note(state_copies(job)));
  return notes;
}

}  // namespace

const MemoryModel kMemory{.bytes = decoding_bytes,
                          .notes = block_notes,
                          .options = layout_options,
                          .to_start = starting_bytes,
                          .state = state_blocks,
                          .knows_compressed_caches = true};

}  // namespace kvlens::vllm
