#include "core/model/kernels/attend_on_cpu.h"

#include <algorithm>
#include <array>
#include <vector>

#include "core/base/parallel.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/model/kernels/attend_on_cpu.cpp"
#include <hwy/foreach_target.h>
#include "core/runtime/backend/cpu/load_vector-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace kvlens::cpu::HWY_NAMESPACE {
namespace {

// Each lane belongs to one query, so no sum crosses lanes. A tile's sums fill the registers.
constexpr int kVectors = kLanes == 16 ? 4 : 3;
constexpr int kQueries = kVectors * kLanes;
constexpr int kTileRows = 4;
constexpr int64_t kChunk = 64;  // tokens whose scores stay in L1
constexpr float kHidden = -1e30F;

/// One number for each query of a block.
struct alignas(64) Row : std::array<float, kQueries> {};

template <int kCount, typename Body>
HWY_INLINE void unrolled(const Body& body) {
#pragma GCC unroll 4
  for (int i = 0; i < kCount; ++i) body(i);
}

/// out[i] += Σⱼ a[i · row_stride + j · stride] b[j], for `kRows` rows.
template <int kRows>
HWY_INLINE void add_tile(const float* a, int64_t row_stride, int64_t stride, std::span<const Row> b,
                         Row* out) {
  Floats sums[kRows][kVectors];
  unrolled<kRows>(
      [&](int i) HWY_ATTR { unrolled<kVectors>([&](int v) HWY_ATTR { sums[i][v] = splat(0); }); });
  for (const Row& row : b) {
    unrolled<kRows>([&](int i) HWY_ATTR {
      const Floats factor = splat(a[i * row_stride]);
      unrolled<kVectors>([&](int v) HWY_ATTR {
        sums[i][v] = hn::MulAdd(factor, load(&row[v * kLanes]), sums[i][v]);
      });
    });
    a += stride;
  }
  unrolled<kRows>([&](int i) HWY_ATTR {
    unrolled<kVectors>([&](int v) HWY_ATTR {
      store(hn::Add(load(&out[i][v * kLanes]), sums[i][v]), &out[i][v * kLanes]);
    });
  });
}

HWY_NOINLINE void add_product(const float* a, int64_t row_stride, int64_t stride,
                              std::span<const Row> b, std::span<Row> out) {
  int64_t i = 0;
  for (; i + kTileRows <= std::ssize(out); i += kTileRows)
    add_tile<kTileRows>(a + i * row_stride, row_stride, stride, b, &out[i]);
  for (; i < std::ssize(out); ++i) add_tile<1>(a + i * row_stride, row_stride, stride, b, &out[i]);
}

/// Consecutive queries of one head, with an online softmax over chunks of tokens.
class QueryBlock {
 public:
  QueryBlock(const SequenceAttention& job, int64_t head, int64_t first)
      : job_(job),
        head_(head),
        kv_head_(head / (job.queries.extent.heads / job.cache.key.latest.extent.heads)),
        first_(first),
        count_(std::min<int64_t>(kQueries, job.queries.extent.tokens - first)),
        queries_(job.queries.extent.dim),
        output_(job.output.extent.dim) {
    for (int lane = 0; lane < kQueries; ++lane) {
      const int64_t query = first + std::min<int64_t>(lane, count_ - 1);  // spare lanes repeat
      const float* vector = floats_at(job.queries, head, query);
      for (size_t c = 0; c < queries_.size(); ++c) queries_[c][lane] = vector[c] * job.spec.scale;
      const TokenRange visible = job.spec.visible(job.start + query);
      visible_begin_[lane] = static_cast<float>(visible.begin);
      visible_end_[lane] = static_cast<float>(visible.end);
      for (const Side side : kSides)
        quantized_end_[side][lane] =
            static_cast<float>(job.cache[side].keep.quantized(visible.end).end);
    }
    row_max_.fill(job.sinks.empty() ? kHidden : job.sinks[head]);
    sum_exp_.fill(job.sinks.empty() ? 0 : 1);
  }

