#pragma once

// Matrix products of floats on tensor cores. Each float is split into two bfloat16, and three of
// the four products are taken. That keeps 16 bits of each term and float's whole range.

#include "gpu/kernels/block.cuh"

namespace kvlens::gpu {

constexpr int kPanelThreads = 128;
constexpr int kTile = 64;   // a block computes kTile × kTile sums, each warp a quarter of them,
constexpr int kDepth = 32;  // over kDepth terms at a time

/// Neighbours in a row, which one thread loads together.
constexpr int kRun = 8;
using Run = float[kRun];

/// A run as it lies in memory. Reading its numbers comes apart from asking for them, so that a
/// thread waits once for all its runs.
struct FetchedRun {
  uint32_t words[kRun];

  /// Zero after `count` numbers.
  __device__ __forceinline__ void fetch(const void* start, DType dtype, int count) {
    if (count >= kRun && reinterpret_cast<uintptr_t>(start) % 16 == 0) {
      load_words<kRun / 2>(start, words);
      if (dtype == DType::float32)
        load_words<kRun / 2>(static_cast<const uint4*>(start) + 1, words + 4);
      return;
    }
    const auto half = [&](int i) -> uint32_t {
      return 2 * i < min(count, kRun) * size_of(dtype) ? static_cast<const uint16_t*>(start)[i] : 0;
    };
    unrolled<kRun>([&](int i) { words[i] = half(2 * i) | half(2 * i + 1) << 16; });
  }
  __device__ __forceinline__ void fetch(const TensorView& tensor, int64_t head, int64_t token,
                                        int channel) {
    fetch(tensor.vector(head, token) + channel * size_of(tensor.dtype), tensor.dtype,
          static_cast<int>(tensor.extent.dim) - channel);
  }

  /// From memory that is aligned and long enough.
  template <DType Type>
  __device__ __forceinline__ void fetch_whole(const TensorView& tensor, int64_t head, int64_t token,
                                              int channel) {
    const int64_t first = head * tensor.head_stride + token * tensor.token_stride + channel;
    load_words<kRun * size_of(Type) / 4>(
        static_cast<const uint8_t*>(tensor.data) + first * size_of(Type), words);
  }

  __device__ __forceinline__ void read(DType dtype, Run& x) const {
    if (dtype == DType::float32)
      return unrolled<kRun>([&](int i) { x[i] = float_from_bits(words[i]); });
    with_half_type(dtype, [&](auto type) {
      unrolled<kRun>(
          [&](int i) { x[i] = unpack_half2<decltype(type)::value>(words[i / 2], i % 2); });
    });
  }
};

constexpr int kRunsPerThread = kTile * kDepth / kRun / kPanelThreads;

/// One side of a product in shared memory. The padding spreads a column over the banks.
template <int Rows, int Columns>
struct alignas(16) Panel {
  uint16_t parts[2][Rows][Columns + kRun];

  /// Calls `fill(round, row, column)` for this thread's runs.
  template <typename Fill>
  __device__ __forceinline__ static void each_run(Fill fill) {
    unrolled<kRunsPerThread>([&](int round) {
      const int first = (round * kPanelThreads + thread_index()) * kRun;
      const int row = first / Columns;
      // Short rows are written two at a time, and those four apart share no bank.
      fill(round, Columns == kDepth ? row / 8 * 8 + row % 2 * 4 + row % 8 / 2 : row,
           first % Columns);
    });
  }

  /// Numbers that are bfloat16 already have one part.
  __device__ __forceinline__ void set_high(int row, int column, const uint32_t* pairs) {
    *reinterpret_cast<uint4*>(&parts[0][row][column]) = {pairs[0], pairs[1], pairs[2], pairs[3]};
  }

  __device__ __forceinline__ void set(int row, int column, const Run& x) {
    constexpr DType kType = DType::bfloat16;
    uint32_t high[kRun / 2];
    uint32_t low[kRun / 2];
    unrolled<kRun / 2>([&](int i) {
      high[i] = pack_half2<kType>(x[2 * i], x[2 * i + 1]);
      low[i] = pack_half2<kType>(x[2 * i] - unpack_half2<kType>(high[i], 0),
                                 x[2 * i + 1] - unpack_half2<kType>(high[i], 1));
    });
    set_high(row, column, high);
    *reinterpret_cast<uint4*>(&parts[1][row][column]) = {low[0], low[1], low[2], low[3]};
  }
};

/// Terms run along its rows.
using TermsAcross = Panel<kTile, kDepth>;
using TermsDown = Panel<kDepth, kTile>;

/// A warp's 32 rows or columns of a panel, over 16 terms: [part][half of the 32][register].
template <int Parts>
using Fragments = uint32_t[Parts][2][4];

__device__ inline int first_row_of_warp() { return thread_index() / kWarp / 2 * (kTile / 2); }
__device__ inline int first_column_of_warp() { return thread_index() / kWarp % 2 * (kTile / 2); }

template <int Parts>
__device__ __forceinline__ void load_rows(const TermsAcross& panel, int term,
                                          Fragments<Parts>& to) {
  const int row = first_row_of_warp() + lane_index() % 16;
  unrolled<2 * Parts>([&](int i) {
    load_matrices<false>(to[i / 2][i % 2],
                         &panel.parts[i / 2][row + i % 2 * 16][term + lane_index() / 16 * 8]);
  });
}

template <typename AnyPanel, int Parts>
__device__ __forceinline__ void load_columns(const AnyPanel& panel, int term,
                                             Fragments<Parts>& to) {
  term += lane_index() & 8;
  unrolled<2 * Parts>([&](int i) {
    const int column = first_column_of_warp() + i % 2 * 16 + lane_index() / 16 * 8;
    if constexpr (std::is_same_v<AnyPanel, TermsDown>) {
      load_matrices<true>(to[i / 2][i % 2], &panel.parts[i / 2][term + lane_index() % 8][column]);
    } else {
      load_matrices<false>(to[i / 2][i % 2], &panel.parts[i / 2][column + lane_index() % 8][term]);
    }
  });
}

/// A thread's share of its warp's sums.
struct Patch {
  float sums[8][4] = {};

  template <int RowParts, int ColumnParts>
  __device__ __forceinline__ void add(const Fragments<RowParts>& rows,
                                      const Fragments<ColumnParts>& columns) {
    const auto add_product = [&](const uint32_t(&row_part)[2][4],
                                 const uint32_t(&column_part)[2][4]) {
      unrolled<8>([&](int i) {
        const uint32_t* column = column_part[i % 4 / 2] + i % 2 * 2;
        mma_16x8x16<DType::bfloat16>(sums[i], row_part[i / 4], column[0], column[1]);
      });
    };
    if constexpr (RowParts == 2) add_product(rows[1], columns[0]);
    if constexpr (ColumnParts == 2) add_product(rows[0], columns[1]);
    add_product(rows[0], columns[0]);
  }

  /// A thread holds 4 rows of the block's tile, and in each 4 pairs of columns.
  __device__ static int row(int index) {
    return first_row_of_warp() + 8 * index + lane_index() / 4;
  }
  __device__ static int column(int pair) {
    return first_column_of_warp() + 8 * pair + 2 * (lane_index() % 4);
  }
  __device__ __forceinline__ float at(int index, int pair, int half) const {
    return sums[index / 2 * 4 + pair][index % 2 * 2 + half];
  }
};

}  // namespace kvlens::gpu
