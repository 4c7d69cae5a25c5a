#include "core/runtime/codec/transforms/second_moments.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace kvlens {
namespace {

using Rows = Eigen::Matrix<float, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

/// The share of each moment that ignores attention. It serves the tokens and the distances that the
/// calibration text gave no attention, such as a needle's.
constexpr double kUnattendedShare = 0.25;
constexpr double kNearestDistance = 256;
constexpr double kFarthestDistance = 32768;
/// A good plan keeps about this many first and last tokens exact, so their attention is left out.
constexpr Keep kUsuallyExact{4, 16};
/// Bounds the scores that exist at a time.
constexpr int64_t kQueriesAtOnce = 128;
constexpr int64_t kRowsAtOnce = 512;

Rows rows_of(const TensorView& tensor, int64_t first_head, int64_t heads = 1) {
  const auto [all_heads, tokens, dim] = tensor.extent;
  Rows rows(heads * tokens, dim);
  for (int64_t row = 0; row < rows.rows(); ++row) {
    for (int64_t c = 0; c < dim; ++c)
      rows(row, c) = tensor.at(first_head + row / tokens, row % tokens, c);
  }
  return rows;
}

/// Those of all query heads that read this KV head, one head after another.
Rows queries_of(const TensorView& queries, const Site& site, int head) {
  const int64_t group = queries.extent.heads / site.heads;
  return rows_of(queries, head * group, group);
}

/// Σ w xᵀx over rows, with the sum of the weights.
class WeightedSum {
 public:
  explicit WeightedSum(int64_t dim) : sum_(Matrix::Zero(dim, dim)) {}

  void add(const Rows& rows, const Eigen::VectorXf& weights) {
    // One triangle of a few rows at a time, in float32, takes a quarter of the time.
    Eigen::MatrixXf part(sum_.rows(), sum_.cols());
    for (int64_t first = 0; first < rows.rows(); first += kRowsAtOnce) {
      const int64_t count = std::min(kRowsAtOnce, rows.rows() - first);
      const Rows weighted = weights.segment(first, count).cwiseMax(0).cwiseSqrt().asDiagonal() *
                            rows.middleRows(first, count);
      part.setZero().selfadjointView<Eigen::Lower>().rankUpdate(weighted.transpose());
      sum_ += Eigen::MatrixXf(part.selfadjointView<Eigen::Lower>()).cast<double>();
    }
    weight_ += weights.sum();
  }
  void add(const Rows& rows) { add(rows, Eigen::VectorXf::Ones(rows.rows())); }

  bool is_empty() const { return !(weight_ > 0); }
  Matrix mean() const {
    return is_empty() ? Matrix(Matrix::Zero(sum_.rows(), sum_.cols())) : Matrix(sum_ / weight_);
  }

 private:
  Matrix sum_;
  double weight_ = 0;
};

/// 1 for each token but an attention sink.
Eigen::VectorXf without_sink(const FitSample& sample) {
  Eigen::VectorXf weights = Eigen::VectorXf::Ones(sample.cache.extent.tokens);
  if (sample.starts_with_sink()) weights[0] = 0;
  return weights;
}

/// Applies RoPE(distance) to these rows.
void turn(Eigen::Ref<Rows> rows, const Rope& rope, double distance) {
  for (int pair = 0; pair < rope.pairs(); ++pair) {
    const double angle = distance * rope.frequencies[pair];
    const auto cos = static_cast<float>(std::cos(angle));
    const auto sin = static_cast<float>(std::sin(angle));
    const int first = rope.adjacent_pairs ? 2 * pair : pair;
    const int second = rope.partner_of(first);
    for (auto row : rows.rowwise()) {
      const float a = row[first];
      row[first] = a * cos - row[second] * sin;
      row[second] = row[second] * cos + a * sin;
    }
  }
}

/// The attention that a sample's queries give to tokens which a plan would quantize.
struct Attention {
  Attention(const FitSample& sample, const Rows& queries, const Rows& keys, int64_t block)
      : first_block(sample.first_position / block),
        by_token(Eigen::VectorXf::Zero(keys.rows())),
        by_block(Rows::Zero(queries.rows(),
                            (sample.first_position + keys.rows() - 1) / block - first_block + 1)) {
    for (int64_t first = 0; first < queries.rows(); first += kQueriesAtOnce) {
      Rows scores = queries.middleRows(first, std::min(kQueriesAtOnce, queries.rows() - first)) *
                    keys.transpose();
      for (int64_t row = 0; row < scores.rows(); ++row) {
        const TokenRange visible = sample.attention.visible(sample.position_of_query(first + row));
        auto weights = scores.row(row).segment(visible.begin, visible.size()).array();
        weights = ((weights - weights.maxCoeff()) * sample.attention.scale).exp();
        weights /= weights.sum();
        const TokenRange quantized = kUsuallyExact.quantized(visible.end);
        for (int64_t token = std::max(visible.begin, quantized.begin); token < quantized.end;) {
          const int64_t index = (sample.first_position + token) / block;
          const int64_t end = std::min((index + 1) * block - sample.first_position, quantized.end);
          const auto part = scores.row(row).segment(token, end - token);
          by_token.segment(token, end - token) += part.transpose();
          by_block(first + row, index - first_block) = part.sum();
          token = end;
        }
      }
    }
  }

