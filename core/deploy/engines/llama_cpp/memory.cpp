// llama.cpp reserves all cells at start-up: one cache for full layers, and one for sliding ones.
// The rules are those of llama_kv_cache_iswa.

#include <fmt/core.h>

#include <algorithm>

#include "core/deploy/engines/common/memory_model.h"
#include "core/deploy/engines/llama_cpp/llama_cpp.h"
#include "core/plan/preset/footprint.h"
#include "core/runtime/codec/staged_layout.h"

namespace kvlens::llama_cpp {
namespace {

constexpr int64_t kCellStep = 256;
constexpr int64_t kDefaultUbatch = 512;
constexpr int64_t kDefaultBatch = 2048;
/// llama-server takes these, in one unified cache, unless it is given a number.
constexpr int kAutomaticSlots = 4;

/// Its converter drops the windows of these families.
bool has_sliding_cache(const Plan& plan) {
  constexpr auto kIgnored = std::to_array<std::string_view>(
      {"mistral", "ministral", "mixtral", "phi", "qwen", "starcoder"});
  return std::ranges::none_of(
      kIgnored, [&](std::string_view start) { return plan.model.type.starts_with(start); });
}

/// The setting is empty for the 16-bit cache that others are compared with.
bool is_f32(const MemoryJob& job, const LayerPlan& layer, Side side) {
  return !job.setting.empty() && !layer.codecs_in_use()[side].is_lossy() &&
         job.text(side == Side::key ? "cache-type-k" : "cache-type-v") == "f32";
}

/// Of one cell. An indexer's key has the keys' type, as does the RoPE key of MLA.
int64_t side_bytes(const MemoryJob& job, const LayerPlan& layer, Side side) {
  int64_t bytes = footprint(layer, side, {}, 1).bytes;
  if (side == Side::key && layer.shape.sparse && layer.shape.sparse->indexer_dim > 0)
    bytes += block_size(layer.codecs_in_use().key, layer.shape.sparse->indexer_dim).bytes;
  return is_f32(job, layer, layer.shape.mla ? Side::key : side) ? 2 * bytes : bytes;
}

struct Cells {
  explicit Cells(const MemoryJob& job)
      : ubatch(std::min(job.count("ubatch-size").value_or(kDefaultUbatch),
                        job.count("batch-size").value_or(kDefaultBatch))),
        has_automatic_slots(job.deployment.flags && !job.count("parallel")),
        is_unified(has_automatic_slots || job.is_on("kv-unified").value_or(false)),
        keeps_all(!has_sliding_cache(job.plan) || job.is_on("swa-full").value_or(false)) {
    // Without flash attention, each layer's values are as wide as the widest layer's.
    int64_t widest = 0;
    if (!job.is_on("flash-attn").value_or(true)) {
      for (const LayerPlan& layer : job.plan.layers)
        widest = std::max(widest, side_bytes(job, layer, Side::value));
    }
    for (const LayerPlan& layer : job.plan.layers) {
      cell.add(layer.shape, side_bytes(job, layer, Side::key) +
                                std::max(widest, side_bytes(job, layer, Side::value)));
    }
  }

  int slots(int sequences) const {
    return has_automatic_slots ? std::max(sequences, kAutomaticSlots) : sequences;
  }

  double operator()(int64_t tokens, int sequences) const {
    const int64_t full = padded_to(tokens * (is_unified ? sequences : 1), kCellStep);
    const int64_t needed = cell.window * (is_unified ? slots(sequences) : 1) + ubatch;
    const int64_t sliding = keeps_all ? full : padded_to(std::min(full, needed), kCellStep);
    return (cell.full * static_cast<double>(full) + cell.sliding * static_cast<double>(sliding)) *
           (is_unified ? 1 : sequences);
  }

  int64_t ubatch;
  bool has_automatic_slots;
  bool is_unified;
  bool keeps_all;
  TokenBytes cell;
};

/// Each slot has one state, all in float32.
CacheBytes slot_states(const MemoryJob& job) {
  const auto each = static_cast<double>(std::ssize(job.plan.recurrent_layers) *
                                        layer_state_bytes(job.plan, 4, 4));
  return [each, cells = Cells(job)](int64_t /*tokens*/, int sequences) {
    return each * cells.slots(sequences);
  };
}

std::string cause_of_cells(const MemoryJob& job, const Cells& cells) {
  const LayerPlan& first = job.plan.layers.front();
  if (is_f32(job, first, Side::key) || is_f32(job, first, Side::value))
    return "The config's f32 takes 32 bits for each value.";
  std::string cause = fmt::format("It rounds the context up to a multiple of {}.", kCellStep);
  if (cells.cell.window > 0 && cells.cell.window < job.context) {
    if (!has_sliding_cache(job.plan)) {
      cause = "It ignores this model's sliding window, and keeps every token.";
    } else if (cells.keeps_all) {
      cause = "With --swa-full, it keeps every token in the sliding layers too.";
    } else if (cells.has_automatic_slots) {
      cause = fmt::format(
          "Without --parallel, the server keeps a window for each of {} slots in a sliding layer.",
          kAutomaticSlots);
    } else {
      cause = fmt::format("A sliding layer holds its window and --ubatch-size ({}) more tokens.",
                          cells.ubatch);
    }
  }
  return cause;
}

std::vector<std::string> cell_notes(const MemoryJob& job) {
  const Cells cells(job);
  std::vector<std::string> notes;
  if (const std::optional<std::string> excess = excess_text(job, cells))
    notes.push_back(fmt::format("llama.cpp takes {}. {}", *excess, cause_of_cells(job, cells)));
  if (knows_state(job.plan)) {
    notes.push_back(fmt::format("llama.cpp keeps the recurrent state in float32, for each {}.",
                                cells.has_automatic_slots ? "of at least 4 slots" : "sequence"));
  }
  return notes;
}

}  // namespace

const MemoryModel kMemory{.bytes = [](const MemoryJob& job) { return CacheBytes(Cells(job)); },
                          .notes = cell_notes,
                          .state = slot_states,
                          .deals_layers = true,
                          .keeps_embeddings_on_host = true};

}  // namespace kvlens::llama_cpp
