#include "core/measure/tuning/plan_sizes.h"

#include <algorithm>

#include "core/deploy/engines/allocation.h"

namespace kvlens {
namespace {

/// Beyond this many different counts, plans are found by their encoded bytes, and then sized.
constexpr int64_t kMostTallies = 1 << 17;

using Tallies = BySlot<std::vector<int64_t>>;

bool has_same_cache(const LayerShape& a, const LayerShape& b) {
  return a.heads == b.heads && a.kv_heads == b.kv_heads && a.dim == b.dim &&
         a.attention.window == b.attention.window &&
         a.attention.is_chunked == b.attention.is_chunked && a.readers.size() == b.readers.size() &&
         a.has_sinks == b.has_sinks;
}

/// The first layer is a kind of its own, as vLLM sizes its pages by that layer's backend.
std::optional<Tallies> counting_tallies(const SearchSpace::OptionSet& options,
                                        const BySlot<LayerShape>& layers) {
  Tallies tallies(layers.size());
  int64_t unit = 1;
  for (const CacheSlot first : layers.indices()) {
    if (!tallies[first].empty()) continue;
    std::vector<CacheSlot> kind;
    for (const CacheSlot slot : layers.indices()) {
      if (slot == first ||
          (first != CacheSlot{0} && slot > first && has_same_cache(layers[slot], layers[first]) &&
           options[slot] == options[first]))
        kind.push_back(slot);
    }
    std::vector<int64_t> digits{0};
    while (digits.size() < options[first].size()) {
      digits.push_back(unit);
      unit *= std::ssize(kind) + 1;
      if (unit > kMostTallies) return std::nullopt;
    }
    for (const CacheSlot slot : kind) tallies[slot] = digits;
  }
  return tallies;
}

}  // namespace

PlanSizes::PlanSizes(const SearchSpace& space, int64_t context)
    : space_(space), deployment_(space.deployment()), plan_(space.served({})) {
  deployment_.context = context;
  values_ = allocation(plan_, deployment_, context).unquantized_bytes * 8 / kUnquantizedBits;
  plan_.keep = space.keep();
  has_one_kind_ = std::ranges::all_of(space.shape().layers, [&](const LayerShape& layer) {
    const LayerShape& first = space.shape().layers.front();
    return layer.attention.window == 0 && layer.kv_heads == first.kv_heads &&
           layer.dim == first.dim;
  });
  for (size_t option_set = 0; option_set < space.option_sets().size(); ++option_set)
    sets_.push_back(set_of(option_set));
}

PlanSizes::Set PlanSizes::set_of(size_t option_set) const {
  const SearchSpace::OptionSet& options = space_.option_sets()[option_set];
  const BySlot<LayerShape>& layers = space_.shape().layers;
  Set set;
  if (const Engine* engine = deployment_.target.engine) {
    Assignment most{option_set, {}};  // no codec sorts before `none`
    for (const auto& own : options) most.options.push_back(static_cast<uint16_t>(own.size() - 1));
    set.setting = allocated_setting(space_.served(space_.preset(most)), *engine, deployment_);
  }
  if (std::optional<Tallies> counts = set.setting && !deployment_.target.engine->loads_plans()
                                          ? counting_tallies(options, layers)
                                          : std::nullopt) {
    set.tallies = std::move(*counts);
    set.counts_layers = true;
    return set;
  }
  for (const CacheSlot slot : layers.indices()) {
    std::vector<int64_t>& own = set.tallies.emplace_back();
    for (const BySide<Codec>& codecs : options[slot])
      own.push_back(footprint({layers[slot], codecs}, space_.keep(), context()).bytes);
  }
  return set;
}

std::optional<int64_t> PlanSizes::size_key(const Assignment& assignment, int64_t tally) const {
  if (sets_[assignment.option_set].counts_layers) return tally;
  if (!deployment_.target.engine->loads_plans() || !has_one_kind_) return std::nullopt;
  // All layers share one block, and those with a codec also copy their unquantized tokens.
  int64_t key = tally * (std::ssize(assignment.options) + 1);
  for (const CacheSlot slot : assignment.options.indices())
    key += space_.codecs(assignment, slot) == BySide<Codec>() ? 1 : 0;
  return key;
}

int64_t PlanSizes::bytes(const Assignment& assignment) {
  Set& set = sets_[assignment.option_set];
  int64_t sum = 0;
  for (const CacheSlot slot : assignment.options.indices())
    sum += set.tallies[slot][assignment.options[slot]];
  if (!set.setting) return sum;
  const std::optional<int64_t> key = size_key(assignment, sum);
  if (key && set.bytes_by_tally.contains(*key)) return set.bytes_by_tally[*key];
  for (const CacheSlot slot : assignment.options.indices())
    plan_.layers[slot].codecs = space_.codecs(assignment, slot);
  const int64_t bytes =
      allocated_bytes(plan_, *deployment_.target.engine, *set.setting, deployment_);
  if (key) set.bytes_by_tally[*key] = bytes;
  return bytes;
}

}  // namespace kvlens
