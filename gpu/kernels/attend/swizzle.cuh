#pragma once

// Rows whose size is a power of two would all start in one bank of shared memory. Padding them
// would cost 5% of the bandwidth, as a copy is slower where its two ends lie differently within a
// line. So the eight chunks of 16 bytes change places within each line.

#include "gpu/kernels/attend/job.cuh"

namespace kvlens::gpu {

constexpr int kChunkBytes = 16;

/// Eight lanes load at once, and their addresses differ in three bits, which are given as masks.
/// Each of those that lies above the line flips one of the line's own that is not among them.
KVLENS_PORTABLE constexpr int flips(int byte, int first, int second, int third) {
  int spare = (kLineBytes - kChunkBytes) & ~(first | second | third);
  int flipped = 0;
  const auto add = [&](int bit) {
    if (bit < kLineBytes) return;
    const int lowest = spare & -spare;
    flipped |= static_cast<int>(static_cast<uint32_t>(byte & bit) / (bit / lowest));
    spare ^= lowest;
  };
  add(first);
  add(second);
  add(third);
  return flipped;
}

/// Where a tile's byte lies. For scores, the lanes read the quarters of two rows that are four
/// apart. For mixing, they read two eighths of four neighbouring rows.
template <int RowBytes>
KVLENS_PORTABLE constexpr int swizzled(int byte) {
  constexpr int kEighth = RowBytes / 8 > kChunkBytes ? RowBytes / 8 : kChunkBytes;
  return byte ^ flips(byte, RowBytes / 4, RowBytes / 2, 4 * RowBytes) ^
         flips(byte, kEighth, RowBytes, 2 * RowBytes);
}

}  // namespace kvlens::gpu
