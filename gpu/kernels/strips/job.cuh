#pragma once

// The strip kernels read their codec as data, and choosing between its stages takes a third of
// their time. So they are also compiled with the settings of the common presets as constants, for
// 16-bit input. The source is the same, and so are the bytes.

#include <tuple>

#include "gpu/kernels/launch.h"
#include "gpu/kernels/strips/block_quantizer.cuh"

namespace kvlens::gpu {

enum class StripTask { encode, decode, sweep };

struct StripJob {
  DeviceCodec codec;
  TensorView plain;
  TensorView packed;
  bool is_aligned;
  bool rows_contiguous;

  // A warp's shared memory: two tiles on their way in, and then one on its way out or a transposer.
  KVLENS_PORTABLE int incoming_bytes(StripTask task) const {
    return task == StripTask::decode ? PackedTiles::kBytes : PlainTiles::bytes(plain.dtype);
  }
  KVLENS_PORTABLE int warp_bytes(StripTask task) const {
    const int outgoing = task == StripTask::decode   ? PlainTiles::bytes(plain.dtype)
                         : task == StripTask::encode ? PackedTiles::kBytes
                                                     : 0;
    const int square = codec.format.scales_channels ? Transposer::kBytes : 0;
    return 2 * incoming_bytes(task) + (outgoing > square ? outgoing : square);
  }
};

// A specialization says whether it `matches` a job, and `specialize` gives that job with the
// constants in place, for the compiler to propagate.

KVLENS_PORTABLE constexpr bool has_fp4_blocks(const PartLayout& part) {
  return part.scales.group == kFp4Block;
}

/// Any job for one rounder, with no constants.
template <typename AnyRounder>
struct Generic {
  using Rounder = AnyRounder;

  __device__ static const StripJob& specialize(const StripJob& job) { return job; }
  static bool matches(const StripJob& job) {
    const Part& part = job.codec.format.parts[0];
    if (has_fp4_blocks(part) != std::is_same_v<Rounder, BlockRounder>) return false;
    return StripQuantizer<Rounder>::kIsTable
               ? part.grid != kNoTable
               : StripQuantizer<Rounder>::kIsInteger == (part.code == Code::integer);
  }
};

constexpr int kUsualDim = 128;
constexpr int kWhole = 0;
constexpr int kEachChannel = 1;

/// `Group` channels share a scale, and `Block` are rotated together. Widths stay data.
template <ScaleRule Rule, Code Kind, int Group = kWhole, int Block = 1, int Dim = kUsualDim>
struct Specialized {
  using Rounder = std::conditional_t<
      Kind == Code::integer, IntegerRounder,
      std::conditional_t<Kind == Code::lloyd_max || Kind == Code::iq4_nl, TableRounder,
                         std::conditional_t<Group == kFp4Block, BlockRounder, FloatRounder>>>;

  __device__ __forceinline__ static StripJob specialize(StripJob job) {
    for_each_constant(job, [](auto& field, auto value) { field = value; });
    return job;
  }
  static bool matches(StripJob job) {
    bool holds = true;
    for_each_constant(job, [&](auto& field, auto value) { holds = holds && field == value; });
    return holds;
  }

