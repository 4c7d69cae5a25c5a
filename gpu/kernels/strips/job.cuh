#pragma once

// The strip kernels read their codec as data, and choosing between its stages takes a third of
// their time. So they are also compiled with the settings of the common presets as constants, for
// bfloat16 at head size 128. The source is the same, and so are the bytes.

#include <tuple>

#include "gpu/kernels/launch.h"
#include "gpu/kernels/strips/quantizer.cuh"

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

/// Any job for one rounder, with no constants.
template <typename AnyRounder>
struct Generic {
  using Rounder = AnyRounder;

  __device__ static const StripJob& specialize(const StripJob& job) { return job; }
  static bool matches(const StripJob& job) {
    const Part& part = job.codec.format.parts[0];
    return StripQuantizer<Rounder>::kIsTable
               ? part.grid != kNoTable
               : StripQuantizer<Rounder>::kIsInteger == (part.code == Code::integer);
  }
};

constexpr int kSpecializedDim = 128;
constexpr int kEachChannel = 1;

/// `Group` channels share a scale, and `Block` are rotated together. Widths stay data.
template <ScaleRule Rule, Code Kind, int Group = kSpecializedDim, int Block = 1>
struct Specialized {
  using Rounder =
      std::conditional_t<Kind == Code::integer, IntegerRounder,
                         std::conditional_t<Kind == Code::lloyd_max || Kind == Code::iq4_nl,
                                            TableRounder, FloatRounder>>;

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
#pragma nv_exec_check_disable
  template <typename Visit>
  KVLENS_PORTABLE static void for_each_constant(StripJob& job, Visit constant) {
    constexpr bool kIsStatic =
        Rule == ScaleRule::calibrated || Rule == ScaleRule::fastdeploy_calibrated;
    constexpr bool kGroupsTokens = Group == kEachChannel && !kIsStatic;
    constant(job.plain.dtype, DType::bfloat16);
    constant(job.plain.extent.dim, kSpecializedDim);
    constant(job.plain.token_stride, kSpecializedDim);
    constant(job.is_aligned, true);
    constant(job.rows_contiguous, Group != kEachChannel);

    StagedFormat& format = job.codec.format;
    constant(format.rule, traits_of(Rule));
    constant(format.arithmetic, arithmetic_of(Rule, Kind, DType::bfloat16));
    constant(format.dim, kSpecializedDim);
    constant(format.static_scale, kIsStatic);
    constant(format.fixed_scale, kIsStatic || Rule == ScaleRule::none);
    constant(format.scales_channels, Group == kEachChannel);
    constant(format.groups_tokens, kGroupsTokens);
    constant(format.block.tokens, kGroupsTokens ? kStrip : 1);

    Part& part = format.parts[0];
    constant(part.scales, storage_of(Rule));
    constant(part.group, Group == kEachChannel ? kSpecializedDim : Group);
    constant(part.scale, Rule);
    constant(part.code, Kind);
    if (Kind != Code::integer && Kind != Code::lloyd_max)
      constant(part.bits, Kind == Code::fp4_e2m1 || Kind == Code::iq4_nl ? 4 : 8);

    Rotate::Tables& rotation = format.transforms.of<Rotate>();
    constant(rotation.parts[0].block, Block);
    if (Block == 1 || storage_of(Rule).ggml_blocks) constant(rotation.signs, kNoTable);
    if (Block > 1) return;
    constant(rotation.parts[0].gain, 1.0F);
    constant(rotation.parts[0].inverse_gain, 1.0F);
  }
};

template <int Block>
using GgmlSpecializations =
    std::tuple<Specialized<ScaleRule::ggml_abs_max, Code::integer, kGgmlBlock, Block>,
               Specialized<ScaleRule::ggml_signed_max, Code::integer, kGgmlBlock, Block>,
               Specialized<ScaleRule::ggml_min_max, Code::integer, kGgmlBlock, Block>,
               Specialized<ScaleRule::ggml_signed_max, Code::iq4_nl, kGgmlBlock, Block>>;

inline auto all_specializations() {
  constexpr Code kInt = Code::integer;
  constexpr Code kFp8 = Code::fp8_e4m3;
  constexpr Code kFp4 = Code::fp4_e2m1;
  // clang-format off
  return std::tuple_cat(
      GgmlSpecializations<kSpecializedDim>(), GgmlSpecializations<64>(), GgmlSpecializations<1>(),  // keys, values, and unrotated
      std::tuple<Specialized<ScaleRule::norm, Code::lloyd_max, kSpecializedDim, kSpecializedDim>,
                 Specialized<ScaleRule::min_max, kInt>,
                 Specialized<ScaleRule::none, kFp8>, Specialized<ScaleRule::none, Code::fp8_e5m2>,
                 Specialized<ScaleRule::abs_max, kInt>, Specialized<ScaleRule::abs_max, kFp8>,
                 Specialized<ScaleRule::calibrated, kInt>, Specialized<ScaleRule::calibrated, kFp8>,
                 Specialized<ScaleRule::calibrated, kInt, kEachChannel>,
                 Specialized<ScaleRule::fastdeploy_calibrated, kInt, kEachChannel>,
                 Specialized<ScaleRule::fastdeploy_calibrated, kFp8>,
                 Specialized<ScaleRule::vllm_zero_point, kInt, kSpecializedDim, kSpecializedDim>,
                 Specialized<ScaleRule::fastdeploy_abs_max, kFp8>,
                 Specialized<ScaleRule::mx_exponent, kFp4, 32>, Specialized<ScaleRule::ggml_exponent, kFp4, 32>,
                 Specialized<ScaleRule::range, kInt, kEachChannel>,
                 Specialized<ScaleRule::range, kInt, 32>, Specialized<ScaleRule::range, kInt, 64>,
                 Specialized<ScaleRule::kvtuner, kInt, kEachChannel>,
                 Specialized<ScaleRule::kvtuner, kInt, 32>, Specialized<ScaleRule::kvtuner, kInt>,
                 Generic<TableRounder>, Generic<IntegerRounder>, Generic<FloatRounder>>());
  // clang-format on
}

/// Calls `use` with the first specialization that matches the job.
template <size_t Index = 0, typename Use>
cudaError_t with_specialization(const StripJob& job, Use use) {
  using All = decltype(all_specializations());
  using Specialization = std::tuple_element_t<Index, All>;
  if constexpr (Index + 1 < std::tuple_size_v<All>) {
    if (!Specialization::matches(job)) return with_specialization<Index + 1>(job, use);
  }
  return use(Specialization());
}

}  // namespace kvlens::gpu
