#pragma once

#include <memory>

#include "core/runtime/backend/backend.h"

namespace kvlens {

/// Uses all cores (or `OMP_NUM_THREADS`) and the widest vectors that this CPU has.
/// Results do not depend on the number of threads.
std::unique_ptr<Backend> make_cpu_backend();

}  // namespace kvlens
