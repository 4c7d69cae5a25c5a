#include "core/model/kernels/attend_on_cpu.h"

#include <cmath>

#include "core/base/parallel.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/model/kernels/attend_on_cpu.cpp"
#include <hwy/foreach_target.h>
#include "core/model/kernels/query_lanes-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace kvlens::cpu::HWY_NAMESPACE::by_query {
namespace {

constexpr float kHidden = -1e30F;

/// An online softmax over chunks of tokens.
class QueryBlock {
 public:
  QueryBlock(const SequenceAttention& job, int64_t head, int64_t first)
      : lanes_(job, head, first),
        job_(job),
        queries_(lanes_.by_channel(job.queries, job.spec.scale)),
        output_(job.output.extent.dim) {
    for (int lane = 0; lane < kQueries; ++lane) {
      for (const Side side : kSides)
        quantized_end_[side][lane] = static_cast<float>(
            job.cache[side].keep.quantized(job.start + lanes_.query_of(lane) + 1).end);
    }
    row_max_.fill(job.sinks.empty() ? kHidden : job.sinks[head]);
    sum_exp_.fill(job.sinks.empty() ? 0 : 1);
  }

  void run() {
    const TokenRange visible = lanes_.visible_to_any();
    for (int64_t begin = visible.begin; begin < visible.end; begin += kChunk) {
      const TokenRange chunk{begin, std::min(begin + kChunk, visible.end)};
      score(chunk);
      exponentiate(chunk);
      add_values(chunk);
    }
    for (int64_t lane = 0; lane < lanes_.count; ++lane) {
      float* to = floats_at(job_.output, lanes_.head, lanes_.first + lane);
      for (size_t c = 0; c < output_.size(); ++c) to[c] = output_[c][lane] / sum_exp_[lane];
      *floats_at(job_.log_sums, lanes_.head, lanes_.first + lane) =
          row_max_[lane] + std::log(sum_exp_[lane]);
    }
  }

 private:
  /// The chunk's tokens that some of the queries read exact.
  TokenRange band_of(Side side, TokenRange chunk) const {
    const TokenRange changing = job_.cache[side].changing;
    return {std::max({chunk.begin, changing.begin, static_cast<int64_t>(quantized_end_[side][0])}),
            std::min(chunk.end, changing.end)};
  }

  /// Calls `body(own, spare, is_exact)` for each register of the band's rows in both buffers.
  template <typename Body>
  HWY_INLINE void for_band(Side side, TokenRange chunk, TokenRange band, const Body& body) {
    for (int64_t token = band.begin; token < band.end; ++token) {
      for (int q = 0; q < kQueries; q += kLanes) {
        body(&scores_[token - chunk.begin][q], &spare_[token - band.begin][q],
             hn::Ge(splat(static_cast<float>(token)), load(&quantized_end_[side][q])));
      }
    }
  }

  void score(TokenRange chunk) {
    const SequenceAttention::Cache& keys = job_.cache.key;
    lanes_.multiply(queries_, keys.latest, chunk.begin, std::span(scores_).first(chunk.size()));
    const TokenRange band = band_of(Side::key, chunk);
    if (band.size() == 0) return;
    lanes_.multiply(queries_, keys.unquantized, band.begin - keys.changing.begin,
                    std::span(spare_).first(band.size()));
    for_band(Side::key, chunk, band, [](float* own, const float* exact, auto is_exact) HWY_ATTR {
      store(hn::IfThenElse(is_exact, load(exact), load(own)), own);
    });
  }

  /// Turns the scores into exp(score - row_max), and rescales the sums so far to that maximum.
  void exponentiate(TokenRange chunk) {
    const float cap = job_.spec.cap;
    const bool hides_some = lanes_.hides_some(chunk);
    for (int q = 0; q < kQueries; q += kLanes) {
      Floats row_max = load(&row_max_[q]);
      for (int64_t i = 0; i < chunk.size(); ++i) {
        Floats score = softcap(load(&scores_[i][q]), cap);
        if (hides_some)
          score = hn::IfThenElse(lanes_.sees(chunk.begin + i, q), score, splat(2 * kHidden));
        store(score, &scores_[i][q]);
        row_max = hn::Max(row_max, score);
      }
      Floats sum = splat(0);
      for (int64_t i = 0; i < chunk.size(); ++i) {
        const Floats score = load(&scores_[i][q]);
        // 0 · score carries an overflow through, which the maximum would drop.
        const Floats weight = hn::MulAdd(splat(0), score, exp_or_zero(hn::Sub(score, row_max)));
        store(weight, &scores_[i][q]);
        sum = hn::Add(sum, weight);
      }
      const Floats rescale = exp_or_zero(hn::Sub(load(&row_max_[q]), row_max));
      store(row_max, &row_max_[q]);
      store(hn::MulAdd(load(&sum_exp_[q]), rescale, sum), &sum_exp_[q]);
      for (Row& channel : output_) store(hn::Mul(load(&channel[q]), rescale), &channel[q]);
    }
  }

  void add_values(TokenRange chunk) {
    const SequenceAttention::Cache& values = job_.cache.value;
    if (const TokenRange band = band_of(Side::value, chunk); band.size() > 0) {
      for_band(Side::value, chunk, band, [](float* own, float* exact, auto is_exact) HWY_ATTR {
        store(hn::IfThenElseZero(is_exact, load(own)), exact);
        store(hn::IfThenZeroElse(is_exact, load(own)), own);
      });
      lanes_.add_weighted(std::span(spare_).first(band.size()), values.unquantized,
                          band.begin - values.changing.begin, output_);
    }
    lanes_.add_weighted(std::span(scores_).first(chunk.size()), values.latest, chunk.begin,
                        output_);
  }

  QueryLanes lanes_;
  std::array<Row, kChunk> scores_;
  std::array<Row, kChunk> spare_;  // those of the exact vectors
  Row row_max_, sum_exp_;
  BySide<Row> quantized_end_;
  const SequenceAttention& job_;
  std::vector<Row> queries_;  // by channel, as is the output
  std::vector<Row> output_;
};

}  // namespace
}  // namespace kvlens::cpu::HWY_NAMESPACE::by_query

namespace kvlens::cpu::HWY_NAMESPACE {

void attend_sequence(const SequenceAttention& job) {
  using by_query::kQueries;
  const int64_t heads = job.queries.extent.heads;
  const auto blocks = ceil_div<int64_t>(job.queries.extent.tokens, kQueries);
  // A head's blocks follow one another, as they read the same keys. The longest come first.
  parallel_for(heads * blocks, [&](int64_t i) HWY_ATTR {
    by_query::QueryBlock(job, i / blocks, (blocks - 1 - i % blocks) * kQueries).run();
  });
}

}  // namespace kvlens::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kvlens::cpu {

HWY_EXPORT(attend_sequence);

void run(const SequenceAttention& attention) { HWY_DYNAMIC_DISPATCH(attend_sequence)(attention); }

}  // namespace kvlens::cpu
#endif
