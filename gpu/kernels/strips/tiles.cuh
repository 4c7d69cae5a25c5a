#pragma once

// A tile is the 32 strips that a warp works on at once. It passes through shared memory, so that
// global memory is read and written in whole lines, and ahead of time.

#include "gpu/kernels/strips/strip.cuh"

namespace kvlens::gpu {

constexpr int kStripWarps = 4;
constexpr int kQuadBytes = 16;

/// A tile holds whole vectors, or where channels have their own scales, 32 channels of 32 tokens.
struct Tiling {
  int lane_bits = 0;    ///< log2 of the strips that a vector has in one tile
  int across_bits = 0;  ///< log2 of the tiles that lie side by side

  KVLENS_PORTABLE explicit Tiling(const StagedFormat& format) {
    int bits = 0;
    while (kStrip << bits < format.dim) ++bits;
    (format.scales_channels ? across_bits : lane_bits) = bits;
  }
  KVLENS_PORTABLE int tokens() const { return kStrip >> lane_bits; }
};

/// One warp's way through a head, and its lanes' places in each tile.
struct TileWalk {
  __device__ TileWalk(Tiling tiling, Extent extent)
      : tiling(tiling), tokens(static_cast<int>(extent.tokens)) {
    const int warp = static_cast<int>(blockIdx.x) * kStripWarps + warp_index();
    first_channel = (warp & ((1 << tiling.across_bits) - 1)) * kStrip;
    first_token = (warp >> tiling.across_bits) * tiling.tokens();
    stride = (static_cast<int>(gridDim.x) * kStripWarps >> tiling.across_bits) * tiling.tokens();
    row = lane_index() >> tiling.lane_bits;
    channel = first_channel + (lane_index() & ((1 << tiling.lane_bits) - 1)) * kStrip;
    const bool is_full = extent.dim == kStrip << (tiling.lane_bits + tiling.across_bits);
    channels = is_full ? kWholeStrip : first_values(static_cast<int>(extent.dim) - channel);
  }

  /// Runs `fetch(token, slot)` two tiles ahead. Then `take(token, slot)` empties the slot, and
  /// `work(token)` overlaps its refilling.
  template <typename Fetch, typename Take, typename Work>
  __device__ __forceinline__ void run(Fetch fetch, Take take, Work work) const {
    launch_dependents();
    await_prior_grid();
    const auto start = [&](int token, int slot) {
      if (token < tokens) fetch(token, slot);
      commit_copies();
    };
#pragma unroll 1
    for (int slot = 0; slot < 2; ++slot) start(first_token + slot * stride, slot);
#pragma unroll 1
    for (int token = first_token, slot = 0; token < tokens; token += stride, slot ^= 1) {
      wait_for_copies<1>();
      __syncwarp(kFullMask);
      take(token, slot);
      __syncwarp(kFullMask);
      start(token + 2 * stride, slot);
      work(token);
    }
  }

  Tiling tiling;
  int tokens;
  int first_channel;
  int first_token;
  int stride;
  // Of this lane's strip:
  int row;
  int channel;
  StripMask channels;  ///< those within the head size
};

/// Tiles of a floating-point tensor.
class PlainTiles {
 public:
  /// Each strip is padded, so that the lanes' reads spread over the banks.
  KVLENS_PORTABLE static int bytes(DType dtype) {
    return kWarp * (kStrip * size_of(dtype) + kQuadBytes);
  }

  __device__ PlainTiles(const TensorView& tensor, void* data, bool is_aligned, const TileWalk& walk)
      : walk_(walk),
        dtype_(tensor.dtype),
        size_bits_(dtype_ == DType::float32 ? 2 : 1),
        is_aligned_(is_aligned) {
    start_ = static_cast<uint8_t*>(data) +
             ((blockIdx.y * tensor.head_stride + walk.first_channel) << size_bits_);
    row_stride_ = static_cast<uint32_t>(tensor.token_stride) << size_bits_;
    row_bytes_ = (static_cast<int>(tensor.extent.dim) - walk.first_channel) * (1 << size_bits_);
  }

  __device__ DType dtype() const { return dtype_; }

  __device__ __forceinline__ void fetch(int token, uint8_t* tile) const {
    each_piece(
        token, tile,
        [](uint4* shared, uint4* global, bool in_bounds) { copy_async(shared, global, in_bounds); },
        [](uint16_t* shared, uint16_t* global, bool in_bounds) {
          *shared = in_bounds ? *global : 0;
        });
  }

  template <int Count>
  __device__ __forceinline__ static void read(const uint8_t* tile, uint32_t (&words)[Count]) {
    load_words<Count>(tile + lane_index() * (4 * Count + kQuadBytes), words);
  }

  __device__ __forceinline__ void write(const Strip& x, int token, uint8_t* tile) const {
    __syncwarp(kFullMask);
    if (dtype_ == DType::float32) {
      put<kStrip>(tile, [&](int i) { return bits_of(x[i]); });
    } else {
      with_half_type(dtype_, [&](auto type) {
        put<kStrip / 2>(
            tile, [&](int i) { return pack_half2<decltype(type)::value>(x[2 * i], x[2 * i + 1]); });
      });
    }
    __syncwarp(kFullMask);
    const auto store = [](auto* shared, auto* global, bool in_bounds) {
      if (in_bounds) *global = *shared;
    };
    each_piece(token, tile, store, store);
  }

 private:
  struct Place {
    int shared;
    int row;
    int byte;
  };

