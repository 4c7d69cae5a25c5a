// Fused encode, decode and sweep. Like the staged kernels, this file is compiled without implied
// multiply-adds.

#include <algorithm>
#include <bit>

#include "core/codec/stages/runs.h"
#include "gpu/kernels/launch.h"
#include "gpu/kernels/strips/packing.cuh"
#include "gpu/kernels/strips/quantizer.cuh"

namespace kvlens::gpu {
namespace {

constexpr int kThreads = kStripWarps * kWarp;
constexpr int kBlocksPerProcessor = 4;
constexpr int kSweepTilesPerWarp = 32;

/// A warp's shared memory: two tiles on their way in, and then one on its way out or a transposer.
struct WarpMemory {
  int incoming;
  int outgoing;

  WarpMemory(const StagedFormat& format, int incoming, int outgoing)
      : incoming(incoming),
        outgoing(format.scales_channels ? std::max(outgoing, Transposer::kBytes) : outgoing) {}

  KVLENS_PORTABLE int bytes() const { return 2 * incoming + outgoing; }
};

struct Job {
  DeviceCodec codec;
  Tiling tiling;
  WarpMemory memory;
  TensorView plain;
  TensorView packed;
};

/// What all three kernels set up.
template <typename Rounder>
struct Worker {
  __device__ Worker(const Job& job, void* plain_data)
      : at{job.codec.format, job.codec.tables, blockIdx.y},
        walk(job.tiling, job.plain.extent),
        plain(job.plain, plain_data, walk),
        rotation(at, walk.channel),
        quantizer(at, walk),
        incoming_bytes(job.memory.incoming),
        memory(block_memory() + warp_index() * job.memory.bytes()) {}

  __device__ const VectorFormat& code() const { return at.format.parts[0].format; }
  __device__ uint8_t* incoming(int slot) const { return memory + slot * incoming_bytes; }
  __device__ uint8_t* outgoing() const { return incoming(2); }

  /// Where channels have their own scales, the quantizer's strip is one channel of 32 tokens.
  __device__ bool is_transposed() const { return !quantizer.kIsTable && at.format.scales_channels; }
  template <typename Values>
  __device__ __forceinline__ void transpose(Values& values) const {
    if (is_transposed()) Transposer{outgoing()}(values);
  }
  /// The values of the quantizer's strip that lie within the head and these tokens.
  __device__ StripMask within(int token, int begin, int end) const {
    if (!is_transposed())
      return token + walk.row >= begin && token + walk.row < end ? walk.channels : 0;
    if (walk.first_channel + lane_index() >= at.format.dim) return 0;
    return first_values(end - token) & ~first_values(begin - token);
  }

  /// Calls `work(token, strip)` with each of this lane's transformed strips.
  template <typename Work>
  __device__ __forceinline__ void each_strip(bool may_use_tensor_cores, Work work) const {
    Strip x;
    const bool on_tensor_cores = may_use_tensor_cores &&
                                 rotation.suits_tensor_cores(at.format.dim) &&
                                 plain.dtype() != DType::float32;
    walk.run([&](int token, int slot) { plain.fetch(token, incoming(slot)); },
             [&](int /*token*/, int slot) { read(incoming(slot), on_tensor_cores, x); },
             [&](int token) {
               if (!on_tensor_cores) {
                 rotation.flip_signs(x);
                 rotation.hadamard(x);
               }
               if (code().rotation_gain != 1 && !quantizer.folds_gain())
                 each_value([&](int i) { x[i] *= code().rotation_gain; });
               transpose(x);
               work(token, x);
             });
  }

  __device__ __forceinline__ void read(const uint8_t* tile, bool rotates, Strip& x) const {
    if (plain.dtype() == DType::float32) {
      uint32_t words[kStrip];
      PlainTiles::read(tile, words);
      return each_value([&](int i) { x[i] = float_from_bits(words[i]); });
    }
    uint32_t pairs[kStrip / 2];
    PlainTiles::read(tile, pairs);
    with_half_type(plain.dtype(), [&](auto type) {
      constexpr DType kType = decltype(type)::value;
      if (rotates) return rotation.rotate_pairs<kType>(pairs, x);
      each_value([&](int i) { x[i] = half_of<kType>(pairs[i / 2], i % 2); });
    });
  }

