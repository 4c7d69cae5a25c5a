#pragma once

#include <cuda_runtime_api.h>

#include <memory>

namespace kvlens::gpu {

/// Throws `OutOfMemory`, or for any other fault `std::runtime_error`.
void check(cudaError_t status);

using Event = std::unique_ptr<CUevent_st, cudaError_t (*)(cudaEvent_t)>;
Event make_event();

}  // namespace kvlens::gpu