  template <int Count, typename Word>
  __device__ __forceinline__ static void put(uint8_t* tile, Word word) {
    auto* quads = reinterpret_cast<uint4*>(tile + lane_index() * (4 * Count + kQuadBytes));
    unrolled<Count / 4>([&](int i) {
      quads[i] = {word(4 * i), word(4 * i + 1), word(4 * i + 2), word(4 * i + 3)};
    });
  }

  /// Pairs the tile's pieces with the tensor's: 16 bytes each if those are aligned, else two.
  template <typename MoveQuad, typename MoveHalf>
  __device__ __forceinline__ void each_piece(int token, uint8_t* tile, MoveQuad move_quad,
                                             MoveHalf move_half) const {
    const auto move = [&](auto piece, auto mover, int round, int size_bits) {
      using Piece = decltype(piece);
      // A row is a power of two long, so the lane's part and the round's simply add up.
      const auto place = [&](int index) {
        const int offset = index * static_cast<int>(sizeof piece);
        const int strip = offset >> (5 + size_bits);
        return Place{offset + strip * kQuadBytes, strip >> walk_.tiling.lane_bits,
                     offset & ((kStrip << (size_bits + walk_.tiling.lane_bits)) - 1)};
      };
      const Place own = place(lane_index());
      const Place shift = place(round * kWarp);
      uint8_t* global =
          start_ + own.byte + uint64_t{row_stride_} * static_cast<uint32_t>(token + own.row);
      mover(reinterpret_cast<Piece*>(tile + own.shared + shift.shared),
            reinterpret_cast<Piece*>(global + (shift.row * row_stride_ + shift.byte)),
            own.byte + shift.byte < row_bytes_ && token + own.row < walk_.tokens - shift.row);
    };
    if (is_aligned_ && size_bits_ == 1) {
      unrolled<4>([&](int round) { move(uint4(), move_quad, round, 1); });
    } else if (is_aligned_) {
#pragma unroll 1
      for (int round = 0; round < 8; ++round) move(uint4(), move_quad, round, 2);
    } else {
#pragma unroll 1
      for (int round = 0; round < 16 << size_bits_; ++round)
        move(uint16_t(), move_half, round, size_bits_);
    }
  }

  TileWalk walk_;
  DType dtype_;
  int size_bits_;
  bool is_aligned_;
  uint8_t* start_;
  uint32_t row_stride_;
  int row_bytes_;
};

/// Tiles of encoded rows that are contiguous. In shared memory they keep their offset from 16
/// bytes.
class PackedTiles {
 public:
  /// With room for 8-bit codes, a scale for each strip, that offset, and reads of whole words.
  static constexpr int kBytes = kWarp * (kStrip + 4) + 2 * kQuadBytes;

  __device__ PackedTiles(const StagedFormat& format, const TensorView& packed, const TileWalk& walk)
      : walk_(walk), start_(packed.vector(blockIdx.y, 0)), row_bytes_(format.block.row_bytes) {}

  /// If not, each lane must reach its own bytes in the tensor.
  static bool are_contiguous(const StagedFormat& format, const TensorView& packed) {
    return !format.scales_channels && packed.token_stride == format.block.row_bytes;
  }
  /// Where this lane's row lies in the tile.
  __device__ int row_offset(int token) const { return skew(token) + walk_.row * row_bytes_; }

  __device__ __forceinline__ void fetch(int token, uint8_t* tile) const {
    each_piece(
        token, tile, [](uint4* shared, uint4* global) { copy_async(shared, global); },
        [](uint8_t* shared, uint8_t* global) { *shared = *global; });
  }

  __device__ __forceinline__ void write(int token, uint8_t* tile) const {
    __syncwarp(kFullMask);
    const auto store = [](auto* shared, auto* global) { *global = *shared; };
    each_piece(token, tile, store, store);
  }

 private:
  __device__ uint8_t* rows(int token) const { return start_ + int64_t{token} * row_bytes_; }
  __device__ int skew(int token) const {
    return static_cast<int>(reinterpret_cast<uintptr_t>(rows(token)) % kQuadBytes);
  }

  /// Whole quads, and single bytes at ragged ends, so that nothing outside the rows is touched.
  template <typename MoveQuad, typename MoveByte>
  __device__ __forceinline__ void each_piece(int token, uint8_t* tile, MoveQuad move_quad,
                                             MoveByte move_byte) const {
    const int begin = skew(token);
    const int end = begin + min(walk_.tiling.tokens(), walk_.tokens - token) * row_bytes_;
    uint8_t* global = rows(token) - begin;
    const int first_quad = (begin + kQuadBytes - 1) & -kQuadBytes;
#pragma unroll 1
    for (int at = first_quad + lane_index() * kQuadBytes; at + kQuadBytes <= end;
         at += kWarp * kQuadBytes) {
      move_quad(reinterpret_cast<uint4*>(tile + at), reinterpret_cast<uint4*>(global + at));
    }
    if ((begin | end) % kQuadBytes == 0) return;
    const bool leads = lane_index() < kQuadBytes;
    const int at = leads ? begin + lane_index()
                         : max(first_quad, end & -kQuadBytes) + lane_index() - kQuadBytes;
    if (at < end && (!leads || at < first_quad)) move_byte(tile + at, global + at);
  }

  TileWalk walk_;
  uint8_t* start_;
  int row_bytes_;
};

}  // namespace kvlens::gpu
