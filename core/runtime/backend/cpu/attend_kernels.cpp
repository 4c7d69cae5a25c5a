#include <algorithm>
#include <array>
#include <cmath>
#include <vector>

#include "core/base/parallel.h"
#include "core/runtime/backend/cpu/kernels.h"
#include "core/runtime/backend/softmax_state.h"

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

/// One query head's attention over the tokens so far.
struct HeadState {
  Vector query{};
  Vector output{};
  SoftmaxState<double> softmax;
};

void add_token(const DecodeStep& step, const BySide<Vector>& token, HeadState& head) {
  Floats products = splat(0);
  for (int c = 0; c < step.dim(Side::key); c += kLanes)
    products = hn::MulAdd(load(&head.query[c]), load(&token.key[c]), products);
  float score = hn::GetLane(hn::SumOfLanes(kFloats, products)) * step.spec.scale;
  if (step.spec.cap > 0) score = step.spec.cap * std::tanh(score / step.spec.cap);

  score *= kLog2OfE;
  const float rescale = score > head.softmax.row_max ? head.softmax.rescale_to(score) : 1;
  const float weight = head.softmax.merge({.row_max = score, .sum_exp = 1});
  for (int c = 0; c < step.dim(Side::value); c += kLanes) {
    const Floats before = hn::Mul(load(&head.output[c]), splat(rescale));
    store(hn::MulAdd(load(&token.value[c]), splat(weight), before), &head.output[c]);
  }
}

}  // namespace

void attend_group(const DecodeStep& step, int64_t sequence, int64_t kv_head) {
  std::vector<HeadState> group(step.queries.extent.heads / step.pools.key.extent.heads);
  const int64_t first_head = kv_head * std::ssize(group);
  for (int i = 0; i < std::ssize(group); ++i)
    load_vector(step.queries, first_head + i, sequence, group[i].query.data());

  BySide<Vector> vectors;
  const TokenRange visible = step.table.visible(sequence, step.spec);
  for (auto token = static_cast<int>(visible.begin); token < visible.end; ++token) {
    for (const Side side : kSides)
      load_vector(step.pools[side], kv_head, step.table.slot(sequence, token),
                  vectors[side].data());
    for (HeadState& head : group) add_token(step, vectors, head);
  }
  for (int i = 0; i < std::ssize(group); ++i) {
    const float normalizer = group[i].softmax.normalizer();
    for (int c = 0; c < step.dim(Side::value); ++c)
      step.outputs.set(first_head + i, sequence, c, group[i].output[c] * normalizer);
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
