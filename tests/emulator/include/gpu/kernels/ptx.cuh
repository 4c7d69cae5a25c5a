#pragma once

// Takes the place of the real ptx.cuh, which says what each function does.

#include <cuda_runtime.h>

#include "core/base/tensor.h"

namespace kvlens::gpu {

inline int read_anew(int value) { return value; }
inline uint8_t* dynamic_shared() { return emulator::place.shared; }
inline uint32_t shared_address(const void* pointer) {
  return static_cast<uint32_t>(static_cast<const uint8_t*>(pointer) - dynamic_shared());
}
inline uint8_t* shared_pointer(uint32_t address) { return dynamic_shared() + address; }
inline uint32_t load_shared(uint32_t address) {
  return *reinterpret_cast<const uint32_t*>(dynamic_shared() + address);
}

inline void copy_async(void* to, const void* from, bool in_bounds = true) {
  emulator::start_copy(to, in_bounds ? from : nullptr);
}
using emulator::commit_copies;
template <int StillOpen>
void wait_for_copies() {
  emulator::await_copies(StillOpen);
}
inline void prefetch_to_l1(const void* /*global*/) {}
inline void prefetch_to_l2(const void* /*global*/) {}
inline void fence_for_bulk_copies() {}
inline void launch_dependents() {}
inline void await_prior_grid() {}

template <DType Type>
uint32_t pack_half2(float low, float high) {
  return to_16_bits(low, Type) | uint32_t{to_16_bits(high, Type)} << 16;
}
inline float half_of(uint32_t pair, int half, DType type = DType::float16) {
  return from_16_bits(static_cast<uint16_t>(pair >> 16 * half), type);
}
inline uint32_t fma_half2(uint32_t a, uint32_t b, uint32_t c) {
  const auto of = [=](int i) { return half_of(a, i) * half_of(b, i) + half_of(c, i); };
  return pack_half2<DType::float16>(of(0), of(1));
}
inline uint32_t masked_or(uint32_t bits, uint32_t mask, uint32_t others) {
  return (bits & mask) | others;
}
inline uint32_t abs_half2(uint32_t pair) { return pair & 0x7FFF7FFFU; }
inline uint32_t selected(uint32_t mask, uint32_t a, uint32_t b) { return (a & mask) | (b & ~mask); }
inline float quick_sqrt(float value) { return std::sqrt(value); }
inline float quick_rsqrt(float value) { return 1 / std::sqrt(value); }

/// The fragments are laid out as the PTX manual gives them for mma.m16n8k16.
template <DType Type>
void mma_16x8x16(float (&sums)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
  struct Operands {
    float a[2][4];  ///< of rows g and g + 8
    float b[4];     ///< of column g
  } own{};
  for (int k = 0; k < 4; ++k) {
    for (int row = 0; row < 2; ++row) own.a[row][k] = half_of(a[k / 2 * 2 + row], k % 2, Type);
    own.b[k] = half_of(k < 2 ? b0 : b1, k % 2, Type);
  }
  const auto of_lane = emulator::from_lanes(own);
  const auto lane = static_cast<int>(threadIdx.x % emulator::kLanes);
  for (int t = 0; t < 4; ++t) {
    const Operands rows = of_lane(lane / 4 * 4 + t);
    for (int h = 0; h < 2; ++h) {
      const Operands column = of_lane((lane % 4 * 2 + h) * 4 + t);
      for (int k = 0; k < 4; ++k) {
        sums[h] += rows.a[0][k] * column.b[k];
        sums[2 + h] += rows.a[1][k] * column.b[k];
      }
    }
  }
}

inline uint32_t transposed(uint32_t pair) {
  const auto of_lane = emulator::from_lanes(pair);
  const auto lane = static_cast<int>(threadIdx.x % emulator::kLanes);
  const auto element = [&](int row, int column) {
    return of_lane(4 * row + column / 2) >> column % 2 * 16 & 0xFFFF;
  };
  return element(lane % 4 * 2, lane / 4) | element(lane % 4 * 2 + 1, lane / 4) << 16;
}

}  // namespace kvlens::gpu
