#include <fmt/core.h>

#include <algorithm>

#include "core/deploy/engines/plugin/plugin.h"
#include "core/deploy/engines/plugin/pool.h"
#include "core/deploy/engines/vllm/backend.h"
#include "core/deploy/engines/vllm/block_pool.h"
#include "core/deploy/engines/vllm/pages.h"
#include "core/runtime/backend/cache_view.h"

namespace kvlens::plugin {
namespace memory {
namespace {

constexpr const char* kLayout = "BLHNC";

CacheBytes attention_bytes(const MemoryJob& job, int64_t in_flight) {
  return [pool = pool_of(job), in_flight](int64_t tokens, int sequences) {
    return static_cast<double>(pool.block_bytes) *
           static_cast<double>(pool.blocks(tokens, in_flight)) * sequences;
  };
}

CacheBytes decoding(const MemoryJob& job) { return attention_bytes(job, 1); }

CacheBytes starting(const MemoryJob& job) {
  return attention_bytes(job, vllm::tokens_in_flight(job));
}

CacheBytes state(const MemoryJob& job) {
  const PoolLayout pool = pool_of(job);
  const int64_t blocks = pool.state_groups() * vllm::usual_state_copies(job);
  return [each = static_cast<double>(pool.block_bytes) * static_cast<double>(blocks)](
             int64_t /*tokens*/, int sequences) { return each * sequences; };
}

/// An earlier export for vLLM alone may have set another.
std::vector<MemoryOption> options(const MemoryJob& job) {
  if (job.text(vllm::kLayoutVariable).empty()) return {};
  return {{vllm::kLayoutVariable, kLayout, true, "The plugin does not start in another layout."}};
}

std::vector<std::string> notes(const MemoryJob& job) {
  const PoolLayout pool = pool_of(job);
  const bool keeps =
      std::ranges::count(pool.groups, PageGroup::Holds::exact, &PageGroup::holds) > 0;
  std::vector<std::string> all;
  if (const std::optional<std::string> excess = excess_text(job, decoding(job))) {
    all.push_back(
        fmt::format("The plugin takes {}. It allocates whole blocks of {} tokens{}.", *excess,
                    pool.block_tokens,
                    keeps ? ", and more blocks for 16-bit copies of the unquantized tokens" : ""));
  }
  const int64_t in_flight = vllm::tokens_in_flight(job);
  const double peak = starting(job)(job.context, 1) / decoding(job)(job.context, 1);
  if (peak >= kNotableExcess) {
    all.push_back(
        fmt::format("vLLM starts only if its cache holds {:.2f} times one sequence's size, as {} "
                    "hold up to {} more tokens during prefill. A smaller "
                    "--max-num-batched-tokens lowers that.",
                    peak, keeps ? "the 16-bit copies" : "sliding layers", in_flight));
  }
  if (knows_state(job.plan) && vllm::usual_state_copies(job) > 1)
    all.push_back(vllm::state_copies_note(vllm::usual_state_copies(job)));
  return all;
}

}  // namespace
}  // namespace memory

PoolLayout pool_of(const MemoryJob& job) {
  return {job.plan,
          {.state_bytes = vllm::state_page_bytes(job),
           .block_tokens = padded_to(job.count("block-size").value_or(0), kPageUnit)}};
}

const MemoryModel kMemory{.bytes = memory::decoding,
                          .notes = memory::notes,
                          .options = memory::options,
                          .to_start = memory::starting,
                          .state = memory::state};

}  // namespace kvlens::plugin
