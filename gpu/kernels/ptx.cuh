#pragma once

// The instructions that C++ cannot spell. All work from sm_80 on, unless marked. In a matrix
// fragment, lane 4g + t holds row g (and g + 8) at columns 2t and 2t + 1 (and 8 further).

#include <cuda_runtime.h>

#include "core/base/tensor.h"

namespace kvlens::gpu {

/// The same value, but the compiler moves nothing that depends on it out of a loop.
__device__ inline int read_anew(int value) {
  asm volatile("" : "+r"(value));
  return value;
}

/// The block's dynamic shared memory.
__device__ inline uint8_t* dynamic_shared() {
  extern __shared__ uint4 memory[];
  return reinterpret_cast<uint8_t*>(memory);
}

__device__ inline uint32_t shared_address(const void* pointer) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

__device__ inline uint8_t* shared_pointer(uint32_t address) {
  return static_cast<uint8_t*>(__cvta_shared_to_generic(address));
}

/// For a table that no longer changes.
__device__ inline uint32_t load_shared(uint32_t address) {
  return *static_cast<const uint32_t*>(__cvta_shared_to_generic(address));
}

/// Starts 16 bytes on their way to shared memory. Unless `in_bounds`, it reads nothing and writes
/// zeros.
__device__ inline void copy_async(void* to, const void* from, bool in_bounds = true) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(to)), "l"(from),
               "r"(in_bounds ? 16 : 0)
               : "memory");
}

__device__ inline void prefetch_to_l1(const void* global) {
  asm volatile("prefetch.global.L1 [%0];" ::"l"(global));
}
__device__ inline void prefetch_to_l2(const void* global) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(global));
}

/// Closes a group of this thread's copies.
__device__ inline void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

template <int StillOpen>
__device__ void wait_for_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(StillOpen) : "memory");
}

/// Orders this thread's writes to shared memory before later bulk copies.
__device__ inline void fence_for_bulk_copies() {
#if __CUDA_ARCH__ >= 900
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
#endif
}

#if __CUDA_ARCH__ >= 900
/// True in one lane of the warp.
__device__ inline bool is_elected() {
  uint32_t elected = 0;
  asm volatile("{ .reg .pred one; elect.sync _|one, 0xFFFFFFFF; selp.u32 %0, 1, 0, one; }"
               : "=r"(elected));
  return elected != 0;
}

// A barrier is 8 bytes of shared memory. It opens once the bytes that it expects have arrived.
__device__ inline void init_barrier(uint32_t barrier) {
  asm volatile("mbarrier.init.shared.b64 [%0], 1;" ::"r"(barrier) : "memory");
}
__device__ inline void drop_barrier(uint32_t barrier) {
  asm volatile("mbarrier.inval.shared.b64 [%0];" ::"r"(barrier) : "memory");
}
__device__ inline void expect_bytes(uint32_t barrier, int bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes)
               : "memory");
}
/// `parity` is that of the number of times it has opened before.
__device__ inline void await_barrier(uint32_t barrier, uint32_t parity) {
  asm volatile(
      "{ .reg .pred open; again: mbarrier.try_wait.parity.shared.b64 open, [%0], %1;"
      "@!open bra again; }" ::"r"(barrier),
      "r"(parity)
      : "memory");
}

/// For data that is read once, and so should be the first to leave L2.
__device__ inline void copy_in_bulk(void* to, const void* from, int bytes, uint32_t barrier) {
  asm volatile(
      "{ .reg .b64 once; createpolicy.fractional.L2::evict_first.b64 once;"
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint "
      "[%0], [%1], %2, [%3], once; }" ::"r"(shared_address(to)),
      "l"(from), "r"(bytes), "r"(barrier)
      : "memory");
}
#endif

/// In one instruction, which the compiler would split.
__device__ inline void store_pair(float* global, float first, float second) {
  asm volatile("st.global.v2.b32 [%0], {%1, %2};" ::"l"(global), "r"(bits_of(first)),
               "r"(bits_of(second)));
}

/// Two floats, rounded to a 16-bit type.
template <DType Type>
__device__ uint32_t pack_half2(float low, float high) {
  uint32_t pair = 0;
  if constexpr (Type == DType::float16) {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  }
  return pair;
}

/// a · b + c on pairs of float16.
__device__ inline uint32_t fma_half2(uint32_t a, uint32_t b, uint32_t c) {
  uint32_t result = 0;
  asm("fma.rn.f16x2 %0, %1, %2, %3;" : "=r"(result) : "r"(a), "r"(b), "r"(c));
  return result;
}

__device__ inline uint32_t abs_half2(uint32_t pair) {
  uint32_t result = 0;
  asm("abs.f16x2 %0, %1;" : "=r"(result) : "r"(pair));
  return result;
}

/// The bits of `a` where `mask` has ones, and those of `b` elsewhere, in one instruction.
__device__ inline uint32_t selected(uint32_t mask, uint32_t a, uint32_t b) {
  uint32_t result = 0;
  asm("lop3.b32 %0, %1, %2, %3, 0xE2;" : "=r"(result) : "r"(a), "r"(mask), "r"(b));
  return result;
}

/// (bits & mask) | others in one instruction, where the compiler would spend two on two constants.
__device__ inline uint32_t masked_or(uint32_t bits, uint32_t mask, uint32_t others) {
  uint32_t result = 0;
  asm("lop3.b32 %0, %1, %2, %3, 0xEA;" : "=r"(result) : "r"(bits), "r"(mask), "r"(others));
  return result;
}

/// The float after `below` in shared memory if `value` reaches `boundary`. The compiler would
/// spend three instructions on stepping the address.
__device__ inline const float* next_if_reached(const float* below, float value, float boundary) {
  uint32_t address = shared_address(below);
  asm("{ .reg .pred above; setp.ge.f32 above, %1, %2; @above add.u32 %0, %0, 4; }"
      : "+r"(address)
      : "f"(value), "f"(boundary));
  return static_cast<const float*>(__cvta_shared_to_generic(address));
}

__device__ inline float quick_sqrt(float value) {
  uint32_t result = 0;
  asm("sqrt.approx.ftz.f32 %0, %1;" : "=r"(result) : "f"(value));
  return float_from_bits(result);
}

__device__ inline float quick_rsqrt(float value) {
  uint32_t result = 0;
  asm("rsqrt.approx.ftz.f32 %0, %1;" : "=r"(result) : "f"(value));
  return float_from_bits(result);
}

/// Lets the next kernel start early, if it was launched to overlap this one.
__device__ inline void launch_dependents() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

/// Waits until the kernel before has ended and its results can be read.
__device__ inline void await_prior_grid() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

/// sums [16 × 8] += a [16 × 16] · b [16 × 8], on tensor cores.
template <DType Type>
__device__ void mma_16x8x16(float (&sums)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
  if constexpr (Type == DType::float16) {
    asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
        "{%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
  } else {
    asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 "
        "{%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
  }
}

/// Of an 8 × 8 matrix of 16-bit numbers that the warp holds.
__device__ inline uint32_t transposed(uint32_t pair) {
  uint32_t result = 0;
  asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %1;" : "=r"(result) : "r"(pair));
  return result;
}

/// Four 8 × 8 matrices from shared memory. Lane 8m + r gives the address of row r of matrix m.
template <bool Transposed>
__device__ void load_matrices(uint32_t (&to)[4], const void* row) {
  if constexpr (Transposed) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "r"(shared_address(row))
                 : "memory");
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "r"(shared_address(row))
                 : "memory");
  }
}

}  // namespace kvlens::gpu