  /// Where this lane's channel has its scale, in a group over tokens.
  __device__ uint8_t* channel_scale(const TensorView& packed, int token) const {
    const int channel = walk.first_channel + lane_index();
    if (!is_transposed() || !at.format.groups_tokens || channel >= at.format.dim) return nullptr;
    return stages::PackedPlace(at.format, packed, at.head, token).channel_scales + 4 * channel;
  }
  /// Null past the tensor's end. A last group over tokens has all its rows.
  __device__ uint8_t* packed_row(const TensorView& packed, int token) const {
    if (token + walk.row >= walk.tokens && !at.format.groups_tokens) return nullptr;
    return stages::PackedPlace(at.format, packed, at.head, token + walk.row).row;
  }

  HeadFormat at;
  Walk walk;
  PlainTiles plain;
  StripRotation rotation;
  StripQuantizer<Rounder> quantizer;
  int incoming_bytes;
  uint8_t* memory;
};

template <typename Rounder>
__global__ void __launch_bounds__(kThreads, kBlocksPerProcessor)
    encode_kernel(const __grid_constant__ Job job) {
  const Worker<Rounder> worker(job, job.plain.data);
  const auto& quantizer = worker.quantizer;
  const StripPacking packing(job.codec.format, worker.walk);
  const PackedTiles tiles(job.codec.format, job.packed, worker.walk);
  // A norm is summed in another order anyway. All other codecs give the stages' very bytes.
  worker.each_strip(quantizer.folds_gain(), [&](int token, Strip& x) {
    const StripMask held = worker.within(token, 0, worker.walk.tokens);
    ChosenScale scale = quantizer.choose_scale(x, held, sum_of_squares(x));
    Strip y;
    StripCodes codes;
    quantizer.scale(x, scale.exact, y);
    quantizer.rounder().encode(y, codes);
    if (quantizer.refits()) {
      each_value([&](int i) { y[i] = quantizer.rounder().level_of(codes[i]); });
      scale.stored = quantizer.refitted(x, y);
    }
    fill_outside(held, codes, 0);
    worker.transpose(codes);

    PackedStrip words;
    packing.pack(codes, words);
    if (tiles.adjoin()) {
      packing.store(words, scale.stored, worker.outgoing() + tiles.row_offset(token));
      return tiles.write(token, worker.outgoing());
    }
    if (uint8_t* row = worker.packed_row(job.packed, token))
      packing.store(words, scale.stored, row);
    if (uint8_t* place = worker.channel_scale(job.packed, token))
      store_bytes(place, scale.stored, 4);
  });
}

template <typename Rounder>
__global__ void __launch_bounds__(kThreads, kBlocksPerProcessor)
    decode_kernel(const __grid_constant__ Job job) {
  const Worker<Rounder> worker(job, job.plain.data);
  const auto& quantizer = worker.quantizer;
  const StripPacking packing(job.codec.format, worker.walk);
  const PackedTiles tiles(job.codec.format, job.packed, worker.walk);
  PackedStrip words = {};
  uint32_t stored = 0;
  worker.walk.run(
      [&](int token, int slot) {
        if (tiles.adjoin()) tiles.fetch(token, worker.incoming(slot));
      },
      [&](int token, int slot) {
        if (tiles.adjoin()) {
          stored = packing.load(worker.incoming(slot), tiles.row_offset(token), words);
          return;
        }
        stored = 0;
        if (const uint8_t* row = worker.packed_row(job.packed, token))
          stored = packing.load(row, words);
        if (const uint8_t* place = worker.channel_scale(job.packed, token))
          stored = load_bytes<uint32_t>(place, 4);
      },
      [&](int token) {
        StripCodes codes;
        Strip y;
        packing.unpack(words, codes);
        worker.transpose(codes);
        each_value([&](int i) { y[i] = quantizer.rounder().level_of(codes[i]); });
        if (quantizer.kIsTable) fill_outside(worker.walk.channels, y, 0.0F);
        quantizer.rescale(y, quantizer.read_scale(stored, y));
        worker.transpose(y);
        worker.rotation.hadamard(y);
        if (const float gain = job.codec.format.parts[0].inverse_gain; gain != 1)
          each_value([&](int i) { y[i] *= gain; });
        worker.rotation.flip_signs(y);
        worker.plain.write(y, token, worker.outgoing());
      });
}

struct TensorBatch {
  void* data[kMaxSweepTensors];
};

template <typename Test>
__device__ __forceinline__ int count_within(StripMask mask, Test test) {
  StripMask passing = 0;
  each_value([&](int i) {
    if (test(i)) passing |= 1U << i;
  });
  return __popc(passing & mask);
}

/// Sums the error in the rotated basis, where it is the same but for a factor.
template <typename Rounder>
__global__ void __launch_bounds__(kThreads, kBlocksPerProcessor)
    sweep_kernel(const __grid_constant__ Job job, const __grid_constant__ TensorBatch batch,
                 int first_quantized, int end_quantized, HeadSums* partials) {
  const Worker<Rounder> worker(job, batch.data[blockIdx.z]);
  const auto& quantizer = worker.quantizer;
  const StagedFormat& format = job.codec.format;
  const Part& part = format.parts[0];
  const bool counts_losses = !quantizer.kIsTable && format.fixed_scale;
  const float gain = quantizer.folds_gain() ? 1 : part.format.rotation_gain;
  const float step_gain = quantizer.folds_gain() ? 1 / part.format.rotation_gain : 1;
  float error = 0;
  float energy = 0;
  int clipped = 0;
  int flushed = 0;
  worker.each_strip(true, [&](int token, Strip& x) {
    const StripMask held = worker.within(token, 0, worker.walk.tokens);
    const StripMask counted = worker.within(token, first_quantized, end_quantized);
    const float strip_energy = sum_of_squares(x);
    energy += strip_energy;
    ChosenScale scale = quantizer.choose_scale(x, held, strip_energy);
    Strip y;
    quantizer.scale(x, scale.exact, y);
    if (counts_losses) {
      clipped += count_within(
          counted, [&](int i) { return y[i] < part.clip_below || y[i] > part.clip_above; });
    }
    quantizer.rounder().round(y);
    if (quantizer.kIsTable) fill_outside(held, y, 0.0F);
    if (quantizer.refits()) scale.stored = quantizer.refitted(x, y);

    const Affine affine = quantizer.read_scale(scale.stored, y);
    if (quantizer.kIsTable) {
      each_value([&](int i) { y[i] = fmaf(y[i], affine.factor * step_gain, -x[i]); });
    } else if (format.arithmetic == DType::float32 && affine.zero == 0 && !counts_losses) {
      each_value([&](int i) { y[i] = fmaf(y[i], affine.factor, affine.minimum) - x[i]; });
    } else {
      quantizer.rescale(y, affine);
      if (counts_losses)
        flushed += count_within(counted, [&](int i) { return y[i] == 0 && x[i] != 0; });
      each_value([&](int i) { y[i] -= x[i]; });
    }
    fill_outside(counted, y, 0.0F);
    error += sum_of_squares(y);
  });

  const double growth = double{gain} * gain * part.format.rotation_block;
  HeadSums sums{{reduce_block<kThreads>(double{error}, Plus()) / growth,
                 reduce_block<kThreads>(double{energy}, Plus()) / growth}};
  if (counts_losses) {
    sums.clipped = reduce_block<kThreads>(clipped, Plus());
    sums.flushed = reduce_block<kThreads>(flushed, Plus());
  }
  if (thread_index() == 0) {
    partials[(size_t{blockIdx.z} * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x] = sums;
  }
}

/// Calls `start` with a null pointer to the rounder for a code.
template <typename Start>
cudaError_t with_rounder(const StagedFormat& format, Start start) {
  if (format.parts[0].grid != kNoTable) return start(static_cast<TableRounder*>(nullptr));
  if (format.parts[0].format.code == Code::integer)
    return start(static_cast<IntegerRounder*>(nullptr));
  return start(static_cast<FloatRounder*>(nullptr));
}

/// The blocks for one head. Their warps cover whole rows of tiles.
int64_t blocks_for(Tiling tiling, Extent extent, int64_t tiles_per_warp) {
  const int64_t across = int64_t{1} << tiling.across_bits;
  const int64_t warps = across * ceil_div(extent.tokens, tiling.tokens() * tiles_per_warp);
  return ceil_div<int64_t>(warps, kStripWarps);
}

/// One wave of blocks, so that each keeps its pipeline full for as long as can be.
cudaError_t launch_wave(void (*kernel)(Job), const Job& job, cudaStream_t stream) {
  const Extent extent = job.plain.extent;
  const int64_t wave =
      int64_t{device_attribute(cudaDevAttrMultiProcessorCount)} * kBlocksPerProcessor;
  const int64_t rounds =
      ceil_div(blocks_for(job.tiling, extent, 1), std::max<int64_t>(wave / extent.heads, 1));
  return launch(kernel,
                {blocks_for(job.tiling, extent, rounds), extent.heads, 1,
                 size_t{kStripWarps} * job.memory.bytes()},
                kThreads, stream, job);
}

}  // namespace

bool fits_strips(const StagedFormat& format) {
  const Part& part = format.parts[0];
  const VectorFormat& code = part.format;
  const bool has_rounder =
      part.grid != kNoTable ? part.grid_cells <= kMaxGridCells && code.scale != ScaleRule::best_fit
                            : part.levels == kNoTable;
  const bool groups_strips =
      part.group >= format.dim ||
      (part.group % kStrip == 0 && std::has_single_bit(static_cast<unsigned>(part.group)));
  const bool scales_strips = format.scales_channels
                                 ? code.rotation_block == 1 && format.signs == kNoTable &&
                                       (!format.groups_tokens || format.block_tokens == kStrip)
                                 : groups_strips;
  return is_plainly_coded(format) && format.mean == kNoTable && format.channel_scale == kNoTable &&
         has_rounder && scales_strips && code.scale != ScaleRule::nvfp4;
}

cudaError_t launch_strip_encode(const DeviceCodec& codec, const TensorView& from,
                                const TensorView& to, cudaStream_t stream) {
  const WarpMemory memory(codec.format, PlainTiles::bytes(from.dtype), PackedTiles::kBytes);
  return with_rounder(codec.format, [&]<typename Rounder>(Rounder*) {
    return launch_wave(encode_kernel<Rounder>, {codec, Tiling(codec.format), memory, from, to},
                       stream);
  });
}

cudaError_t launch_strip_decode(const DeviceCodec& codec, const TensorView& from,
                                const TensorView& to, cudaStream_t stream) {
  const WarpMemory memory(codec.format, PackedTiles::kBytes, PlainTiles::bytes(to.dtype));
  return with_rounder(codec.format, [&]<typename Rounder>(Rounder*) {
    return launch_wave(decode_kernel<Rounder>, {codec, Tiling(codec.format), memory, to, from},
                       stream);
  });
}

int64_t strip_partial_count(const StagedFormat& format, Extent extent) {
  return extent.heads * blocks_for(Tiling(format), extent, kSweepTilesPerWarp);
}

cudaError_t launch_strip_sweep(const DeviceCodec& codec, std::span<const TensorView> tensors,
                               TokenRange quantized, HeadSums* partials, HeadSums* sums,
                               cudaStream_t stream) {
  if (tensors.empty() || tensors.size() > kMaxSweepTensors) return cudaErrorInvalidValue;
  TensorBatch batch{};
  std::ranges::transform(tensors, batch.data, &TensorView::data);
  const TensorView& shape = tensors.front();
  const Job job{
      codec, Tiling(codec.format), {codec.format, PlainTiles::bytes(shape.dtype), 0}, shape, {}};
  const Grid grid{strip_partial_count(codec.format, shape.extent) / shape.extent.heads,
                  shape.extent.heads, std::ssize(tensors),
                  size_t{kStripWarps} * job.memory.bytes()};
  const auto within = [&](int64_t token) {
    return static_cast<int>(std::clamp<int64_t>(token, 0, shape.extent.tokens));
  };
  const cudaError_t status = with_rounder(codec.format, [&]<typename Rounder>(Rounder*) {
    return launch(sweep_kernel<Rounder>, grid, kThreads, stream, job, batch,
                  within(quantized.begin), within(quantized.end), partials);
  });
  if (status != cudaSuccess) return status;
  return launch_sum_partials(partials, grid.x, grid.y * grid.z, sums, stream);
}

}  // namespace kvlens::gpu
