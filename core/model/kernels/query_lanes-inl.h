// What attention and its gradients share. Each lane belongs to one query, so no sum crosses lanes.
// Highway compiles this file once for each instruction set, hence the toggling guard.
#if defined(KVLENS_QUERY_LANES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef KVLENS_QUERY_LANES_INL_H
#undef KVLENS_QUERY_LANES_INL_H
#else
#define KVLENS_QUERY_LANES_INL_H
#endif

#include <algorithm>
#include <array>
#include <vector>

#include "core/model/kernels/attend_on_cpu.h"
#include "core/runtime/backend/cpu/load_vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kvlens::cpu::HWY_NAMESPACE::by_query {

// A tile's sums fill the registers.
constexpr int kVectors = kLanes == 16 ? 4 : 3;
constexpr int kQueries = kVectors * kLanes;
constexpr int kTileRows = 4;
constexpr int64_t kChunk = 64;  // tokens whose scores stay in L1

/// One number for each query of a block.
struct alignas(64) Row : std::array<float, kQueries> {};

template <int kCount, typename Body>
HWY_INLINE void unrolled(const Body& body) {
#pragma GCC unroll 4
  for (int i = 0; i < kCount; ++i) body(i);
}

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

/// out[i] += Σⱼ a[i · row_stride + j · stride] b[j]
inline HWY_NOINLINE void add_product(const float* a, int64_t row_stride, int64_t stride,
                                     std::span<const Row> b, std::span<Row> out) {
  int64_t i = 0;
  for (; i + kTileRows <= std::ssize(out); i += kTileRows)
    add_tile<kTileRows>(a + i * row_stride, row_stride, stride, b, &out[i]);
  for (; i < std::ssize(out); ++i) add_tile<1>(a + i * row_stride, row_stride, stride, b, &out[i]);
}

inline float* floats_at(const TensorView& tensor, int64_t head, int64_t token) {
  return reinterpret_cast<float*>(tensor.vector(head, token));
}

inline Floats softcap(Floats scores, float cap) {
  return cap > 0 ? hn::Mul(splat(cap), hn::Tanh(kFloats, hn::Div(scores, splat(cap)))) : scores;
}

/// Consecutive queries of one head. Spare lanes repeat the last.
class QueryLanes {
 public:
  QueryLanes(const SequenceAttention& job, int64_t own_head, int64_t own_first)
      : head(own_head),
        first(own_first),
        count(std::min<int64_t>(kQueries, job.queries.extent.tokens - first)),
        kv_head_(head / (job.queries.extent.heads / job.cache.key.latest.extent.heads)),
        earliest_(job.spec.visible(job.start + first)),
        latest_(job.spec.visible(job.start + first + count - 1)) {
    for (int lane = 0; lane < kQueries; ++lane) {
      const TokenRange visible = job.spec.visible(job.start + query_of(lane));
      visible_begin_[lane] = static_cast<float>(visible.begin);
      visible_end_[lane] = static_cast<float>(visible.end);
    }
  }

  int64_t query_of(int64_t lane) const { return first + std::min(lane, count - 1); }
  TokenRange visible_to_any() const { return {earliest_.begin, latest_.end}; }
  bool hides_some(TokenRange tokens) const {
    return tokens.begin < latest_.begin || tokens.end > earliest_.end;
  }
  /// Of the register that starts at `lane`.
  HWY_INLINE hn::Mask<decltype(kFloats)> sees(int64_t token, int lane) const {
    const Floats own = splat(static_cast<float>(token));
    return hn::And(hn::Ge(own, load(&visible_begin_[lane])),
                   hn::Lt(own, load(&visible_end_[lane])));
  }

  /// These queries' part of a [heads, queries, dim] tensor.
  std::vector<Row> by_channel(const TensorView& tensor, float scale = 1) const {
    std::vector<Row> channels(tensor.extent.dim);
    for (int lane = 0; lane < kQueries; ++lane) {
      const float* vector = floats_at(tensor, head, query_of(lane));
      for (size_t c = 0; c < channels.size(); ++c) channels[c][lane] = vector[c] * scale;
    }
    return channels;
  }

  /// Each query's dot product with the cached vectors from `token` on.
  void multiply(std::span<const Row> channels, const TensorView& cache, int64_t token,
                std::span<Row> products) const {
    std::ranges::fill(products, Row{});
    add_product(floats_at(cache, kv_head_, token), cache.token_stride, 1, channels, products);
  }

  /// Adds each query's weighted sum of the cached vectors from `token` on.
  void add_weighted(std::span<const Row> weights, const TensorView& cache, int64_t token,
                    std::span<Row> channels) const {
    add_product(floats_at(cache, kv_head_, token), 1, cache.token_stride, weights, channels);
  }

  int64_t head, first, count;

 private:
  int64_t kv_head_;
  TokenRange earliest_, latest_;
  Row visible_begin_, visible_end_;
};

}  // namespace kvlens::cpu::HWY_NAMESPACE::by_query
HWY_AFTER_NAMESPACE();

#endif
