#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string_view>

#include "core/base/float_formats.h"

namespace kvlens {

enum class DType { float32, float16, bfloat16, int64, uint8 };
enum class Device { cpu, cuda };

KVLENS_PORTABLE constexpr int size_of(DType dtype) {
  switch (dtype) {
    case DType::int64: return 8;
    case DType::float32: return 4;
    case DType::uint8: return 1;
    default: return 2;
  }
}

constexpr bool is_float(DType dtype) { return dtype != DType::int64 && dtype != DType::uint8; }
std::string_view name_of(DType dtype);

// A float32 cache counts as 16 bits a value, so what it would store in its own type is float16.
KVLENS_PORTABLE uint16_t to_16_bits(float value, DType dtype) {
  return dtype == DType::bfloat16 ? to_bfloat16(value) : to_float16(value);
}
KVLENS_PORTABLE float from_16_bits(uint16_t bits, DType dtype) {
  return dtype == DType::bfloat16 ? from_bfloat16(bits) : from_float16(bits);
}
/// The nearest number that `dtype` holds.
KVLENS_PORTABLE float narrowed(float value, DType dtype) {
  return dtype == DType::float32 ? value : from_16_bits(to_16_bits(value, dtype), dtype);
}

struct Extent {
  int64_t heads = 0;
  int64_t tokens = 0;
  int64_t dim = 0;

  int64_t elements() const { return heads * tokens * dim; }
  bool operator==(const Extent&) const = default;
};

/// A non-owning [heads, tokens, dim] array. Strides count elements; channels are adjacent.
/// Packed codes are `uint8`, with one encoded vector along `dim`.
struct TensorView {
  void* data = nullptr;
  DType dtype = DType::float32;
  Device device = Device::cpu;
  Extent extent;
  int64_t head_stride = 0;
  int64_t token_stride = 0;

  static TensorView dense(void* data, DType dtype, Extent extent, Device device = Device::cpu) {
    return {data, dtype, device, extent, extent.tokens * extent.dim, extent.dim};
  }

  KVLENS_PORTABLE uint8_t* vector(int64_t head, int64_t token) const {
    return static_cast<uint8_t*>(data) +
           (head * head_stride + token * token_stride) * size_of(dtype);
  }

  /// One element of a floating-point tensor that lies in the caller's own memory.
  KVLENS_PORTABLE float at(int64_t head, int64_t token, int64_t channel) const {
    const void* start = vector(head, token);
    if (dtype == DType::float32) return static_cast<const float*>(start)[channel];
    return from_16_bits(static_cast<const uint16_t*>(start)[channel], dtype);
  }

  KVLENS_PORTABLE void set(int64_t head, int64_t token, int64_t channel, float value) const {
    void* start = vector(head, token);
    if (dtype == DType::float32) {
      static_cast<float*>(start)[channel] = value;
    } else {
      static_cast<uint16_t*>(start)[channel] = to_16_bits(value, dtype);
    }
  }

  TensorView head(int64_t index) const;
  /// `count` tokens of every head.
  TensorView tokens(int64_t first, int64_t count) const;
  TensorView channels(int64_t first, int64_t count) const;
  size_t bytes() const { return static_cast<size_t>(extent.elements() * size_of(dtype)); }
  bool is_dense() const;
};

/// A view that keeps its memory alive. Copies share that memory.
struct Tensor : TensorView {
  std::shared_ptr<const void> storage;

  explicit operator bool() const { return data != nullptr; }
  // NOLINTNEXTLINE(bugprone-derived-method-shadowing-base-method): this one shares the storage
  Tensor head(int64_t index) const { return {TensorView::head(index), storage}; }
};

/// Dense, uninitialised host memory.
Tensor host_tensor(DType dtype, Extent extent);

void copy_on_all_cores(const uint8_t* from, size_t bytes, uint8_t* to);

/// Seeded standard normal numbers, for benchmarks and tests.
Tensor random_normal(DType dtype, Extent extent, uint64_t seed);

}  // namespace kvlens