  int64_t first_block;
  Eigen::VectorXf by_token;
  Rows by_block;  ///< [queries, blocks]
};

/// The queries, each moved to some distance from its keys. The distances are log-uniform.
Rows at_far_distances(Rows queries, const FitSample& sample, const Rope& rope) {
  for (int64_t row = 0; row < queries.rows(); ++row) {
    const double share = std::fmod(static_cast<double>(row) * std::numbers::phi, 1.0);
    const auto own = static_cast<double>(sample.first_position + sample.position_of_query(row));
    turn(queries.middleRows(row, 1), rope,
         kNearestDistance * std::pow(kFarthestDistance / kNearestDistance, share) - own);
  }
  return queries;
}

Matrix blend(const WeightedSum& attended, const WeightedSum& unattended) {
  const double share = attended.is_empty() ? 1 : kUnattendedShare;
  return (1 - share) * attended.mean() + share * unattended.mean();
}

WeightedSum query_moment(std::span<const BasisSample> samples, const Site& site, int head) {
  const FitSample& first = *samples.front().cached;
  WeightedSum sum(first.keys ? first.keys.extent.dim : site.dim);
  for (const auto& [sample, inputs] : samples) {
    const Tensor& queries = sample->keys ? sample->queries_of_keys : sample->queries;
    if (queries) sum.add(queries_of(queries, site, head));
  }
  return sum;
}

}  // namespace

Matrix plain_query_moment(std::span<const BasisSample> samples, const Site& site, int head) {
  return query_moment(samples, site, head).mean();
}

SecondMoments plain_moments(std::span<const BasisSample> samples, const Site& site, int head) {
  WeightedSum vectors(site.dim);
  for (const auto& [sample, inputs] : samples)
    vectors.add(rows_of(inputs, head), without_sink(*sample));
  const FitSample& first = *samples.front().cached;
  if (first.output_moment)
    return {vectors.mean(), rows_of(first.output_moment, head).cast<double>()};
  return {vectors.mean(),
          (first.keys ? WeightedSum(site.dim) : query_moment(samples, site, head)).mean()};
}

SecondMoments attended_moments(std::span<const BasisSample> samples, const Site& site, int head,
                               int block) {
  const int64_t length = block > 0 && site.rope.pairs() > 0 ? block : kMaxTokens;
  WeightedSum attended_keys(site.dim);
  WeightedSum all_keys(site.dim);
  WeightedSum attending_queries(site.dim);
  WeightedSum all_queries(site.dim);
  for (const auto& [sample, inputs] : samples) {
    const Rows transformed = rows_of(inputs, head);
    all_keys.add(transformed, without_sink(*sample));
    if (!sample->queries) continue;
    const Rows queries = queries_of(sample->queries, site, head);
    all_queries.add(at_far_distances(queries, *sample, site.rope));
    const Attention attention(*sample, queries, rows_of(sample->cache, head), length);
    attended_keys.add(transformed, attention.by_token);
    for (int64_t index = 0; index < attention.by_block.cols(); ++index) {
      Rows local = queries;
      turn(local, site.rope, -static_cast<double>((attention.first_block + index) * length));
      attending_queries.add(local, attention.by_block.col(index));
    }
  }
  return {blend(attended_keys, all_keys), blend(attending_queries, all_queries)};
}

Matrix score_weighted_values(std::span<const BasisSample> samples, const Site& site, int head) {
  const WeightedSum queries = query_moment(samples, site, head);
  const Rows moment = queries.mean().cast<float>();
  WeightedSum values(site.dim);
  for (const auto& [sample, inputs] : samples) {
    Eigen::VectorXf weights = without_sink(*sample);
    if (sample->keys && !queries.is_empty()) {
      const Rows keys = rows_of(sample->keys, head);
      weights.array() *= (keys * moment).cwiseProduct(keys).rowwise().sum().array();
    }
    values.add(rows_of(inputs, head), weights);
  }
  return values.mean();
}

}  // namespace kvlens
