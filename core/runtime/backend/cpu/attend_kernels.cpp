#include <algorithm>
#include <array>
#include <cmath>
#include <vector>

#include "core/base/parallel.h"
#include "core/runtime/backend/cpu/kernels.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/runtime/backend/cpu/attend_kernels.cpp"
#include <hwy/foreach_target.h>
#include "core/runtime/backend/cpu/load_vector-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace kvlens::cpu::HWY_NAMESPACE {
namespace {

/// Zero beyond the head size.
using Vector = std::array<float, kMaxHeadDim>;

/// One query head's softmax so far.
struct Running {
  Vector query{};
  Vector output{};
  float top = -INFINITY;
  double total = 0;
};

void add_token(const DecodeStep& step, const BySide<Vector>& token, Running& head) {
  Floats products = splat(0);
  for (int c = 0; c < step.dim(Side::key); c += kLanes)
    products = hn::MulAdd(load(&head.query[c]), load(&token.key[c]), products);
  float score = hn::GetLane(hn::SumOfLanes(kFloats, products)) * step.spec.scale;
  if (step.spec.cap > 0) score = step.spec.cap * std::tanh(score / step.spec.cap);

  const float fading = score > head.top ? std::exp(head.top - score) : 1;
  head.top = std::max(head.top, score);
  const float weight = std::exp(score - head.top);
  head.total = head.total * fading + weight;
  for (int c = 0; c < step.dim(Side::value); c += kLanes) {
    const Floats before = hn::Mul(load(&head.output[c]), splat(fading));
    store(hn::MulAdd(load(&token.value[c]), splat(weight), before), &head.output[c]);
  }
}

}  // namespace

void attend_group(const DecodeStep& step, int64_t sequence, int64_t kv_head) {
  std::vector<Running> group(step.queries.extent.heads / step.pools.key.extent.heads);
  const int64_t first_head = kv_head * std::ssize(group);
  for (int i = 0; i < std::ssize(group); ++i)
    load_vector(step.queries, first_head + i, sequence, group[i].query.data());

  BySide<Vector> vectors;
  const TokenRange visible = step.table.visible(sequence, step.spec);
  for (auto token = static_cast<int>(visible.begin); token < visible.end; ++token) {
    for (const Side side : kSides)
      load_vector(step.pools[side], kv_head, step.table.slot(sequence, token),
                  vectors[side].data());
    for (Running& head : group) add_token(step, vectors, head);
  }
  for (int i = 0; i < std::ssize(group); ++i) {
    const auto share = static_cast<float>(visible.size() > 0 ? 1 / group[i].total : 0);
    for (int c = 0; c < step.dim(Side::value); ++c)
      step.outputs.set(first_head + i, sequence, c, group[i].output[c] * share);
  }
}

}  // namespace kvlens::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kvlens::cpu {

HWY_EXPORT(attend_group);

void attend(const DecodeStep& step) {
  const int64_t kv_heads = step.pools.key.extent.heads;
  parallel_for(step.queries.extent.tokens * kv_heads, [&](int64_t i) {
    HWY_DYNAMIC_DISPATCH(attend_group)(step, i / kv_heads, i % kv_heads);
  });
}

}  // namespace kvlens::cpu
#endif
