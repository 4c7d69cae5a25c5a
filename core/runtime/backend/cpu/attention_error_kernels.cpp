#include <algorithm>
#include <array>
#include <vector>

#include "core/runtime/backend/cpu/kernels.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/runtime/backend/cpu/attention_error_kernels.cpp"
#include <hwy/foreach_target.h>
#include "core/runtime/backend/cpu/load_vector-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace kvlens::cpu::HWY_NAMESPACE {
namespace {

constexpr int kTile = 4;  // tokens whose sums advance together, to hide the adder's latency
constexpr float kHidden = -1e30F;

/// A list of registers. Each lane belongs to one row, so no sum ever crosses lanes.
class Registers {
 public:
  explicit Registers(int64_t count) : values_(static_cast<size_t>(count * kLanes)) {}

  Floats get(int64_t index) const { return load(&values_[index * kLanes]); }
  void set(int64_t index, Floats values) { store(values, &values_[index * kLanes]); }
  float& lane(int64_t index, int row) { return values_[index * kLanes + row]; }

 private:
  std::vector<float> values_;
};

/// A few tokens of one side: the exact vectors, and what quantization adds to them.
struct Tile {
  void read(const TensorView& tensor, const TensorView& decoded, int64_t head, int64_t first,
            TokenRange quantized) {
    for (int i = 0; i < kTile; ++i) {
      load_vector(tensor, head, std::min(first + i, tensor.extent.tokens - 1), exact[i].data());
      const bool changed = quantized.contains(first + i);
      if (changed) load_vector(decoded, head, first + i, change[i].data());
      for (int64_t c = 0; c < tensor.extent.dim; c += kLanes) {
        store(changed ? hn::Sub(load(&change[i][c]), load(&exact[i][c])) : splat(0), &change[i][c]);
      }
    }
  }

  std::array<std::array<float, kMaxHeadDim>, kTile> exact{};
  std::array<std::array<float, kMaxHeadDim>, kTile> change{};
};

/// The attention error of one register's worth of rows. docs/metrics.md derives the formulas.
class RowBlock {
 public:
  RowBlock(const AttentionProblem& problem, int64_t kv_head, int64_t first_row)
      : problem_(problem),
        kv_head_(kv_head),
        queries_(problem.queries.extent.dim),
        rounded_queries_(problem.queries.extent.dim) {
    const int64_t query_count = problem.queries.extent.tokens;
    const int64_t group = problem.queries.extent.heads / problem.keys.extent.heads;
    for (int lane = 0; lane < kLanes; ++lane) {
      // Spare lanes repeat the last row.
      const int64_t row = std::min(first_row + lane, query_count * group - 1);
      const int64_t head = kv_head * group + row % group;
      const int64_t query = row / group;
      result_index_[lane] = head * query_count + query;
      for (int64_t c = 0; c < problem.queries.extent.dim; ++c) {
        queries_.lane(c, lane) = problem.queries.at(head, query, c) * problem.spec.scale;
        rounded_queries_.lane(c, lane) =
            (rounds_queries() ? problem.rounded_queries : problem.queries).at(head, query, c) *
            problem.spec.scale;
      }
      const TokenRange visible = problem.spec.visible(problem.positions[query]);
      visible_begin_[lane] = static_cast<float>(visible.begin);
      visible_end_[lane] = static_cast<float>(visible.end);
      for (const Side side : kSides)
        quantized_end_[side][lane] =
            static_cast<float>(problem.keep[side].quantized(visible.end).end);
      sink_[lane] = problem.sinks.empty() ? kHidden : problem.sinks[head];
      tokens_ = lane == 0 ? visible
                          : TokenRange{std::min(tokens_.begin, visible.begin),
                                       std::max(tokens_.end, visible.end)};
    }
    slots_ = ceil_div<int64_t>(tokens_.size(), kTile) * kTile;
  }

