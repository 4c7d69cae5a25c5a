#pragma once

// One `Rounder` for each code: from a scaled value to its level and code, and back.
// A kernel that uses only the level never computes the code.

#include "gpu/kernels/block.cuh"
#include "gpu/kernels/launch.h"

namespace kvlens::gpu {

struct Rounded {
  float level;
  int32_t code;
};

/// Divides many values by one number.
class Divider {
 public:
  /// If it `multiplies`, the rough quotient is the wanted one.
  __device__ Divider(float divisor, bool multiplies)
      : divisor_(divisor), reciprocal_(1 / divisor), correction_(multiplies ? 0 : reciprocal_) {}

  __device__ float roughly(float value) const { return value * reciprocal_; }

  /// One Newton step gives the correctly rounded quotient. 16-bit inputs often land exactly
  /// between two levels, and the rough quotient would break those ties at random.
  __device__ float exactly(float value) const {
    const float rough = roughly(value);
    return fmaf(fmaf(rough, -divisor_, value), correction_, rough);
  }

 private:
  float divisor_;
  float reciprocal_;
  float correction_;
};

template <Code>
class Rounder;

template <>
class Rounder<Code::integer> {
 public:
  __device__ explicit Rounder(const DeviceCodec& codec) : format_(codec.format) {}

  __device__ Rounded round(float value, const Divider& divider) const {
    const float scaled = divider.exactly(value);
    const float level = truncf(scaled + copysignf(0.5F, scaled));
    return {level, static_cast<int32_t>(level) & ((1 << format_.bits) - 1)};
  }
  __device__ float level_of(int32_t code) const { return integer_level(format_, code); }

 private:
  const VectorFormat& format_;
};

template <>
class Rounder<Code::fp8_e4m3> {
 public:
  __device__ explicit Rounder(const DeviceCodec& /*codec*/) {}

  __device__ static Rounded round(float value, const Divider& divider) {
    // The Newton step turns -0 into +0, and FP8 keeps that sign.
    const float level = copysignf(round_to_e4m3(divider.exactly(value)), value);
    return {level, static_cast<int32_t>(e4m3_code(level))};
  }
  __device__ static float level_of(int32_t code) { return e4m3_level(static_cast<uint32_t>(code)); }
};

template <>
class Rounder<Code::lloyd_max> {
 public:
  /// Every thread of the block must construct one: together they fill the shared tables.
  __device__ explicit Rounder(const DeviceCodec& codec)
      : gain_(codec.grid_gain), last_cell_(float_from_bits(codec.grid_cells - 1)) {
    for (int i = thread_index(); i <= codec.grid_cells; i += static_cast<int>(blockDim.x)) {
      if (i < codec.grid_cells) tables().boundary[i] = codec.tables->boundary[i];
      if (i < 1 << codec.format.bits) tables().centroid[i] = codec.tables->centroid[i];
      tables().level[i] = codec.tables->level[i];
      tables().code[i] = codec.tables->code[i];
    }
    __syncthreads();
  }

  /// As `LookupGrid::cell_of`. Up to 4 bits each table spans the banks once, so nothing conflicts.
  __device__ Rounded round(float value, const Divider& divider) const {
    const float scaled = divider.roughly(value);
    const uint32_t cell = bits_of(__saturatef(fmaf(scaled, gain_, 0.5F)) * last_cell_);
    // Written out, as the compiler would spend three instructions on stepping the address.
    auto entry = static_cast<uint32_t>(__cvta_generic_to_shared(&tables().boundary[cell]));
    asm("{ .reg .pred above; setp.ge.f32 above, %1, %2; @above add.u32 %0, %0, 4; }"
        : "+r"(entry)
        : "f"(scaled), "f"(tables().boundary[cell]));
    static_assert(offsetof(CodebookTables, boundary) == 0);
    const auto* row = static_cast<const char*>(__cvta_shared_to_generic(entry));
    return {*reinterpret_cast<const float*>(row + offsetof(CodebookTables, level)),
            *reinterpret_cast<const int32_t*>(row + offsetof(CodebookTables, code))};
  }
  __device__ static float level_of(int32_t code) { return tables().centroid[code]; }

 private:
  __device__ static CodebookTables& tables() {
    __shared__ CodebookTables shared;
    return shared;
  }

  float gain_;
  float last_cell_;  // a subnormal, so that a product with it is rounded straight to an integer
};

}  // namespace kvlens::gpu
