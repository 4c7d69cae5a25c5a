#include "gpu/status.h"

#include <fmt/core.h>

#include "core/runtime/backend/backend.h"

namespace kvlens::gpu {

void check(cudaError_t status) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // or the next call would report it again
  if (status == cudaErrorMemoryAllocation)
    throw OutOfMemory("the GPU is out of memory; use fewer tokens, or --device cpu");
  throw std::runtime_error(
      fmt::format("CUDA: {} ({})", cudaGetErrorString(status), cudaGetErrorName(status)));
}

Event make_event() {
  cudaEvent_t event = nullptr;
  check(cudaEventCreate(&event));
  return {event, &cudaEventDestroy};
}

}  // namespace kvlens::gpu