  void run(std::span<QueryError> results) {
    // One slot for each token and a last one for the sink.
    Registers exact(slots_ + 1);
    Registers change(slots_ + 1);
    score(exact, change);
    std::array<QueryError, kLanes> rows{};
    sum_logits(exact, change, rows);
    softmax(exact, change, rows);
    if (problem_.probabilities.is_lossy()) round_weights(exact, change);
    mix(exact, change, rows);
    for (int lane = 0; lane < kLanes; ++lane) results[result_index_[lane]] = rows[lane];
  }

 private:
  using Lanes = std::array<float, kLanes>;

  Floats token_at(int64_t slot) const { return splat(static_cast<float>(tokens_.begin + slot)); }
  bool rounds_queries() const { return problem_.rounded_queries.data != nullptr; }
  TokenRange quantized(Side side) const { return problem_.keep[side].quantized(tokens_.end); }
  Floats if_read_quantized(Side side, int64_t slot, Floats values) const {
    return hn::IfThenElseZero(hn::Lt(token_at(slot), load(quantized_end_[side].data())), values);
  }

  Floats capped(Floats scores) const {
    const Floats cap = splat(problem_.spec.cap);
    return hn::Mul(cap, hn::Tanh(kFloats, hn::Div(scores, cap)));
  }

  using TileSums = std::array<Floats, kTile>;

  /// Adds what one side gives to a tile's scores and to their shifts.
  void add_products(Side side, int64_t slot, TileSums& scores, TileSums& shifts) {
    const int64_t dim = problem_.exact(side).extent.dim;
    const int64_t first = side == Side::key ? 0 : problem_.keys.extent.dim;
    tile_.read(problem_.exact(side), problem_.decoded(side), kv_head_, tokens_.begin + slot,
               quantized(side));
    TileSums score;
    TileSums shift;
    for (int i = 0; i < kTile; ++i) score[i] = shift[i] = splat(0);
    for (int64_t c = 0; c < dim; ++c) {
      for (int i = 0; i < kTile; ++i) {
        score[i] = hn::MulAdd(queries_.get(first + c), splat(tile_.exact[i][c]), score[i]);
        shift[i] = hn::MulAdd(rounded_queries_.get(first + c), splat(tile_.change[i][c]), shift[i]);
      }
    }
    for (int i = 0; i < kTile; ++i) {
      shift[i] = if_read_quantized(side, slot + i, shift[i]);
      for (int64_t c = 0; rounds_queries() && c < dim; ++c) {
        shift[i] = hn::MulAdd(hn::Sub(rounded_queries_.get(first + c), queries_.get(first + c)),
                              splat(tile_.exact[i][c]), shift[i]);
      }
      scores[i] = hn::Add(scores[i], score[i]);
      shifts[i] = hn::Add(shifts[i], shift[i]);
    }
  }

  /// Leaves each token's exact score, and how far quantization moves it.
  void score(Registers& scores, Registers& shifts) {
    for (int64_t slot = 0; slot < slots_; slot += kTile) {
      TileSums score;
      TileSums shift;
      for (int i = 0; i < kTile; ++i) score[i] = shift[i] = splat(0);
      add_products(Side::key, slot, score, shift);
      if (problem_.is_latent) add_products(Side::value, slot, score, shift);
      for (int i = 0; i < kTile; ++i) {
        if (problem_.spec.cap > 0) {
          shift[i] = hn::Sub(capped(hn::Add(score[i], shift[i])), capped(score[i]));
          score[i] = capped(score[i]);
        }
        const Floats token = token_at(slot + i);
        const auto visible = hn::And(hn::Ge(token, load(visible_begin_.data())),
                                     hn::Lt(token, load(visible_end_.data())));
        scores.set(slot + i, hn::IfThenElse(visible, score[i], splat(kHidden)));
        shifts.set(slot + i, hn::IfThenElseZero(visible, shift[i]));
      }
    }
    scores.set(slots_, load(sink_.data()));
  }

