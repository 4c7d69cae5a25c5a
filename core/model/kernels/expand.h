#pragma once

#include "core/model/formats/packed_rows.h"

namespace kvlens {

/// Queues the work on the default stream, which is LibTorch's. All pointers are the GPU's.
void expand_on_gpu(const PackedRows& packed, const ExpandedRows& out);

}  // namespace kvlens
