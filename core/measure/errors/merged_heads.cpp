#include <algorithm>

#include "core/measure/errors/analysis.h"

namespace kvlens {
namespace {

/// Copies the figures of these KV heads. There are `each` for one of them.
void copy_heads(const std::vector<double>& from, std::span<const int> heads, size_t each,
                std::vector<double>& to) {
  if (from.empty() || to.empty()) return to.clear();
  for (const int head : heads) std::copy_n(&from[head * each], each, &to[head * each]);
}

void copy_attention(const LayerErrors& from, std::span<const int> heads, size_t group,
                    LayerErrors& to) {
  for (const Metric metric : {Metric::attention_kl, Metric::output_nmse})
    copy_heads(from[metric], heads, group, to[metric]);
  for (const auto figure :
       {&LayerErrors::logit_bias, &LayerErrors::logit_variance, &LayerErrors::first_token_share})
    copy_heads(from.*figure, heads, group, to.*figure);
}

}  // namespace

LayerErrors merged_heads(const LayerPlan& layer, std::span<const LayerErrors> by_group) {
  const std::vector<HeadGroup> groups = layer.head_groups();
  const size_t queries = layer.shape.heads / layer.shape.kv_heads;
  LayerErrors all = by_group.front();
  all.overflows.clear();
  all.scales = {};
  for (size_t i = 0; i < groups.size(); ++i) {
    const LayerErrors& own = by_group[i];
    const std::vector<int>& heads = groups[i].heads;
    copy_attention(own, heads, queries, all);
    for (size_t reader = 0; reader < own.by_reader.size(); ++reader)
      copy_attention(own.by_reader[reader], heads, queries, all.by_reader[reader]);
    all.quantized_tokens = std::max(all.quantized_tokens, own.quantized_tokens);
    std::ranges::copy_if(
        own.overflows, std::back_inserter(all.overflows),
        [&](const Overflow& one) { return std::ranges::binary_search(heads, one.head); });
    for (const Side side : kSides) {
      copy_heads(own[nmse_of(side)], heads, 1, all[nmse_of(side)]);
      const ScaleReport& from = own.scales[side];
      ScaleReport& to = all.scales[side];
      if (groups[i].plan.codecs[side] == layer.codecs[side]) to.use = from.use;
      if (from.clipped.empty()) continue;
      to.least_scale =
          to.clipped.empty() ? from.least_scale : std::min(to.least_scale, from.least_scale);
      to.greatest_scale = std::max(to.greatest_scale, from.greatest_scale);
      for (const auto shares : {&ScaleReport::clipped, &ScaleReport::flushed}) {
        (to.*shares).resize(layer.shape.kv_heads);
        copy_heads(from.*shares, heads, 1, to.*shares);
      }
    }
  }
  return all;
}

}  // namespace kvlens
