#pragma once

#include <span>

#include "core/model/formats/packed_rows.h"

namespace kvlens {

/// Queues the work on the default stream, which is LibTorch's. All pointers are the GPU's.
/// The matrices have one width, and their rows follow each other in `out`.
void expand_on_gpu(std::span<const PackedRows> matrices, ExpandedRows out);

}  // namespace kvlens
