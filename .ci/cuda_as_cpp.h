#pragma once

// Debian's clang-tidy cannot parse CUDA 13, so the kernels are checked as plain C++ against these.

#include <cuda_runtime.h>
#include <device_launch_parameters.h>

#undef __shared__
#define __shared__ thread_local
#define __launch_bounds__(...)

template <typename Value>
Value __shfl_xor_sync(unsigned lanes, Value value, int stride);
uint4 __ldg(const uint4* address);
size_t __cvta_generic_to_shared(const void* address);
void* __cvta_shared_to_generic(size_t address);
float __saturatef(float value);
int __ffs(int value);
void __syncwarp(unsigned lanes);
void __syncthreads();
int __syncthreads_or(int condition);
