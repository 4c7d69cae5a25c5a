// Fused encode, decode and sweep. Like the staged kernels, this file is compiled without implied
// multiply-adds.

#include <algorithm>
#include <bit>

#include "gpu/kernels/strips/packing.cuh"
#include "gpu/kernels/strips/worker.cuh"

namespace kvlens::gpu {
namespace {

constexpr int kThreads = kStripWarps * kWarp;
constexpr int kBlocksPerProcessor = 4;
constexpr int kSweepTilesPerWarp = 32;
/// Few, since memory takes writes faster when they come nearly in order.
constexpr int kCodingTilesPerWarp = 2;

template <typename Facts>
__global__ void __launch_bounds__(kThreads, kBlocksPerProcessor)
    encode_kernel(const __grid_constant__ StripJob given) {
  const StripJob& job = Facts::filled_in(given);
  const Worker<typename Facts::Rounder> worker(job, StripTask::encode, job.plain.data);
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
    if (job.rows_adjoin) {
      packing.store(words, scale.stored, worker.outgoing() + tiles.row_offset(token));
      return tiles.write(token, worker.outgoing());
    }
    if (uint8_t* row = worker.packed_row(job.packed, token))
      packing.store(words, scale.stored, row);
    if (uint8_t* place = worker.channel_scale(job.packed, token))
      store_bytes(place, scale.stored, 4);
  });
}

