// Fused encode, decode and sweep. Like the staged kernels, this file is compiled without implied
// multiply-adds.

#include <algorithm>
#include <bit>

#include "gpu/kernels/strips/packing.cuh"
#include "gpu/kernels/strips/worker.cuh"

namespace kvlens::gpu {
namespace {

constexpr int kThreads = kStripWarps * kWarp;
constexpr int kBlocksPerSm = 4;
constexpr int kSweepTilesPerWarp = 32;
/// Few, since memory takes writes faster when they come nearly in order.
constexpr int kCodingTilesPerWarp = 2;

template <typename Specialization>
__global__ void __launch_bounds__(kThreads, kBlocksPerSm)
    encode_kernel(const __grid_constant__ StripJob given) {
  const StripJob& job = Specialization::specialize(given);
  const Worker<typename Specialization::Rounder> worker(job, StripTask::encode, job.plain.data);
  const auto& quantizer = worker.quantizer;
  const StripPacking packing(job.codec.format, worker.walk);
  const PackedTiles tiles(job.codec.format, job.packed, worker.walk);
  // A norm is summed in another order anyway. All other codecs give the stages' very bytes.
  worker.each_strip(quantizer.folds_gain(), [&](int token, Strip& x) {
    const StripMask held = worker.within(token, 0, worker.walk.tokens);
    auto scale = quantizer.choose_scale(x, held, sum_of_squares(x));
    Strip y;
    StripCodes codes;
    quantizer.scale(x, scale.exact, y);
    quantizer.rounder().encode(y, codes);
    if constexpr (std::is_same_v<typename Specialization::Rounder, TableRounder>) {
      if (quantizer.refits()) {
        each_value([&](int i) { y[i] = quantizer.rounder().level_of(codes[i]); });
        scale.stored = quantizer.refitted(x, y);
      }
    }
    fill_outside(held, codes, 0);
    worker.transpose(codes);

    PackedStrip words;
    packing.pack(codes, words);
    if (job.rows_contiguous) {
      packing.store(words, scale.stored, worker.outgoing() + tiles.row_offset(token));
      return tiles.write(token, worker.outgoing());
    }
    if (uint8_t* row = worker.packed_row(job.packed, token))
      packing.store(words, scale.stored, row);
    if (uint8_t* place = worker.channel_scale(job.packed, token))
      store_bytes(place, scale.stored, kChannelScaleBytes);
  });
}

template <typename Specialization>
__global__ void __launch_bounds__(kThreads, kBlocksPerSm)
    decode_kernel(const __grid_constant__ StripJob given) {
  const StripJob& job = Specialization::specialize(given);
  const Worker<typename Specialization::Rounder> worker(job, StripTask::decode, job.plain.data);
  const auto& quantizer = worker.quantizer;
  const StripPacking packing(job.codec.format, worker.walk);
  const PackedTiles tiles(job.codec.format, job.packed, worker.walk);
  PackedStrip words = {};
  uint32_t stored = 0;
  worker.walk.run(
      [&](int token, int slot) {
        if (job.rows_contiguous) tiles.fetch(token, worker.incoming(slot));
      },
      [&](int token, int slot) {
        if (job.rows_contiguous) {
          stored = packing.load(worker.incoming(slot), tiles.row_offset(token), words);
          return;
        }
        stored = 0;
        if (const uint8_t* row = worker.packed_row(job.packed, token))
          stored = packing.load(row, words);
        if (const uint8_t* place = worker.channel_scale(job.packed, token))
          stored = load_bytes<uint32_t>(place, kChannelScaleBytes);
      },
      [&](int token) {
        StripCodes codes;
        Strip y;
        packing.unpack(words, codes);
        worker.transpose(codes);
        each_value([&](int i) { y[i] = quantizer.rounder().level_of(codes[i]); });
        if (quantizer.kIsTable) fill_outside(worker.walk.channels, y, 0.0F);
        quantizer.apply_scale(y, quantizer.read_scale(stored, y));
        worker.transpose(y);
        worker.rotation.hadamard(y);
        if (const float gain = hadamard_of(job.codec.format).inverse_gain; gain != 1)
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
template <typename Specialization>
__global__ void __launch_bounds__(kThreads, kBlocksPerSm)
    sweep_kernel(const __grid_constant__ StripJob given, const __grid_constant__ TensorBatch batch,
                 int first_quantized, int end_quantized, HeadSums* partials) {
  const StripJob& job = Specialization::specialize(given);
  const Worker<typename Specialization::Rounder> worker(job, StripTask::sweep,
                                                        batch.data[blockIdx.z]);
  const auto& quantizer = worker.quantizer;
  const StagedFormat& format = job.codec.format;
  const Part& part = format.parts[0];
  constexpr bool kIsTable = std::is_same_v<typename Specialization::Rounder, TableRounder>;
  const bool counts_losses = !kIsTable && format.fixed_scale;
  const float gain = quantizer.folds_gain() ? 1 : hadamard_of(format).gain;
  [[maybe_unused]] const float step_gain =
      quantizer.folds_gain() ? 1 / hadamard_of(format).gain : 1;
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
    auto scale = quantizer.choose_scale(x, held, strip_energy);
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
    if constexpr (kIsTable) {
      fill_outside(held, y, 0.0F);
      if (quantizer.refits()) scale.stored = quantizer.refitted(x, y);
    }

    auto affine = quantizer.read_scale(scale.stored, y);
    if constexpr (kIsTable) affine.factor *= step_gain;
    if (kIsTable || (format.arithmetic == DType::float32 && !counts_losses)) {
      quantizer.subtract_quickly(x, affine, y);
    } else {
      quantizer.apply_scale(y, affine);
      if (counts_losses && counts) flushed += count([&](int i) { return y[i] == 0 && x[i] != 0; });
      each_value([&](int i) { y[i] -= x[i]; });
    }
    fill_outside(counted, y, 0.0F);
    const float strip_error = sum_of_squares(y);
    if (counts) error += strip_error;
  });

  const double growth = double{gain} * gain * hadamard_of(format).block;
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

bool scales_suit_strips(const StagedFormat& format) {
  if (format.scales_channels) {  // a tile then holds only 32 channels, and cannot rotate them
    return hadamard_of(format).block == 1 && format.transforms.of<Rotate>().signs == kNoTable &&
           (!format.groups_tokens || format.block.tokens == kStrip);
  }
  const int group = format.parts[0].group;
  return group >= format.dim || has_fp4_blocks(format.parts[0]) ||
         (group % kStrip == 0 && std::has_single_bit(static_cast<unsigned>(group)));
}

StripJob job_for(const DeviceCodec& codec, const TensorView& plain, const TensorView& packed) {
  return {codec, plain, packed, is_aligned(plain),
          PackedTiles::are_contiguous(codec.format, packed)};
}

}  // namespace

bool strips_support(const FittedCodec& codec) {
  using enum ScaleRule;
  static const Features supported{
      Features::transforms<Rotate>(),
      {Rotation::hadamard, Rotation::ggml, Rotation::vllm},
      {Code::integer, Code::fp8_e4m3, Code::fp8_e5m2, Code::fp4_e2m1, Code::lloyd_max,
       Code::iq4_nl},
      {none,
       ScaleRule::norm,
       min_max,
       abs_max,
       range,
       kvtuner,
       llm_compressor_abs_max,
       vllm_zero_point,
       fastdeploy_abs_max,
       ggml_abs_max,
       ggml_signed_max,
       ggml_min_max,
       ggml_exponent,
       mx_exponent,
       ceil_exponent,
       deepseek_exponent,
       nvfp4,
       nvfp4_unit,
       e4m3_block,
       calibrated,
       fastdeploy_calibrated,
       transformers_calibrated},
      {QuantizerFeature::channel_groups, QuantizerFeature::token_groups,
       QuantizerFeature::static_zero_point, QuantizerFeature::norm_correction,
       QuantizerFeature::four_over_six}};
  return supported.includes(codec.features) && codec.stages.parts[0].grid_cells <= kMaxGridCells &&
         scales_suit_strips(codec.stages);
}

cudaError_t launch_strip_encode(const DeviceCodec& codec, const TensorView& from,
                                const TensorView& to, cudaStream_t stream) {
  const StripJob job = job_for(codec, from, to);
  return with_specialization<Specializations>(job, [&]<typename Specialization>(Specialization) {
    return launch(encode_kernel<Specialization>, coding_grid(job, StripTask::encode), kThreads,
                  stream, job);
  });
}

cudaError_t launch_strip_decode(const DeviceCodec& codec, const TensorView& from,
                                const TensorView& to, cudaStream_t stream) {
  const StripJob job = job_for(codec, to, from);
  return with_specialization<Specializations>(job, [&]<typename Specialization>(Specialization) {
    return launch(decode_kernel<Specialization>, coding_grid(job, StripTask::decode), kThreads,
                  stream, job);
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
  const cudaError_t status =
      with_specialization<SweepSpecializations>(job, [&]<typename Specialization>(Specialization) {
        return launch(sweep_kernel<Specialization>, grid, kThreads, stream, job, batch,
                      within(quantized.begin), within(quantized.end), partials);
      });
  if (status != cudaSuccess) return status;
  return launch_sum_partials(partials, grid.x, grid.y * grid.z, sums, stream);
}

}  // namespace kvlens::gpu