  /// Sums `term(slot)` over all slots, in double across runs so that long caches lose nothing.
  template <typename Term>
  std::array<double, kLanes> sum_slots(const Term& term) const {
    constexpr int64_t kRun = 64;
    std::array<double, kLanes> sums{};
    for (int64_t first = 0; first <= slots_; first += kRun) {
      Floats sum = splat(0);
      for (int64_t slot = first; slot < std::min(first + kRun, slots_ + 1); ++slot) {
        sum = hn::Add(sum, term(slot));
      }
      Lanes lanes;
      store(sum, lanes.data());
      for (int lane = 0; lane < kLanes; ++lane) sums[lane] += lanes[lane];
    }
    return sums;
  }

  template <typename Score>
  Floats largest(const Score& score) const {
    Floats row_max = score(0);
    for (int64_t slot = 1; slot <= slots_; ++slot) row_max = hn::Max(row_max, score(slot));
    return row_max;
  }

  template <typename Score>
  Floats log_sum_exp(const Score& score) const {
    const Floats row_max = largest(score);
    const auto sums = sum_slots(
        [&](int64_t slot) HWY_ATTR { return exp_or_zero(hn::Sub(score(slot), row_max)); });
    Lanes logs;
    for (int lane = 0; lane < kLanes; ++lane) logs[lane] = static_cast<float>(std::log(sums[lane]));
    return hn::Add(row_max, load(logs.data()));
  }

  void sum_logits(const Registers& scores, const Registers& shifts,
                  std::array<QueryError, kLanes>& rows) const {
    const auto sum_products = [&](const Registers& a, const Registers& b) HWY_ATTR {
      return sum_slots([&](int64_t slot) HWY_ATTR {
        const auto visible = hn::Gt(scores.get(slot), splat(slot < slots_ ? kHidden : INFINITY));
        return hn::IfThenElseZero(visible, hn::Mul(a.get(slot), b.get(slot)));
      });
    };
    const auto ss = sum_products(scores, scores);
    const auto sd = sum_products(scores, shifts);
    const auto dd = sum_products(shifts, shifts);
    for (int lane = 0; lane < kLanes; ++lane) {
      rows[lane].logits = {ss[lane], sd[lane], dd[lane], visible_end_[lane] - visible_begin_[lane]};
    }
  }

  /// Rounds the quantized pass's weights, which changes their gains.
  void round_weights(Registers& weights, Registers& gains) const {
    for (int lane = 0; lane < kLanes; ++lane) {
      const auto weight = [&](int64_t slot) {
        return weights.lane(slot, lane) + gains.lane(slot, lane);
      };
      float max_weight = 0;
      for (int64_t slot = 0; slot < slots_; ++slot) max_weight = greater(weight(slot), max_weight);
      for (int64_t slot = 0; slot < slots_; ++slot) {
        gains.lane(slot, lane) =
            problem_.probabilities.rounded(weight(slot), max_weight) - weights.lane(slot, lane);
      }
    }
  }

  /// Turns scores into exact weights and shifts into changes of weight, and sums the KL.
  void softmax(Registers& exact, Registers& change, std::array<QueryError, kLanes>& rows) const {
    const Floats row_max = largest([&](int64_t slot) HWY_ATTR { return exact.get(slot); });
    const auto score = [&](int64_t slot) HWY_ATTR { return hn::Sub(exact.get(slot), row_max); };
    const Floats log_total = log_sum_exp(score);
    const Floats total_shift = hn::Sub(
        log_sum_exp([&](int64_t slot) HWY_ATTR { return hn::Add(score(slot), change.get(slot)); }),
        log_total);

    const auto kl = sum_slots([&](int64_t slot) HWY_ATTR {
      const Floats log_weight = hn::Sub(score(slot), log_total);
      const Floats log_ratio = hn::Sub(change.get(slot), total_shift);
      const Floats weight = exp_or_zero(log_weight);
      const Floats near =
          hn::Mul(weight, hn::Expm1(kFloats, hn::Clamp(log_ratio, splat(-1), splat(1))));
      const Floats far = hn::Sub(exp_or_zero(hn::Add(log_weight, log_ratio)), weight);
      const Floats gain = hn::IfThenElse(hn::Lt(hn::Abs(log_ratio), splat(1)), near, far);
      exact.set(slot, weight);
      change.set(slot, gain);
      return hn::NegMulAdd(weight, log_ratio, gain);
    });
    for (int lane = 0; lane < kLanes; ++lane) {
      rows[lane].kl = std::max(kl[lane], 0.0);
      if (tokens_.begin == 0) rows[lane].first_weight = exact.lane(0, lane);
    }
  }

