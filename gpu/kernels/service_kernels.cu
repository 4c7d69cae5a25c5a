// Small kernels that serve the others.

#include "gpu/kernels/block.cuh"
#include "gpu/kernels/launch.h"

namespace kvlens::gpu {
namespace {

constexpr int kReadThreads = 256;

__global__ void sum_partials_kernel(const HeadSums* partials, int64_t per_head, HeadSums* heads) {
  HeadSums sums;
  for (int64_t i = thread_index(); i < per_head; i += kWarp) {
    sums += partials[blockIdx.x * per_head + i];
  }
  const auto total = [](double part) { return reduce_lanes(part, kWarp, Plus()); };
  sums = {{total(sums.error), total(sums.energy)}, total(sums.clipped), total(sums.flushed)};
  if (thread_index() == 0) heads[blockIdx.x] = sums;
}

__global__ void read_kernel(uint4* quads) {
  uint4& quad = quads[size_t{blockIdx.x} * kReadThreads + threadIdx.x];
  // A read that nothing depends on would be dropped.
  if (const uint4 seen = quad; (seen.x | seen.y | seen.z | seen.w) != 0) quad = {};
}

}  // namespace

cudaError_t launch_sum_partials(const HeadSums* partials, int64_t per_head, int64_t heads,
                                HeadSums* sums, cudaStream_t stream) {
  return launch(sum_partials_kernel, {heads}, kWarp, stream, partials, per_head, sums);
}

cudaError_t launch_read(void* zeros, int64_t bytes, cudaStream_t stream) {
  return launch(read_kernel, {bytes / static_cast<int64_t>(kReadThreads * sizeof(uint4))},
                kReadThreads, stream, static_cast<uint4*>(zeros));
}

cudaError_t check_kernel_image() {
  cudaFuncAttributes attributes{};
  return cudaFuncGetAttributes(&attributes, reinterpret_cast<const void*>(sum_partials_kernel));
}

}  // namespace kvlens::gpu
