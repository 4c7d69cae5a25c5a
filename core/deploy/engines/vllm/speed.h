#pragma once

#include "core/deploy/engines/common/speed_model.h"

namespace kvlens::vllm {

/// vLLM's decode step and prefill, with the job's own kernels in place of its attention. `windows`
/// has that of each block table, or 0.
EngineSpeed passes_around(const SpeedJob& job, std::span<const int64_t> windows);

}  // namespace kvlens::vllm
