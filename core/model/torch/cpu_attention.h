#pragma once

// Attention by our own CPU kernels.

#include "core/model/torch/attention.h"

namespace kvlens {

bool suits_own_kernel(const Queries& queries, const LayerShape& shape);

/// As `attend_as_decoding`, in exact arithmetic. Autograd can follow it over an unchanging cache.
at::Tensor attend_on_cpu(const Queries& queries, int64_t sequence,
                         const BySide<DecodingCache>& cache, const LayerShape& shape);

}  // namespace kvlens
