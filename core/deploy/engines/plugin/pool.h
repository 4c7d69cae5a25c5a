#pragma once

#include "core/deploy/engines/common/memory_model.h"
#include "core/plan/serving/pool_layout.h"

namespace kvlens::plugin {

/// As the plugin lays the job's plan out, under vLLM's flags.
PoolLayout pool_of(const MemoryJob& job);

}  // namespace kvlens::plugin
