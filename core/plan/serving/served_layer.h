#pragma once

// How the Python package holds one layer of a plan. Its estimates and its refusals come from here
// too, so they cannot differ from what is served.

#include "core/plan/preset/plan.h"

namespace kvlens {

/// Why the paged cache cannot hold this layer, as a clause; empty if it can. On a GPU, vLLM also
/// needs a fused kernel for it.
std::string why_not_paged(const LayerPlan& layer, Keep keep);

/// The layer with no codecs, if it is ignored or its window never gets past the kept tokens.
LayerPlan as_served(const LayerPlan& layer, Keep keep);

/// Neighbouring KV heads with the same codecs, which are one cache to the kernels.
struct HeadRun {
  int first = 0;
  int count = 0;
  BySide<int> row_bytes;  ///< of one head and token
};

/// Of the KV heads that one rank of tensor parallelism holds. With more ranks than heads,
/// neighbouring ranks have the same one.
std::vector<HeadRun> head_runs(const LayerPlan& served, int rank = 0, int ranks = 1);

/// Of one token on the rank that needs most, since all ranks allocate alike.
struct TokenSize {
  int64_t packed = 0;
  int64_t exact = 0;  ///< of its 16-bit copy; 0 if the layer makes none
};
TokenSize token_size(const LayerPlan& served, Keep keep, int ranks = 1);

}  // namespace kvlens
