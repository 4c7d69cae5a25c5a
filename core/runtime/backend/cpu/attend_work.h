#pragma once

// How the CPU shares out attention. A task is some columns, which are pairs of a query and a head,
// over one split of their tokens. The cuts depend on the step alone, so results do not depend on
// the number of threads.

#include <algorithm>

#include "core/runtime/backend/cpu/kernels.h"
#include "core/runtime/backend/softmax_state.h"
#include "core/runtime/codec/stages/workspace.h"

namespace kvlens::cpu {

/// The columns that share one read of the cache.
constexpr int kMaxColumns = 128;

struct AttendWork {
  explicit AttendWork(const AttendStep& step)
      : run_length(step.batch.query_starts == nullptr ? 1
                                                      : std::max(kMaxColumns / step.group(), 1)),
        head_tiles(ceil_div(step.group(), kMaxColumns)),
        columns(std::min(step.group(), kMaxColumns) * run_length),
        pitch(ceil_div(std::max(step.dim(Side::key), step.dim(Side::value)), kPitchUnit) *
              kPitchUnit) {
    const int runs = std::max(step.batch.sequences, step.rows() / run_length);
    splits = std::clamp(kEnoughTasks / (runs * step.kv_heads() * head_tiles), 1,
                        ceil_div(std::max(step.cache.packed.table.room(), 1), kShortestSplit));
    partials = step.queries.extent.heads * step.rows() * splits;
    workspace_floats = kPageUnit * kMaxHeadDim / 2;  // a tile's rows
    for (const Side side : kSides) {
      if (const FittedCodec* codec = step.cache.codecs[side])
        workspace_floats = std::max(workspace_floats, stages::Workspace::size(codec->stages));
    }
    workspace_floats = ceil_div(workspace_floats, kPitchUnit) * kPitchUnit;
  }

  /// Of one thread: a workspace, two tiles, and each column's output, sums and six queries.
  int64_t thread_floats() const {
    return workspace_floats + int64_t{pitch} * (2 * kPageUnit + 8 * columns);
  }

  static constexpr int kPitchUnit = 64;
  static constexpr int kEnoughTasks = 64;
  static constexpr int kShortestSplit = 2048;

  int run_length;
  int head_tiles;  ///< for each KV head
  int columns;     ///< at most, in a task
  int pitch;       ///< floats from one vector to the next
  int splits;
  int64_t partials;  ///< [head, row, split]
  int workspace_floats;
};

struct AttendTask {
  const AttendStep& step;
  const AttendWork& work;
  BySide<const FoldedTrellis*> folded;
  QueryRun run;
  int kv_head;
  int first_head;
  int heads;
  int split;

  float* memory;  ///< `thread_floats`
  SoftmaxState* partial_softmax;
  float* partial_outputs;  ///< by pitch
};

/// Leaves each column's partial result.
void attend(const AttendTask& task);

}  // namespace kvlens::cpu