  void run() {
    const TokenRange earliest = job_.spec.visible(job_.start + first_);
    const TokenRange latest = job_.spec.visible(job_.start + first_ + count_ - 1);
    for (int64_t begin = earliest.begin; begin < latest.end; begin += kChunk) {
      const TokenRange chunk{begin, std::min(begin + kChunk, latest.end)};
      score(chunk);
      exponentiate(chunk, chunk.begin < latest.begin || chunk.end > earliest.end);
      add_values(chunk);
    }
    for (int64_t lane = 0; lane < count_; ++lane) {
      float* to = floats_at(job_.output, head_, first_ + lane);
      for (size_t c = 0; c < output_.size(); ++c) to[c] = output_[c][lane] / sum_exp_[lane];
    }
  }

 private:
  static float* floats_at(const TensorView& tensor, int64_t head, int64_t token) {
    return reinterpret_cast<float*>(tensor.vector(head, token));
  }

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

  void products_with(const TensorView& keys, int64_t first, std::span<Row> scores) const {
    std::ranges::fill(scores, Row{});
    add_product(floats_at(keys, kv_head_, first), keys.token_stride, 1, queries_, scores);
  }

  void score(TokenRange chunk) {
    const SequenceAttention::Cache& keys = job_.cache.key;
    products_with(keys.latest, chunk.begin, std::span(scores_).first(chunk.size()));
    const TokenRange band = band_of(Side::key, chunk);
    if (band.size() == 0) return;
    products_with(keys.unquantized, band.begin - keys.changing.begin,
                  std::span(spare_).first(band.size()));
    for_band(Side::key, chunk, band, [](float* own, const float* exact, auto is_exact) HWY_ATTR {
      store(hn::IfThenElse(is_exact, load(exact), load(own)), own);
    });
  }

  /// Turns the scores into exp(score - row_max), and rescales the sums so far to that maximum.
  void exponentiate(TokenRange chunk, bool hides_some) {
    const Floats cap = splat(job_.spec.cap);
    for (int q = 0; q < kQueries; q += kLanes) {
      Floats row_max = load(&row_max_[q]);
      for (int64_t i = 0; i < chunk.size(); ++i) {
        Floats score = load(&scores_[i][q]);
        if (job_.spec.cap > 0) score = hn::Mul(cap, hn::Tanh(kFloats, hn::Div(score, cap)));
        if (hides_some) {
          const Floats token = splat(static_cast<float>(chunk.begin + i));
          const auto is_visible = hn::And(hn::Ge(token, load(&visible_begin_[q])),
                                          hn::Lt(token, load(&visible_end_[q])));
          score = hn::IfThenElse(is_visible, score, splat(2 * kHidden));
        }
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
    const auto add = [&](const TensorView& vectors, int64_t first, std::span<const Row> weights) {
      add_product(floats_at(vectors, kv_head_, first), 1, vectors.token_stride, weights, output_);
    };
    if (const TokenRange band = band_of(Side::value, chunk); band.size() > 0) {
      for_band(Side::value, chunk, band, [](float* own, float* exact, auto is_exact) HWY_ATTR {
        store(hn::IfThenElseZero(is_exact, load(own)), exact);
        store(hn::IfThenZeroElse(is_exact, load(own)), own);
      });
      add(values.unquantized, band.begin - values.changing.begin,
          std::span(spare_).first(band.size()));
    }
    add(values.latest, chunk.begin, std::span(scores_).first(chunk.size()));
  }

  std::array<Row, kChunk> scores_;
  std::array<Row, kChunk> spare_;  // those of the exact vectors
  Row visible_begin_, visible_end_, row_max_, sum_exp_;
  BySide<Row> quantized_end_;
  const SequenceAttention& job_;
  int64_t head_, kv_head_, first_, count_;
  std::vector<Row> queries_;  // by channel, as is the output
  std::vector<Row> output_;
};

}  // namespace

void attend_sequence(const SequenceAttention& job) {
  const int64_t heads = job.queries.extent.heads;
  const auto blocks = ceil_div<int64_t>(job.queries.extent.tokens, kQueries);
  // A head's blocks follow one another, as they read the same keys. The longest come first.
  parallel_for(heads * blocks, [&](int64_t i) HWY_ATTR {
    QueryBlock(job, i / blocks, (blocks - 1 - i % blocks) * kQueries).run();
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
