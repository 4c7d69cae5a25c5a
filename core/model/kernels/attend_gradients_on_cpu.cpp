// With P = exp(S − log_sum), and g as the gradient of the output o:
//   dS = P ⊙ (g Vᵀ − g · o)      dQ = dS K      dK = dSᵀ Q      dV = Pᵀ g

#include <numeric>

#include "core/base/parallel.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/model/kernels/attend_gradients_on_cpu.cpp"
#include <hwy/foreach_target.h>
#include "core/model/kernels/query_lanes-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace kvlens::cpu::HWY_NAMESPACE::by_query {
namespace {

/// Vectors with their channels in the lanes, for the sums that run over queries. Each panel holds
/// one `Row` of channels of every vector.
class Panels {
 public:
  Panels(int64_t count, int64_t dim)
      : count_(count), dim_(dim), rows_(count * ceil_div<int64_t>(dim, kQueries)) {}

  /// Of the vectors from `first` on.
  void read(const TensorView& tensor, int64_t head, int64_t first, float scale) {
    for_each_row(count_, [&](Row& row, int64_t i, int64_t channel, int64_t width) {
      const float* from = floats_at(tensor, head, first + i) + channel;
      std::transform(from, from + width, row.begin(), [=](float x) { return x * scale; });
    });
  }

  /// It leaves zeros.
  void move_to(const TensorView& tensor, int64_t head, TokenRange tokens) {
    for_each_row(tokens.size(), [&](Row& row, int64_t i, int64_t channel, int64_t width) {
      std::copy_n(row.begin(), width, floats_at(tensor, head, tokens.begin + i) + channel);
      row.fill(0);
    });
  }

  /// vector[i] += Σⱼ weights[i][j] · other's vector[j]
  void add_weighted(std::span<const Row> weights, const Panels& other) {
    for (int64_t panel = 0; panel * kQueries < dim_; ++panel) {
      add_product(weights.front().data(), sizeof(Row) / sizeof(float), 1,
                  std::span(other.rows_).subspan(panel * other.count_, other.count_),
                  std::span(rows_).subspan(panel * count_, weights.size()));
    }
  }

 private:
  template <typename Body>
  void for_each_row(int64_t count, const Body& body) {
    for (int64_t channel = 0; channel < dim_; channel += kQueries) {
      for (int64_t i = 0; i < count; ++i)
        body(rows_[channel / kQueries * count_ + i], i, channel,
             std::min<int64_t>(kQueries, dim_ - channel));
    }
  }

  int64_t count_, dim_;
  std::vector<Row> rows_;
};

/// A chunk of tokens, which stays in the CPU's caches while all of a head's queries pass.
struct Chunk {
  explicit Chunk(const AttentionGradients& job)
      : of_keys(kChunk, job.of_cache.key.extent.dim),
        of_values(kChunk, job.of_cache.value.extent.dim) {}

  std::array<Row, kChunk> weights, of_scores;
  TokenRange tokens;
  Panels of_keys, of_values;
};

class GradientBlock {
 public:
  GradientBlock(const AttentionGradients& job, int64_t head, int64_t first)
      : lanes_(job.forward, head, first),
        log_sums_(lanes_.by_channel(job.forward.log_sums).front()),
        job_(job),
        queries_(lanes_.by_channel(job.forward.queries, job.forward.spec.scale)),
        of_output_(lanes_.by_channel(job.of_output)),
        of_queries_(queries_.size()),
        query_panels_(lanes_.count, job.forward.queries.extent.dim),
        gradient_panels_(lanes_.count, job.of_output.extent.dim) {
    query_panels_.read(job.forward.queries, head, first, job.forward.spec.scale);
    gradient_panels_.read(job.of_output, head, first, 1);
    for (int lane = 0; lane < kQueries; ++lane) {
      const float* output = floats_at(job.forward.output, head, lanes_.query_of(lane));
      along_output_[lane] =
          std::inner_product(output, output + of_output_.size(),
                             floats_at(job.of_output, head, lanes_.query_of(lane)), 0.0F);
    }
  }

