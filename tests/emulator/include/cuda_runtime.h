#pragma once

// What the emulated kernels use of CUDA, under CUDA's own names.
// NOLINTBEGIN(readability-identifier-naming)

#include <algorithm>
#include <bit>
#include <cmath>

#include "tests/emulator/threads.h"

#define __device__
#define __global__
#define __forceinline__ inline
#define __grid_constant__
#define __launch_bounds__(...)
#define __shared__ static
#define __cosf cosf
#define __sinf sinf
#define __log2f log2f

inline namespace emulated_cuda {

struct alignas(8) int2 {
  int x, y;
};
struct alignas(8) uint2 {
  unsigned x, y;
};
struct alignas(16) uint4 {
  unsigned x, y, z, w;
};
struct alignas(8) float2 {
  float x, y;
};
struct alignas(16) float4 {
  float x, y, z, w;
};

inline const auto& threadIdx = kvlens::emulator::place.thread;
inline const auto& blockIdx = kvlens::emulator::place.block;
inline const auto& blockDim = kvlens::emulator::place.block_size;
inline const auto& gridDim = kvlens::emulator::place.grid_size;

using std::max;
using std::min;

inline void __syncthreads() { kvlens::emulator::wait_for_block(); }
inline void __syncwarp(unsigned lanes) { kvlens::emulator::from_lanes(lanes); }
template <typename Value>
Value __shfl_sync(unsigned /*lanes*/, Value value, int lane) {
  return kvlens::emulator::from_lanes(value)(lane);
}
template <typename Value>
Value __shfl_xor_sync(unsigned lanes, Value value, int stride) {
  return __shfl_sync(lanes, value, static_cast<int>(threadIdx.x) ^ stride);
}
inline unsigned __ballot_sync(unsigned /*lanes*/, int condition) {
  const auto of_lane = kvlens::emulator::from_lanes(condition);
  unsigned bits = 0;
  for (int lane = 0; lane < kvlens::emulator::kLanes; ++lane)
    bits |= (of_lane(lane) != 0 ? 1U : 0U) << lane;
  return bits;
}
inline unsigned __reduce_max_sync(unsigned /*lanes*/, unsigned value) {
  const auto of_lane = kvlens::emulator::from_lanes(value);
  for (int lane = 0; lane < kvlens::emulator::kLanes; ++lane) value = max(value, of_lane(lane));
  return value;
}
inline int __any_sync(unsigned lanes, int condition) {
  return __ballot_sync(lanes, condition) != 0 ? 1 : 0;
}

inline int __popc(unsigned bits) { return std::popcount(bits); }
inline float __fdividef(float a, float b) { return a / b; }
inline float __fmul_rn(float a, float b) { return a * b; }
template <typename Value>
Value __ldg(const Value* from) {
  return *from;
}
#define __ldcg __ldg
inline unsigned __funnelshift_r(unsigned low, unsigned high, unsigned shift) {
  return static_cast<unsigned>((uint64_t{high} << 32 | low) >> shift % 32);
}
inline unsigned __funnelshift_l(unsigned low, unsigned high, unsigned shift) {
  return static_cast<unsigned>((uint64_t{high} << 32 | low) << shift % 32 >> 32);
}
inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selectors) {
  unsigned word = 0;
  for (int i = 0; i < 4; ++i)
    word |= ((uint64_t{high} << 32 | low) >> 8 * (selectors >> 4 * i & 7) & 0xFF) << 8 * i;
  return word;
}
inline unsigned __dp4a(unsigned a, unsigned b, unsigned sum) {
  for (int i = 0; i < 32; i += 8) sum += (a >> i & 0xFF) * (b >> i & 0xFF);
  return sum;
}

enum cudaError_t { cudaSuccess, cudaErrorInvalidValue };
using cudaStream_t = struct Stream*;
enum cudaDeviceAttr { cudaDevAttrMultiProcessorCount, cudaDevAttrMaxSharedMemoryPerBlockOptin };
constexpr int cudaFuncAttributeMaxDynamicSharedMemorySize = 0;
constexpr int cudaLaunchAttributeProgrammaticStreamSerialization = 0;

struct cudaFuncAttributes {
  int ptxVersion;
};
struct cudaLaunchAttribute {
  int id;
  struct {
    int programmaticStreamSerializationAllowed;
  } val;
};
struct dim3 : kvlens::emulator::Index {
  explicit dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : Index{x, y, z} {}
};
struct cudaLaunchConfig_t {
  dim3 gridDim = dim3();
  dim3 blockDim = dim3();
  size_t dynamicSmemBytes;
  cudaStream_t stream;
  cudaLaunchAttribute* attrs;
  int numAttrs;
};

inline void cudaGetDevice(int* device) { *device = 0; }
inline void cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int /*device*/) {
  *value = attribute == cudaDevAttrMultiProcessorCount ? kvlens::emulator::device.processors
                                                       : kvlens::emulator::device.shared_bytes;
}
inline cudaError_t cudaFuncSetAttribute(const void* /*kernel*/, int /*attribute*/, int bytes) {
  return bytes <= kvlens::emulator::device.shared_bytes ? cudaSuccess : cudaErrorInvalidValue;
}
inline cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* built, const void* /*kernel*/) {
  built->ptxVersion = 90;
  return cudaSuccess;
}
template <typename Kernel, typename... Arguments>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, Kernel kernel,
                               const Arguments&... arguments) {
  const dim3 grid = config->gridDim;
  if (config->blockDim.x > 1024 || std::max(grid.y, grid.z) > 65535 ||
      grid.x * grid.y * grid.z == 0)
    return cudaErrorInvalidValue;
  kvlens::emulator::launch(grid, config->blockDim.x, config->dynamicSmemBytes,
                           [&] { kernel(arguments...); });
  return cudaSuccess;
}

}  // namespace emulated_cuda
// NOLINTEND(readability-identifier-naming)
