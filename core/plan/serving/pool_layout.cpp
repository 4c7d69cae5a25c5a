#include "core/plan/serving/pool_layout.h"

#include <algorithm>
#include <cmath>

#include "core/runtime/backend/cache_view.h"

namespace kvlens {
namespace {

using Holds = PageGroup::Holds;

/// Layouts are compared at one length, so that a server's settings do not change its layout.
constexpr int64_t kTypicalTokens = 8192;
/// The scheduler's work on one more group counts as this many tokens of memory.
constexpr double kGroupCost = 48;
/// Recurrent kernels save their state only at multiples of this.
constexpr int64_t kStateUnit = 64;
constexpr int64_t kSmallestBlock = 64;  // vLLM's own
constexpr int64_t kBlockChoices = 64;

}  // namespace

/// Layers that may share a block table.
struct PoolLayout::Kind {
  /// The fewest groups, in the layers' order, with pages of this many tokens.
  std::vector<PageGroup> dealt(int64_t page_tokens, int64_t room) const {
    std::vector<PageGroup> all;
    for (const auto& [layer, size] : sizes) {
      const int64_t page = page_bytes(size, page_tokens);
      if (all.empty() || all.back().bytes + page > room)
        all.push_back({holds, window, page_tokens});
      if (lists_layers) all.back().layers.push_back(layer);
      all.back().bytes += page;
    }
    return all;
  }
  int64_t page_bytes(int64_t size, int64_t page_tokens) const {
    return holds == Holds::state ? size : size * page_tokens;
  }

  Holds holds;
  int64_t window;
  std::vector<std::pair<LayerIndex, int64_t>> sizes{};  // of a token, or of a state
  bool lists_layers = false;  // the search needs no lists, and a tuner runs it thousands of times
};

PoolLayout::PoolLayout(const Plan& plan, PoolOptions options) : first_tokens(plan.keep.first) {
  std::vector<Kind> kinds;
  const auto add = [&](Holds holds, int64_t window, LayerIndex layer, int64_t size) {
    if (size == 0) return;
    auto kind = std::ranges::find_if(
        kinds, [&](const Kind& other) { return other.holds == holds && other.window == window; });
    if (kind == kinds.end()) kind = kinds.insert(kind, {holds, window});
    kind->sizes.emplace_back(layer, size);
  };
  for (const LayerPlan& layer : plan.layers) {
    const TokenSize size = token_size(as_served(layer, plan.keep), plan.keep, options.ranks);
    add(Holds::packed, layer.shape.attention.window, layer.shape.index, size.packed);
    // vLLM caches no page of a window that looks back on nothing.
    add(Holds::exact, std::max<int64_t>(plan.keep.last, 2), layer.shape.index, size.exact);
  }
  for (const LayerIndex layer : plan.recurrent_layers)
    add(Holds::state, 0, layer, options.state_bytes);
  if (kinds.empty()) return;
  std::ranges::sort(kinds, {}, [](const Kind& kind) {
    return std::tuple(kind.holds, kind.window != 0, -kind.window);
  });

  int64_t best = options.block_tokens;
  if (best == 0) {
    const int64_t step = kinds.back().holds == Holds::state ? kStateUnit : kPageUnit;
    double least = INFINITY;
    for (int64_t tokens = kSmallestBlock; tokens <= kBlockChoices * step; tokens += step) {
      lay_out(kinds, tokens);
      if (const double cost = cost_of(groups); cost < least)
        std::tie(least, best) = std::pair(cost, tokens);
    }
  }
  for (Kind& kind : kinds) kind.lists_layers = true;
  lay_out(kinds, best);
}

void PoolLayout::lay_out(std::span<const Kind> kinds, int64_t tokens) {
  block_tokens = tokens;
  groups = kinds.front().dealt(tokens, INT64_MAX);
  block_bytes = groups.front().bytes;
  for (const Kind& kind : kinds) {
    for (const auto& [layer, size] : kind.sizes)
      block_bytes = std::max(block_bytes, kind.page_bytes(size, kPageUnit));
  }
  for (const Kind& kind : kinds.subspan(1)) {
    std::vector<PageGroup> best;
    for (int64_t page = kind.holds == Holds::state ? tokens : kPageUnit; page <= tokens;
         page += kPageUnit) {
      if (tokens % page != 0) continue;
      std::vector<PageGroup> own = kind.dealt(page, block_bytes);
      if (std::ranges::max(own, {}, &PageGroup::bytes).bytes > block_bytes) break;
      if (best.empty() || cost_of(own) <= cost_of(best)) best = std::move(own);
    }
    groups.insert(groups.end(), best.begin(), best.end());
  }
}

int64_t PoolLayout::blocks_of(const PageGroup& group, int64_t tokens, int64_t in_flight) const {
  const int64_t all = ceil_div(tokens, group.page_tokens);
  if (group.window == 0) return all;
  // The window may start on a page's last token.
  const int64_t last = 1 + ceil_div(group.window + in_flight - 2, group.page_tokens);
  const int64_t first = group.holds == Holds::exact ? ceil_div(first_tokens, group.page_tokens) : 0;
  return std::min(first + last, all);
}

/// In bytes. A sequence leaves half of its last block empty on average.
double PoolLayout::cost_of(std::span<const PageGroup> some) const {
  const double blocks_per_token = 1 / static_cast<double>(block_tokens);
  double blocks = 0;
  for (const PageGroup& group : some) {
    blocks += kGroupCost * blocks_per_token;
    blocks += group.holds == Holds::state ? 1
              : group.window == 0         ? kTypicalTokens * blocks_per_token + 0.5
                                  : static_cast<double>(blocks_of(group, kTypicalTokens, 1));
  }
  return blocks * static_cast<double>(block_bytes);
}

int64_t PoolLayout::blocks(int64_t tokens, int64_t in_flight) const {
  int64_t sum = 0;
  for (const PageGroup& group : groups) {
    if (group.holds != Holds::state) sum += blocks_of(group, tokens, in_flight);
  }
  return sum;
}

int64_t PoolLayout::state_groups() const {
  return std::ranges::count(groups, Holds::state, &PageGroup::holds);
}

}  // namespace kvlens
