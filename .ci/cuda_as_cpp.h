#pragma once

// Debian's clang-tidy cannot parse CUDA 13, so the kernels are checked as plain C++ against these.

#include <cuda_runtime.h>
#include <device_launch_parameters.h>

#undef __shared__
#define __shared__ thread_local
#define __launch_bounds__(...)

template <typename Value>
Value __shfl_xor_sync(unsigned lanes, Value value, int stride);
template <typename Value>
Value __shfl_sync(unsigned lanes, Value value, int lane);
template <typename Value>
Value __shfl_up_sync(unsigned lanes, Value value, unsigned distance);
template <typename Number>
Number min(Number a, Number b);
template <typename Number>
Number max(Number a, Number b);
unsigned __ballot_sync(unsigned lanes, int condition);
unsigned __reduce_max_sync(unsigned lanes, unsigned value);
int __any_sync(unsigned lanes, int condition);
unsigned __byte_perm(unsigned low, unsigned high, unsigned selectors);
unsigned __funnelshift_l(unsigned low, unsigned high, unsigned shift);
unsigned __funnelshift_r(unsigned low, unsigned high, unsigned shift);
unsigned __dp4a(unsigned a, unsigned b, unsigned c);
template <typename Value>
Value __ldg(const Value* from);
template <typename Value>
Value __ldcg(const Value* from);
int __popc(unsigned bits);
float __fadd_rd(float a, float b);
float __fdividef(float a, float b);
float __fmul_rn(float a, float b);
size_t __cvta_generic_to_shared(const void* address);
void* __cvta_shared_to_generic(size_t address);
float __saturatef(float value);
float rsqrtf(float value);
void __syncwarp(unsigned lanes);
void __syncthreads();
int __syncthreads_or(int condition);