  void add(Chunk& chunk) {
    const TokenRange visible = lanes_.visible_to_any();
    if (chunk.tokens.end <= visible.begin || chunk.tokens.begin >= visible.end) return;
    const int64_t token = chunk.tokens.begin;
    const auto weights = std::span(chunk.weights).first(chunk.tokens.size());
    const auto of_scores = std::span(chunk.of_scores).first(weights.size());
    lanes_.multiply(queries_, job_.forward.cache.key.latest, token, weights);
    lanes_.multiply(of_output_, job_.forward.cache.value.latest, token, of_scores);
    through_softmax(chunk);
    lanes_.add_weighted(of_scores, job_.forward.cache.key.latest, token, of_queries_);
    chunk.of_keys.add_weighted(of_scores, query_panels_);
    chunk.of_values.add_weighted(weights, gradient_panels_);
  }

  void finish() const {
    for (int64_t lane = 0; lane < lanes_.count; ++lane) {
      float* to = floats_at(job_.of_queries, lanes_.head, lanes_.first + lane);
      for (size_t c = 0; c < of_queries_.size(); ++c)
        to[c] = of_queries_[c][lane] * job_.forward.spec.scale;
    }
  }

 private:
  /// Turns S into P, and g Vᵀ into dS.
  void through_softmax(Chunk& chunk) const {
    const float cap = job_.forward.spec.cap;
    const bool hides_some = lanes_.hides_some(chunk.tokens);
    for (int64_t i = 0; i < chunk.tokens.size(); ++i) {
      for (int q = 0; q < kQueries; q += kLanes) {
        const Floats score = softcap(load(&chunk.weights[i][q]), cap);
        Floats weight = exp_or_zero(hn::Sub(score, load(&log_sums_[q])));
        if (hides_some) weight = hn::IfThenElseZero(lanes_.sees(chunk.tokens.begin + i, q), weight);
        Floats gradient =
            hn::Mul(weight, hn::Sub(load(&chunk.of_scores[i][q]), load(&along_output_[q])));
        if (cap > 0) {
          const Floats tanh = hn::Div(score, splat(cap));
          gradient = hn::Mul(gradient, hn::NegMulAdd(tanh, tanh, splat(1)));
        }
        store(weight, &chunk.weights[i][q]);
        store(gradient, &chunk.of_scores[i][q]);
      }
    }
  }

  QueryLanes lanes_;
  Row log_sums_;
  Row along_output_;  // g · o
  const AttentionGradients& job_;
  std::vector<Row> queries_, of_output_, of_queries_;  // by channel
  Panels query_panels_, gradient_panels_;
};

void gradients_of_head(const AttentionGradients& job, int64_t head) {
  std::vector<GradientBlock> blocks;
  for (int64_t first = 0; first < job.of_queries.extent.tokens; first += kQueries)
    blocks.emplace_back(job, head, first);
  Chunk chunk(job);
  const int64_t end = job.of_cache.key.extent.tokens;
  for (int64_t begin = 0; begin < end; begin += kChunk) {
    chunk.tokens = {begin, std::min(begin + kChunk, end)};
    for (GradientBlock& block : blocks) block.add(chunk);
    chunk.of_keys.move_to(job.of_cache.key, head, chunk.tokens);
    chunk.of_values.move_to(job.of_cache.value, head, chunk.tokens);
  }
  for (const GradientBlock& block : blocks) block.finish();
}

}  // namespace
}  // namespace kvlens::cpu::HWY_NAMESPACE::by_query

namespace kvlens::cpu::HWY_NAMESPACE {

void attention_gradients(const AttentionGradients& job) {
  parallel_for(job.of_queries.extent.heads,
               [&](int64_t head) HWY_ATTR { by_query::gradients_of_head(job, head); });
}

}  // namespace kvlens::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kvlens::cpu {

HWY_EXPORT(attention_gradients);

void run(const AttentionGradients& gradients) {
  HWY_DYNAMIC_DISPATCH(attention_gradients)(gradients);
}

}  // namespace kvlens::cpu
#endif
