#include "core/deploy/engines/vllm/pages.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <numeric>

#include "core/deploy/engines/vllm/backend.h"
#include "core/deploy/engines/vllm/block_pool.h"

namespace kvlens::vllm {
namespace {

constexpr int64_t kDefaultBlock = 64;
constexpr int64_t kSmallestBlock = 16;

/// On Hopper, FlashAttention reads FP8 heads of 512 only in blocks of 64.
bool needs_blocks_of_64(const MemoryJob& job) {
  return job.setting == "fp8" && gpu_generation(job.deployment) == kHopper &&
         std::ranges::any_of(job.plan.layers, [](const LayerPlan& layer) {
           return !layer.shape.mla && layer.shape.dim.key == 512;
         });
}

std::string backend_of(const MemoryJob& job, const LayerPlan& layer) {
  const int generation = gpu_generation(job.deployment);
  // Without FlashAttention 4, vLLM gives all of Gemma 4's layers to Triton.
  if (job.plan.model.type == "gemma4_text" && generation != kHopper && generation != kBlackwell &&
      !job.setting.starts_with("nvfp4") && job.text("attention-backend").empty())
    return "TRITON_ATTN";
  // FlashAttention does not take the model at all if it cannot have its blocks of 64.
  if (needs_blocks_of_64(job) && job.count("block-size").value_or(64) % 64 != 0 &&
      job.text("attention-backend").empty())
    return "FLASHINFER";
  return attention_backend(layer.shape, layer.codecs_in_use(), job.deployment);
}

int64_t served_token_bytes(const MemoryJob& job, const LayerPlan& layer) {
  const LayerShape& shape = layer.shape;
  if (substitutes_ds_mla(job) && (layer.is_coded() || gpu_generation(job.deployment) != kHopper))
    return ds_mla_bytes(shape);
  return takes_auto_for_fp8(job) ? shape.dim.key + shape.dim.value
                                 : token_bytes(shape, layer.codecs_in_use());
}

std::vector<Pages> pages_of_layers(const MemoryJob& job) {
  std::vector<Pages> all;
  std::vector<const LayerPlan*> firsts;
  for (const LayerPlan& layer : job.plan.layers) {
    const LayerShape& shape = layer.shape;
    const auto same = std::ranges::find_if(firsts, [&](const LayerPlan* first) {
      return first->shape.attention.window == shape.attention.window &&
             first->shape.kv_heads == shape.kv_heads && first->shape.dim == shape.dim &&
             first->ignored == layer.ignored && first->codecs == layer.codecs;
    });
    if (same != firsts.end()) {
      ++all[same - firsts.begin()].layers;
      continue;
    }
    firsts.push_back(&layer);
    const bool has_large_pages = gpu_generation(job.deployment) == kBlackwell &&
                                 shape.heads > shape.kv_heads && shape.dim.key <= 256;
    all.push_back({.window = shape.attention.window,
                   .token_bytes = served_token_bytes(job, layer),
                   .layers = 1,
                   .largest_kernel_block =
                       backend_of(job, layer) == "FLASHINFER" ? (has_large_pages ? 1024 : 64) : 0,
                   .is_chunked = shape.attention.is_chunked});
  }
  for (const LayerPlan& layer : job.plan.layers) {
    if (const int64_t bytes = served_indexer_bytes(layer.shape); bytes > 0)
      all.push_back({0, bytes, 1});
  }
  return all;
}

/// The most tokens that the layers' kernels take and that fit in `page` bytes.
int64_t tokens_within(const Pages& pages, int64_t page) {
  const int64_t most = std::max(page / pages.token_bytes, kSmallestBlock);
  if (pages.largest_kernel_block == 0) return most / kSmallestBlock * kSmallestBlock;
  return std::min<int64_t>(std::bit_floor(static_cast<uint64_t>(most)), pages.largest_kernel_block);
}

/// What the platform settles before it knows any layer's page.
struct Alignment {
  int64_t block_tokens;
  int64_t sliding_page = 0;  ///< to which sliding layers are padded; 0 for none
  int64_t state_page = 0;
  int64_t state_tokens = 0;  ///< after which a state moves to a new block
};

/// The heads that vLLM takes for the whole model's: the largest where their sizes differ (Gemma 4),
/// and else the config's own, which MiMo's sliding layers double.
LayerShape model_heads(const Plan& plan) {
  LayerShape heads = plan.layers.front().shape;
  const bool sizes_differ = std::ranges::any_of(
      plan.layers, [&](const LayerPlan& layer) { return layer.shape.dim != heads.dim; });
  for (const LayerPlan& layer : plan.layers) {
    const int own = layer.shape.kv_heads;
    heads.kv_heads = sizes_differ ? std::max(heads.kv_heads, own) : std::min(heads.kv_heads, own);
    heads.dim.key = std::max(heads.dim.key, layer.shape.dim.key);
  }
  if (!heads.mla) heads.dim.value = heads.dim.key;
  return heads;
}

/// It sizes one token of those heads through the first layer's backend.
Alignment alignment_of(const MemoryJob& job, int64_t state_bytes) {
  const Plan& plan = job.plan;
  const LayerShape heads = model_heads(plan);
  const LayerPlan* primary = &plan.layers.front();  // one with the cache's dtype
  for (const LayerPlan& layer : plan.layers) {
    if (layer.is_coded() && (!primary->is_coded() || primary->shape.attention.window > 0))
      primary = &layer;
  }
  const std::string backend = backend_of(job, plan.layers.front());
  const int64_t plain = token_bytes(heads, {});
  const int64_t packed = token_bytes(heads, primary->codecs_in_use());
  // Only the backend that reads a packed dtype knows its size. Any other gives a byte a value.
  const bool is_known = !primary->is_coded() || backend == backend_of(job, *primary);
  const int64_t seen = is_known ? packed : plain / 2;
  const bool skips = primary->is_coded() && !std::ranges::all_of(plan.layers, &LayerPlan::is_coded);

  Alignment aligned{padded_to(job.count("block-size").value_or(kDefaultBlock), kSmallestBlock)};
  const bool has_block_indexer = plan.layers.back().shape.sparse && !heads.mla;
  if ((state_bytes > 0 && heads.mla) || has_block_indexer)
    aligned.block_tokens = std::max<int64_t>(aligned.block_tokens, 128);
  const auto cover = [&](int64_t page, int64_t token) {
    aligned.block_tokens *= ceil_div(page, aligned.block_tokens * token);
    return aligned.block_tokens * token;
  };
  if (state_bytes > 0) {
    aligned.state_page =
        cover(state_bytes, !is_turboquant(job) ? seen : (skips ? std::lcm(packed, plain) : packed));
  }
  aligned.state_tokens = aligned.block_tokens;
  const int64_t widest = skips ? plain : job.setting.ends_with("swa_fp8") ? plain / 2 : 0;
  if (widest <= seen) return aligned;
  const int64_t smallest = backend == "FLASH_ATTN" && needs_blocks_of_64(job) ? 64 : kSmallestBlock;
  aligned.block_tokens = std::max(aligned.block_tokens, smallest);
  aligned.sliding_page = cover(std::max(widest * smallest, aligned.state_page), seen);
  if (state_bytes > 0) aligned.state_page = aligned.sliding_page;
  return aligned;
}

/// Saved shapes may not list them.
int64_t recurrent_layer_count(const Plan& plan) {
  if (!plan.is_hybrid || !plan.recurrent_layers.empty()) return std::ssize(plan.recurrent_layers);
  return plan.layer_count - plan.missing_layers -
         std::ranges::count_if(plan.layers, [&](const LayerPlan& layer) {
           return to_int(layer.shape.index) < plan.layer_count;
         });
}

/// DeepSeek-V4's window, compressed entries, indexer and compressors' inputs each have their own.
std::vector<Pages> compressed_pages(const MemoryJob& job) {
  constexpr int64_t kBlock = 256;
  const bool is_ds_mla = substitutes_ds_mla(job) || job.setting == "fp8_ds_mla";
  std::vector<Pages> all;
  const auto add = [&](int64_t window, int64_t tokens, int64_t bytes) {
    all.push_back(
        {window, ceil_div(bytes, tokens), 1, 0, tokens, padded_to(bytes, is_ds_mla ? 576 : 512)});
  };
  for (const LayerPlan& layer : job.plan.layers) {
    const LayerShape& shape = layer.shape;
    // The channels with RoPE keep 16 bits, and the others have 8 bytes of scales.
    const int64_t entry = is_ds_mla ? shape.dim.key + 2 * shape.dim.value + 8
                                    : token_bytes(shape, layer.codecs_in_use());
    add(shape.attention.window, kDefaultBlock, kDefaultBlock * entry);
    if (!shape.sparse) continue;
    const auto [indexer_dim, top_k, ratio] = *shape.sparse;
    const int64_t entries = ceil_div<int64_t>(kBlock, ratio);
    const int64_t overlap = indexer_dim > 0 ? 2 : 1;
    const int64_t inputs = indexer_dim > 0 ? 4 : 8;  // in a block, each with its gates, in float32
    add(0, kBlock, entries * entry);
    add(overlap * ratio, inputs, inputs * overlap * 8 * shape.query_dim());
    if (indexer_dim == 0) continue;
    add(0, kBlock, entries * served_indexer_bytes(shape));
    add(overlap * ratio, inputs, inputs * overlap * 8 * indexer_dim);
  }
  return all;
}

}  // namespace

bool takes_auto_for_fp8(const MemoryJob& job) {
  return job.setting == "auto" && job.plan.model.type == "glm_moe_dsa" &&
         gpu_generation(job.deployment) == kBlackwell;
}

bool substitutes_ds_mla(const MemoryJob& job) {
  if (!has_sparse_attention(job.plan) || job.setting.ends_with("_mla")) return false;
  const int generation = gpu_generation(job.deployment);
  const std::string backend = lower_case_flag(job.deployment, "attention-backend");
  if (generation == 12) return true;
  if (has_compressed_cache(job.plan)) return !backend.starts_with("flashinfer");
  return job.setting == "fp8" &&
         (backend.empty() ? generation == kHopper : backend == "flashmla_sparse");
}

/// The config may ask for a state in float32, and flags come before that.
int64_t state_page_bytes(const MemoryJob& job) {
  const Plan& plan = job.plan;
  const int64_t layers = recurrent_layer_count(plan);
  if (!knows_state(plan)) return layers > 0 ? plan.state_bytes / layers : 0;
  const int convolution = job.dtype_bytes("mamba-cache-dtype").value_or(2);
  const bool is_float32 = plan.state_bytes / layers > layer_state_bytes(plan, 2, 3);
  return layer_state_bytes(
      plan, convolution,
      job.dtype_bytes("mamba-ssm-cache-dtype").value_or(is_float32 ? 4 : convolution));
}

std::vector<Pages> aligned_pages(const MemoryJob& job) {
  if (has_compressed_cache(job.plan)) return compressed_pages(job);
  const int64_t recurrent = recurrent_layer_count(job.plan);
  const Alignment aligned = alignment_of(job, state_page_bytes(job));
  std::vector<Pages> all = pages_of_layers(job);
  const bool keeps_all = job.is_on("disable-hybrid-kv-cache-manager").value_or(false) &&
                         std::ranges::count(all, 0, &Pages::window) > 0;
  for (Pages& pages : all) {
    const bool slides = pages.window > 0 && !pages.is_chunked;
    int64_t padded = slides ? aligned.sliding_page : 0;
    pages.tokens = aligned.block_tokens;
    if (padded > 0) {
      pages.tokens = tokens_within(pages, padded);
      if (pages.tokens * pages.token_bytes == padded) padded = 0;
    } else if (slides && pages.largest_kernel_block > 0) {
      pages.tokens = std::gcd(pages.tokens, pages.largest_kernel_block);
    }
    if (keeps_all)
      std::tie(pages.window, pages.tokens, pages.is_chunked) =
          std::tuple(0, aligned.block_tokens, false);
    pages.bytes = std::max(padded, pages.tokens * pages.token_bytes);
  }
  if (recurrent > 0) all.push_back({kRecurrent, 0, recurrent, 0, 0, aligned.state_page});
  return all;
}

int usual_state_copies(const MemoryJob& job) {
  return job.is_on("enable-prefix-caching").value_or(true) ? 2 : 1;
}

std::string state_copies_note(int copies) {
  return fmt::format(
      "For prefix caching, vLLM reserves {} recurrent states for each sequence. With "
      "--no-enable-prefix-caching, it keeps one.",
      copies);
}

int state_copies(const MemoryJob& job) {
  if (usual_state_copies(job) == 1) return 1;
  const Alignment aligned = alignment_of(job, state_page_bytes(job));
  return aligned.block_tokens > aligned.state_tokens ? 3 : 2;
}

}  // namespace kvlens::vllm