 private:
  KVLENS_PORTABLE static constexpr int channels_in(int count) {
    return count == kWhole ? Dim : count;
  }

#pragma nv_exec_check_disable
  template <typename Visit>
  KVLENS_PORTABLE static void for_each_constant(StripJob& job, Visit constant) {
    constexpr bool kIsStatic =
        Rule == ScaleRule::calibrated || Rule == ScaleRule::fastdeploy_calibrated;
    constexpr bool kGroupsTokens = Group == kEachChannel && !kIsStatic;
    constexpr DType kArithmetic = arithmetic_of(Rule, Kind, DType::bfloat16);
    const bool is_float16 = kArithmetic == DType::float32 && job.plain.dtype == DType::float16;
    constant(job.plain.dtype, is_float16 ? DType::float16 : DType::bfloat16);
    constant(job.plain.extent.dim, Dim);
    constant(job.plain.token_stride, Dim);
    constant(job.is_aligned, true);
    constant(job.rows_contiguous, Group != kEachChannel);

    StagedFormat& format = job.codec.format;
    constant(format.rule, traits_of(Rule));
    constant(format.arithmetic, kArithmetic);
    constant(format.dim, Dim);
    constant(format.static_scale, kIsStatic);
    constant(format.fixed_scale, kIsStatic || is_nvfp4(Rule) || Rule == ScaleRule::none);
    constant(format.scales_channels, Group == kEachChannel);
    constant(format.groups_tokens, kGroupsTokens);
    constant(format.block.tokens, kGroupsTokens ? kStrip : 1);

    Part& part = format.parts[0];
    constant(part.scales, storage_of(Rule));
    constant(part.group, channels_in(Group == kEachChannel ? kWhole : Group));
    constant(part.scale, Rule);
    constant(part.code, Kind);
    constant(part.four_over_six, false);
    if (Kind != Code::integer && Kind != Code::lloyd_max)
      constant(part.bits, Kind == Code::fp4_e2m1 || Kind == Code::iq4_nl ? 4 : 8);

    Rotate::Tables& rotation = format.transforms.of<Rotate>();
    constant(rotation.parts[0].block, channels_in(Block));
    if (Block == 1 || storage_of(Rule).ggml_blocks) constant(rotation.signs, kNoTable);
    if (Block != 1) return;
    constant(rotation.parts[0].gain, 1.0F);
    constant(rotation.parts[0].inverse_gain, 1.0F);
  }
};

template <typename... Tuples>
using Joined = decltype(std::tuple_cat(Tuples()...));

/// ggml rotates keys as a whole, and values in blocks of 64.
template <ScaleRule Rule, Code Kind = Code::integer, int Dim = kUsualDim>
using GgmlSpecializations =
    std::tuple<Specialized<Rule, Kind, kGgmlBlock, kWhole, Dim>,
               Specialized<Rule, Kind, kGgmlBlock, Dim == 64 ? kWhole : 64, Dim>,
               Specialized<Rule, Kind, kGgmlBlock, 1, Dim>>;

/// The codecs of `turboquant_*`, `fp8`, `*_per_token_head` at 8 bits, `nvfp4`, `q8_0` and `q4_0`.
template <int Dim>
using CommonSpecializations =
    Joined<std::tuple<Specialized<ScaleRule::norm, Code::lloyd_max, kWhole, kWhole, Dim>,
                      Specialized<ScaleRule::min_max, Code::integer, kWhole, 1, Dim>,
                      Specialized<ScaleRule::none, Code::fp8_e4m3, kWhole, 1, Dim>,
                      Specialized<ScaleRule::abs_max, Code::integer, kWhole, 1, Dim>,
                      Specialized<ScaleRule::abs_max, Code::fp8_e4m3, kWhole, 1, Dim>,
                      Specialized<ScaleRule::nvfp4, Code::fp4_e2m1, kFp4Block, 1, Dim>>,
           GgmlSpecializations<ScaleRule::ggml_abs_max, Code::integer, Dim>,
           GgmlSpecializations<ScaleRule::ggml_signed_max, Code::integer, Dim>>;

using Specializations =
    Joined<CommonSpecializations<kUsualDim>, GgmlSpecializations<ScaleRule::ggml_min_max>,
           GgmlSpecializations<ScaleRule::ggml_signed_max, Code::iq4_nl>,
           std::tuple<Specialized<ScaleRule::none, Code::fp8_e5m2>,
                      Specialized<ScaleRule::calibrated, Code::integer>,
                      Specialized<ScaleRule::calibrated, Code::fp8_e4m3>,
                      Specialized<ScaleRule::calibrated, Code::integer, kEachChannel>,
                      Specialized<ScaleRule::fastdeploy_calibrated, Code::integer, kEachChannel>,
                      Specialized<ScaleRule::fastdeploy_calibrated, Code::fp8_e4m3>,
                      Specialized<ScaleRule::vllm_zero_point, Code::integer, kWhole, kWhole>,
                      Specialized<ScaleRule::fastdeploy_abs_max, Code::fp8_e4m3>,
                      Specialized<ScaleRule::mx_exponent, Code::fp4_e2m1, 32>,
                      Specialized<ScaleRule::ggml_exponent, Code::fp4_e2m1, 32>,
                      Specialized<ScaleRule::range, Code::integer, kEachChannel>,
                      Specialized<ScaleRule::range, Code::integer, 32>,
                      Specialized<ScaleRule::range, Code::integer, 64>,
                      Specialized<ScaleRule::kvtuner, Code::integer, kEachChannel>,
                      Specialized<ScaleRule::kvtuner, Code::integer, 32>,
                      Specialized<ScaleRule::kvtuner, Code::integer>, Generic<TableRounder>,
                      Generic<IntegerRounder>, Generic<BlockRounder>, Generic<FloatRounder>>>;

/// A sweep writes nothing, so its instructions count the most.
using SweepSpecializations =
    Joined<CommonSpecializations<64>, CommonSpecializations<256>, Specializations>;

/// Calls `use` with the first specialization that matches the job.
template <typename All, size_t Index = 0, typename Use>
cudaError_t with_specialization(const StripJob& job, Use use) {
  using Specialization = std::tuple_element_t<Index, All>;
  if constexpr (Index + 1 < std::tuple_size_v<All>) {
    if (!Specialization::matches(job)) return with_specialization<All, Index + 1>(job, use);
  }
  return use(Specialization());
}

}  // namespace kvlens::gpu
