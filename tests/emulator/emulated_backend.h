#pragma once

#include "core/runtime/backend/backend.h"
#include "tests/emulator/threads.h"

namespace kvlens::test {

/// The CPU's backend, except that `append`, `gather`, `attend` and the short trellis run the CUDA
/// kernels; see threads.h.
std::unique_ptr<Backend> make_emulated_backend(emulator::Gpu claimed = {});

}  // namespace kvlens::test
