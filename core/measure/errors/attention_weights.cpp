#include "core/measure/errors/attention_weights.h"

#include <algorithm>
#include <cmath>

#include "core/measure/errors/head_sample.h"

namespace kvlens {
namespace {

std::vector<double> softmax(std::vector<double> scores, std::optional<double> sink) {
  const double row_max = std::max(std::ranges::max(scores), sink.value_or(-INFINITY));
  double sum_exp = sink ? std::exp(*sink - row_max) : 0;
  for (double& score : scores) sum_exp += score = std::exp(score - row_max);
  for (double& score : scores) score /= sum_exp;
  return scores;
}

}  // namespace

std::vector<size_t> AttentionWeights::heaviest(size_t count) const {
  std::vector<double> most = exact;
  for (const std::vector<double>& plan : by_plan) {
    std::ranges::transform(most, plan, most.begin(),
                           [](double a, double b) { return std::fmax(a, b); });
  }
  const size_t stretch = ceil_div(most.size(), count);
  std::vector<size_t> offsets;
  for (size_t first = 0; first < most.size(); first += stretch) {
    const auto part = std::span(most).subspan(first, std::min(stretch, most.size() - first));
    offsets.push_back(first + (std::ranges::max_element(part) - part.begin()));
  }
  return offsets;
}

AttentionWeights attention_weights(Analyzer& analyzer, std::span<const Plan> plans, CacheSlot slot,
                                   int head, int query) {
  const CapturedLayer captured = analyzer.resident(slot);
  const LayerShape& shape = analyzer.capture().shape.layers[slot];
  const AttentionSpec& spec = shape.attention;
  const TokenRange visible = spec.visible(captured.query_positions[query]);

  const int kv_head = shape.kv_head_of(head);

  // The plan is null for the exact weights.
  const auto weights_with = [&](const Plan* plan) {
    const Arithmetic arithmetic = plan != nullptr ? plan->layers[slot].arithmetic : Arithmetic();
    const Tensor queries = plan != nullptr ? analyzer.rounded_queries(slot, plan->layers[slot])
                                           : analyzer.backend().to_host(captured.queries);
    std::vector<double> scores(visible.size());
    for (const Side side : kSides) {
      const Tensor part = captured.queries_for(side, queries);
      if (!part) continue;
      HeadSample keys;
      TokenRange quantized;
      if (plan == nullptr) {
        keys.exact = analyzer.backend().to_host(captured.cache[side].head(kv_head));
      } else {
        keys = head_sample(analyzer, *plan, slot, side, kv_head);
        quantized =
            captured.local(keep_of(plan->layers[slot].of_head(kv_head).codecs[side], plan->keep))
                .quantized(visible.end);
      }
      for (int64_t token = visible.begin; token < visible.end; ++token) {
        const Tensor& source = quantized.contains(token) ? keys.decoded : keys.exact;
        for (int c = 0; c < keys.dim(); ++c)
          scores[token - visible.begin] += double{part.at(head, query, c)} * source.at(0, token, c);
      }
    }
    for (double& score : scores)
      score =
          spec.cap > 0 ? spec.cap * std::tanh(score * spec.scale / spec.cap) : score * spec.scale;
    std::vector<double> weights = softmax(
        std::move(scores),
        captured.sinks.empty() ? std::nullopt : std::optional<double>(captured.sinks[head]));
    if (!arithmetic.probabilities.is_lossy()) return weights;
    const auto max_weight = static_cast<float>(std::ranges::max(weights));
    for (double& weight : weights)
      weight = arithmetic.probabilities.rounded(static_cast<float>(weight), max_weight);
    return weights;
  };

  AttentionWeights weights{
      {captured.first_token + visible.begin, captured.first_token + visible.end},
      weights_with(nullptr),
      {}};
  for (const Plan& plan : plans)
    weights.by_plan.push_back(plan.layers[slot].ignored ? weights.exact : weights_with(&plan));
  return weights;
}

}  // namespace kvlens