  /// Forms the exact output and its error, and sums their squares.
  void mix(const Registers& weights, const Registers& gains, std::array<QueryError, kLanes>& rows) {
    const Side side = problem_.attended_side();
    const int64_t dim = problem_.exact(side).extent.dim;
    Registers outputs(dim);
    Registers errors(dim);
    for (int64_t slot = 0; slot < slots_; slot += kTile) {
      tile_.read(problem_.exact(side), problem_.decoded(side), kv_head_, tokens_.begin + slot,
                 quantized(side));
      std::array<Floats, kTile> weight;
      std::array<Floats, kTile> gain;
      std::array<Floats, kTile> quantized_weight;
      for (int i = 0; i < kTile; ++i) {
        weight[i] = weights.get(slot + i);
        gain[i] = gains.get(slot + i);
        quantized_weight[i] = if_read_quantized(side, slot + i, hn::Add(weight[i], gain[i]));
      }
      for (int64_t c = 0; c < dim; ++c) {
        Floats output = outputs.get(c);
        Floats error = errors.get(c);
        for (int i = 0; i < kTile; ++i) {
          output = hn::MulAdd(weight[i], splat(tile_.exact[i][c]), output);
          error = hn::MulAdd(gain[i], splat(tile_.exact[i][c]), error);
          error = hn::MulAdd(quantized_weight[i], splat(tile_.change[i][c]), error);
        }
        outputs.set(c, output);
        errors.set(c, error);
      }
    }
    for (int64_t c = 0; c < dim; ++c) {
      for (int lane = 0; lane < kLanes; ++lane) {
        const double error = errors.lane(c, lane);
        const double output = outputs.lane(c, lane);
        rows[lane].output += {error * error, output * output};
      }
    }
  }

  const AttentionProblem& problem_;
  int64_t kv_head_;
  Registers queries_;
  Registers rounded_queries_;
  TokenRange tokens_;  // those that any row sees
  int64_t slots_ = 0;
  std::array<int64_t, kLanes> result_index_{};
  // Token positions are exact in float, as there are at most kMaxTokens.
  Lanes visible_begin_{};
  Lanes visible_end_{};
  BySide<Lanes> quantized_end_;
  Lanes sink_{};
  Tile tile_;
};

}  // namespace

int rows_per_block() { return kLanes; }

void run_row_block(const AttentionProblem& problem, int64_t kv_head, int64_t first_row,
                   std::span<QueryError> results) {
  RowBlock(problem, kv_head, first_row).run(results);
}

}  // namespace kvlens::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kvlens::cpu {

HWY_EXPORT(rows_per_block);
HWY_EXPORT(run_row_block);

int attention_rows_per_call() { return HWY_DYNAMIC_DISPATCH(rows_per_block)(); }

void attention_error(const AttentionProblem& problem, int64_t kv_head, int64_t first_row,
                     std::span<QueryError> results) {
  HWY_DYNAMIC_DISPATCH(run_row_block)(problem, kv_head, first_row, results);
}

}  // namespace kvlens::cpu
#endif