template <typename Facts>
__global__ void __launch_bounds__(kThreads, kBlocksPerProcessor)
    decode_kernel(const __grid_constant__ StripJob given) {
  const StripJob& job = Facts::filled_in(given);
  const Worker<typename Facts::Rounder> worker(job, StripTask::decode, job.plain.data);
  const auto& quantizer = worker.quantizer;
  const StripPacking packing(job.codec.format, worker.walk);
  const PackedTiles tiles(job.codec.format, job.packed, worker.walk);
  PackedStrip words = {};
  uint32_t stored = 0;
  worker.walk.run(
      [&](int token, int slot) {
        if (job.rows_adjoin) tiles.fetch(token, worker.incoming(slot));
      },
      [&](int token, int slot) {
        if (job.rows_adjoin) {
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

/// In a float, which takes one instruction less for each value.
template <typename Test>
__device__ __forceinline__ float count(Test test) {
  float counts[2] = {};
  each_value([&](int i) { counts[i % 2] += test(i) ? 1.0F : 0.0F; });
  return counts[0] + counts[1];
}

/// Sums the error in the rotated basis, where it is the same but for a factor.
template <typename Facts>
__global__ void __launch_bounds__(kThreads, kBlocksPerProcessor)
    sweep_kernel(const __grid_constant__ StripJob given, const __grid_constant__ TensorBatch batch,
                 int first_quantized, int end_quantized, HeadSums* partials) {
  const StripJob& job = Facts::filled_in(given);
  const Worker<typename Facts::Rounder> worker(job, StripTask::sweep, batch.data[blockIdx.z]);
  const auto& quantizer = worker.quantizer;
  const StagedFormat& format = job.codec.format;
  const Part& part = format.parts[0];
  const bool counts_losses = !quantizer.kIsTable && format.fixed_scale;
  const float gain = quantizer.folds_gain() ? 1 : part.format.rotation_gain;
  const float step_gain = quantizer.folds_gain() ? 1 / part.format.rotation_gain : 1;
  float error = 0;
  float energy = 0;
  float clipped = 0;
  float flushed = 0;
  worker.each_strip(true, [&](int token, Strip& x) {
    const StripMask held = worker.within(token, 0, worker.walk.tokens);
    const StripMask counted = worker.within(token, first_quantized, end_quantized);
    const bool counts = worker.reaches(token, first_quantized, end_quantized);
    const float strip_energy = sum_of_squares(x);
    energy += strip_energy;
    ChosenScale scale = quantizer.choose_scale(x, held, strip_energy);
    Strip y;
    quantizer.scale(x, scale.exact, y);
    if (counts_losses && counts) {
      fill_outside(counted, x, 0.0F);
      fill_outside(counted, y, 0.0F);
      clipped += count([&](int i) {
        return quantizer.kIsInteger ? y[i] < part.clip_below || y[i] > part.clip_above
                                    : fabsf(y[i]) > part.clip_above;
      });
    }
    quantizer.rounder().round(y);
    if (quantizer.kIsTable) fill_outside(held, y, 0.0F);
    if (quantizer.refits()) scale.stored = quantizer.refitted(x, y);

    Affine affine = quantizer.read_scale(scale.stored, y);
    affine.factor *= step_gain;
    if (quantizer.kIsTable || (format.arithmetic == DType::float32 && !counts_losses)) {
      quantizer.subtract_quickly(x, affine, y);
    } else {
      quantizer.rescale(y, affine);
      if (counts_losses && counts) flushed += count([&](int i) { return y[i] == 0 && x[i] != 0; });
      each_value([&](int i) { y[i] -= x[i]; });
    }
    fill_outside(counted, y, 0.0F);
    const float strip_error = sum_of_squares(y);
    if (counts) error += strip_error;
  });

  const double growth = double{gain} * gain * part.format.rotation_block;
  HeadSums sums{{reduce_block(double{error}, Plus()) / growth,
                 reduce_block(double{energy}, Plus()) / growth}};
  if (counts_losses) {
    sums.clipped = reduce_block(clipped, Plus());
    sums.flushed = reduce_block(flushed, Plus());
  }
  if (thread_index() == 0) {
    partials[(size_t{blockIdx.z} * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x] = sums;
  }
}

/// The blocks for one head. Their warps cover whole rows of tiles.
int64_t blocks_for(Tiling tiling, Extent extent, int64_t tiles_per_warp) {
  const int64_t across = int64_t{1} << tiling.across_bits;
  const int64_t warps = across * ceil_div(extent.tokens, tiling.tokens() * tiles_per_warp);
  return ceil_div<int64_t>(warps, kStripWarps);
}

Grid coding_grid(const StripJob& job, StripTask task) {
  const Extent extent = job.plain.extent;
  return {.x = blocks_for(Tiling(job.codec.format), extent, kCodingTilesPerWarp),
          .y = extent.heads,
          .shared_bytes = size_t{kStripWarps} * job.warp_bytes(task),
          .overlaps = true};
}

StripJob job_for(const DeviceCodec& codec, const TensorView& plain, const TensorView& packed) {
  return {codec, plain, packed, is_aligned(plain), PackedTiles::adjoin(codec.format, packed)};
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
  const StripJob job = job_for(codec, from, to);
  return with_facts(job, [&]<typename Facts>(Facts) {
    return launch(encode_kernel<Facts>, coding_grid(job, StripTask::encode), kThreads, stream, job);
  });
}

cudaError_t launch_strip_decode(const DeviceCodec& codec, const TensorView& from,
                                const TensorView& to, cudaStream_t stream) {
  const StripJob job = job_for(codec, to, from);
  return with_facts(job, [&]<typename Facts>(Facts) {
    return launch(decode_kernel<Facts>, coding_grid(job, StripTask::decode), kThreads, stream, job);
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
  const StripJob job{
      codec, shape, {}, std::ranges::all_of(tensors, is_aligned), !codec.format.scales_channels};
  const Grid grid{strip_partial_count(codec.format, shape.extent) / shape.extent.heads,
                  shape.extent.heads, std::ssize(tensors),
                  size_t{kStripWarps} * job.warp_bytes(StripTask::sweep)};
  const auto within = [&](int64_t token) {
    return static_cast<int>(std::clamp<int64_t>(token, 0, shape.extent.tokens));
  };
  const cudaError_t status = with_facts(job, [&]<typename Facts>(Facts) {
    return launch(sweep_kernel<Facts>, grid, kThreads, stream, job, batch, within(quantized.begin),
                  within(quantized.end), partials);
  });
  if (status != cudaSuccess) return status;
  return launch_sum_partials(partials, grid.x, grid.y * grid.z, sums, stream);
}

}  // namespace kvlens::gpu
