#pragma once

// Reads the exact pool. It has few tiles, which would not fit the ring, so they go straight from
// their pages to registers.

#include "gpu/kernels/attend/page_reader.cuh"

namespace kvlens::gpu {

struct ExactLayout {
  using Levels = Unquantized;
  static constexpr ScaleRule kRule = ScaleRule::none;
  static constexpr int kHalves = 1;
};

template <int Dim, int Lanes>
class PageReader<ExactLayout, Dim, Lanes> {
 public:
  __device__ __forceinline__ PageReader(const SideJob& side, int /*kv_head*/,
                                        const uint8_t* /*table*/)
      : channels_(side.channels) {}

  /// Other rows of this tile will read as zeros. It also starts these on their way.
  __device__ __forceinline__ void open(const uint8_t* tile, int begin, int end) {
    begin_ = begin;
    end_ = end;
    const int row = lane_index() / 2;
    for (int c = lane_index() % 2 * 32; row >= begin && row < end && c < channels_; c += 64)
      prefetch_to_l2(tile + 2 * (row * channels_ + c));
  }
  __device__ static void clear_outside(int /*begin*/, int /*end*/, uint8_t* /*tile*/) {}

  template <int Count>
  __device__ __forceinline__ void read(const uint8_t* tile, int row, int first,
                                       uint32_t (&pairs)[Count / 2]) const {
    unrolled<Count / 2>([&](int i) { pairs[i] = 0; });
    unrolled<Count / 8>([&](int i) {
      if (row >= begin_ && row < end_ && first + 8 * i < channels_)
        load_words<4>(tile + 2 * (row * channels_ + first + 8 * i), pairs + 4 * i);
    });
  }
  __device__ static TokenScale scale(const uint8_t* /*tile*/, int /*which*/) { return {}; }

 private:
  int channels_;
  int begin_ = 0;
  int end_ = 0;
};

}  // namespace kvlens::gpu
