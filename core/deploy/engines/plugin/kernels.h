#pragma once

// Which codecs CUDA's fused attention reads, known without a GPU or nvcc. A test holds this to the
// kernels' own list in gpu/kernels/attend.

#include "core/base/model_shape.h"
#include "core/runtime/codec/codec.h"

namespace kvlens::plugin {

/// Why no kernel reads these codecs at these head sizes, as a clause; empty if one does. It does
/// not cover MLA.
std::string why_not_fused(const BySide<Codec>& codecs, BySide<int> dim);

/// Whether their kernel also comes with twice as many query heads for each read.
bool has_wide_kernel(const BySide<Codec>& codecs, BySide<int> dim);

}  // namespace kvlens::plugin
