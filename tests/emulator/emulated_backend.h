#pragma once

#include "core/runtime/backend/backend.h"

namespace kvlens::test {

/// The CPU's backend, except that `append` and `attend` run the CUDA kernels; see threads.h.
std::unique_ptr<Backend> make_emulated_backend(int processors = 3);

}  // namespace kvlens::test
