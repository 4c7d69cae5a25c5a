#include "core/runtime/backend/cpu/attend_work.h"

#include <atomic>
#include <memory>
#include <thread>

#include "core/base/parallel.h"

namespace kvlens::cpu {
namespace {

constexpr size_t kCacheLine = 64;

int most_workers() {
  static const auto count = static_cast<int>(std::max(std::thread::hardware_concurrency(), 1U));
  return count;
}

/// Merges a query's splits in order, and then its sink.
void merge_splits(const AttendStep& step, const AttendWork& work, const SoftmaxState* partials,
                  float* outputs, int64_t head, int row) {
  const int splits = step.batch.run_of(row, 1).count > 0 ? work.splits : 0;
  SoftmaxState all;
  if (step.sinks != nullptr) all = {step.sinks[head] * kLog2OfE, 1};
  for (int i = 0; i < splits; ++i) all.rescale_to(std::max(all.row_max, partials[i].row_max));
  const int dim = step.dim(step.attended_side());
  if (splits == 0) std::fill_n(outputs, dim, 0.0F);
  for (int i = 0; i < splits; ++i) {
    const float weight = all.merge(partials[i]);
    for (int c = 0; c < dim; ++c)
      outputs[c] = (i > 0 ? outputs[c] : 0) + weight * outputs[i * work.pitch + c];
  }
  const float normalizer = all.normalizer();
  for (int c = 0; c < dim; ++c) step.outputs.set(head, row, c, outputs[c] * normalizer);
}

}  // namespace

int64_t attend_scratch_bytes(const AttendStep& step) {
  const AttendWork work(step);
  const int64_t floats = most_workers() * work.thread_floats() + work.partials * work.pitch;
  return static_cast<int64_t>(kCacheLine + floats * sizeof(float) +
                              work.partials * sizeof(SoftmaxState));
}

void attend(const AttendStep& step, BySide<const FoldedTrellis*> folded, void* scratch) {
  const AttendWork work(step);
  size_t slack = kCacheLine;
  auto* memory = static_cast<float*>(std::align(kCacheLine, 1, scratch, slack));
  float* outputs = memory + most_workers() * work.thread_floats();
  auto* softmax = reinterpret_cast<SoftmaxState*>(outputs + work.partials * work.pitch);

  const int64_t per_row = int64_t{step.kv_heads()} * work.head_tiles * work.splits;
  std::atomic<int64_t> next = 0;
  parallel_for(most_workers(), [&](int64_t worker) {
    for (int64_t i = next++; i < per_row * step.rows(); i = next++) {
      const auto row = static_cast<int>(i / per_row);
      const QueryRun run = step.batch.run_of(row, work.run_length);
      if (run.count == 0 || run.first_row != row) continue;
      const auto tile = static_cast<int>(i % per_row / work.splits);
      const int kv_head = tile / work.head_tiles;
      const int skipped = tile % work.head_tiles * kMaxColumns;
      attend({step, work, folded, run, kv_head, kv_head * step.group() + skipped,
              std::min(step.group() - skipped, kMaxColumns), static_cast<int>(i % work.splits),
              memory + worker * work.thread_floats(), softmax, outputs});
    }
  });
  parallel_for(step.queries.extent.heads, [&](int64_t head) {
    for (int row = 0; row < step.rows(); ++row) {
      const int64_t first = (head * step.rows() + row) * work.splits;
      merge_splits(step, work, softmax + first, outputs + first * work.pitch, head, row);
    }
  });
}

}  // namespace kvlens::cpu
