#include "core/measure/errors/layer_attention.h"

#include <algorithm>
#include <cmath>

namespace kvlens {
namespace {

Tensor rounded_rows(const Tensor& rows, Operand operand) {
  const Extent extent = rows.extent;
  Tensor rounded = host_tensor(DType::float32, extent);
  for (int64_t head = 0; head < extent.heads; ++head) {
    for (int64_t row = 0; row < extent.tokens; ++row) {
      float largest = 0;
      for (int64_t c = 0; c < extent.dim; ++c)
        largest = std::max(largest, std::abs(rows.at(head, row, c)));
      for (int64_t c = 0; c < extent.dim; ++c)
        rounded.set(head, row, c, operand.rounded(rows.at(head, row, c), largest));
    }
  }
  return rounded;
}

/// Each head's figures over some of its `stride` queries; none if there are none.
LayerErrors sum_queries(std::span<const QueryError> rows, size_t stride,
                        std::span<const size_t> queries) {
  const auto count = static_cast<double>(queries.size());
  LayerErrors errors;
  for (size_t first = 0; count > 0 && first < rows.size(); first += stride) {
    QueryError sum;
    for (const size_t query : queries) {
      const QueryError& row = rows[first + query];
      sum.kl += row.kl;
      sum.output += row.output;
      sum.logits += row.logits;
      sum.first_weight += row.first_weight;
    }
    errors[Metric::attention_kl].push_back(infinite_if_nan(sum.kl / count));
    errors[Metric::output_nmse].push_back(infinite_if_nan(sum.output.nmse()));
    errors.logit_bias.push_back(sum.logits.bias());
    errors.logit_variance.push_back(infinite_if_nan(sum.logits.variance()));
    errors.first_token_share.push_back(sum.first_weight / count);
  }
  return errors;
}

}  // namespace

Tensor rounded_queries(Tensor queries, const std::optional<FittedCodec>& codec, Operand operand,
                       Backend& backend) {
  if (codec) queries = backend.round_trip(*codec, queries);
  if (!operand.is_lossy()) return queries;
  return backend.to_device(rounded_rows(backend.to_host(queries), operand));
}

AttentionProblem attention_problem(const CapturedLayer& captured, const LayerShape& shape,
                                   const BySide<Tensor>& decoded, BySide<Keep> keep) {
  return {.queries = captured.queries,
          .keys = captured.cache.key,
          .values = captured.cache.value,
          .decoded_keys = decoded.key,
          .decoded_values = decoded.value,
          .positions = captured.query_positions,
          .sinks = captured.sinks,
          .spec = shape.attention,
          .keep = keep,
          .is_latent = shape.mla.has_value()};
}

LayerErrors errors_by_head(std::vector<QueryError> rows, const CapturedLayer& captured,
                           const LayerShape& shape, int64_t judged_from) {
  if (captured.first_token > 0) {
    for (QueryError& row : rows) row.first_weight = 0;  // that token has been dropped
  }
  const std::vector<int64_t>& positions = captured.query_positions;
  const auto sum_every = [&](size_t step, size_t first) {
    std::vector<size_t> judged;
    for (size_t query = first; query < positions.size(); query += step) {
      if (positions[query] >= judged_from) judged.push_back(query);
    }
    return sum_queries(rows, positions.size(), judged);
  };
  LayerErrors errors = sum_every(1, 0);
  const size_t readers = shape.readers.size();
  for (size_t i = 0; readers > 0 && i <= readers; ++i)
    errors.by_reader.push_back(sum_every(readers + 1, i));
  return errors;
}

}  // namespace kvlens
