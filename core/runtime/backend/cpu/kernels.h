#pragma once

// The vectorised pieces of the CPU backend. Each call is one thread's share of the work.

#include "core/runtime/backend/backend.h"
#include "core/runtime/codec/folded_trellis.h"

namespace kvlens::cpu {

/// Some tokens of one head.
struct Slice {
  int64_t head;
  TokenRange tokens;
};

/// Whether the next three support all that the codec needs, and it is not `staged_only`.
bool supports(const FittedCodec& codec);
void encode(const FittedCodec& codec, const TensorView& from, const TensorView& to, Slice slice);
void decode(const FittedCodec& codec, const TensorView& from, const TensorView& to, Slice slice);
HeadSums sweep(const FittedCodec& codec, const TensorView& tensor, Slice slice,
               TokenRange quantized);

/// The rows of a KV head are its (query, head of the group) pairs, query by query.
int attention_rows_per_call();
void attention_error(const AttentionProblem& problem, int64_t kv_head, int64_t first_row,
                     std::span<QueryError> results);

int64_t attend_scratch_bytes(const AttendStep& step);
/// On all cores, for any codec. `folded` has those that `FoldedTrellis` supports.
void attend(const AttendStep& step, BySide<const FoldedTrellis*> folded, void* scratch);

}  // namespace kvlens::cpu
