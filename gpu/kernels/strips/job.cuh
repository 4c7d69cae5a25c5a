#pragma once

// The strip kernels read their codec as data, and choosing between its stages takes a third of
// their time. So they are also compiled with the facts of the common presets filled in, for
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
  bool rows_adjoin;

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

/// Any job for one rounder.
template <typename AnyRounder>
struct Unknown {
  using Rounder = AnyRounder;

  __device__ static const StripJob& filled_in(const StripJob& job) { return job; }
  static bool describes(const StripJob& job) {
    const Part& part = job.codec.format.parts[0];
    return StripQuantizer<Rounder>::kIsTable
               ? part.grid != kNoTable
               : StripQuantizer<Rounder>::kIsInteger == (part.format.code == Code::integer);
  }
};

constexpr int kKnownDim = 128;
constexpr int kEachChannel = 1;

/// `Group` channels share a scale, and `Block` are rotated together. Widths stay data.
template <ScaleRule Rule, Code Kind, int Group = kKnownDim, int Block = 1>
struct Known {
  using Rounder =
      std::conditional_t<Kind == Code::integer, IntegerRounder,
                         std::conditional_t<Kind == Code::lloyd_max || Kind == Code::iq4_nl,
                                            TableRounder, FloatRounder>>;

  __device__ __forceinline__ static StripJob filled_in(StripJob job) {
    each_fact(job, [](auto& field, auto fact) { field = fact; });
    return job;
  }
  static bool describes(StripJob job) {
    bool holds = true;
    each_fact(job, [&](auto& field, auto fact) { holds = holds && field == fact; });
    return holds;
  }

 private:
#pragma nv_exec_check_disable
  template <typename Visit>
  KVLENS_PORTABLE static void each_fact(StripJob& job, Visit fact) {
    constexpr bool kIsStatic =
        Rule == ScaleRule::calibrated || Rule == ScaleRule::fastdeploy_calibrated;
    constexpr bool kGroupsTokens = Group == kEachChannel && !kIsStatic;
    fact(job.plain.dtype, DType::bfloat16);
    fact(job.plain.extent.dim, kKnownDim);
    fact(job.plain.token_stride, kKnownDim);
    fact(job.is_aligned, true);
    fact(job.rows_adjoin, Group != kEachChannel);

    StagedFormat& format = job.codec.format;
    fact(format.rule, traits_of(Rule));
    fact(format.arithmetic, arithmetic_of(Rule, Kind, DType::bfloat16));
    fact(format.dim, kKnownDim);
    fact(format.static_scale, kIsStatic);
    fact(format.fixed_scale, kIsStatic || Rule == ScaleRule::none);
    fact(format.scales_channels, Group == kEachChannel);
    fact(format.groups_tokens, kGroupsTokens);
    fact(format.block_tokens, kGroupsTokens ? kStrip : 1);

    Part& part = format.parts[0];
    fact(part.group, Group == kEachChannel ? kKnownDim : Group);
    fact(part.format.scale, Rule);
    fact(part.format.code, Kind);
    fact(part.format.rotation_block, Block);
    if (Kind != Code::integer && Kind != Code::lloyd_max)
      fact(part.format.bits, Kind == Code::fp4_e2m1 || Kind == Code::iq4_nl ? 4 : 8);
    if (Block == 1 || traits_of(Rule).ggml_blocks) fact(format.signs, kNoTable);
    if (Block > 1) return;
    fact(part.format.rotation_gain, 1.0F);
    fact(part.inverse_gain, 1.0F);
  }
};

template <int Block>
using GgmlFacts = std::tuple<Known<ScaleRule::ggml_abs_max, Code::integer, kGgmlBlock, Block>,
                             Known<ScaleRule::ggml_signed_max, Code::integer, kGgmlBlock, Block>,
                             Known<ScaleRule::ggml_min_max, Code::integer, kGgmlBlock, Block>,
                             Known<ScaleRule::ggml_signed_max, Code::iq4_nl, kGgmlBlock, Block>>;

inline auto all_facts() {
  constexpr Code kInt = Code::integer;
  constexpr Code kFp8 = Code::fp8_e4m3;
  constexpr Code kFp4 = Code::fp4_e2m1;
  // clang-format off
  return std::tuple_cat(
      GgmlFacts<kKnownDim>(), GgmlFacts<64>(), GgmlFacts<1>(),  // keys, values, and unrotated
      std::tuple<Known<ScaleRule::norm, Code::lloyd_max, kKnownDim, kKnownDim>,
                 Known<ScaleRule::min_max, kInt>,
                 Known<ScaleRule::none, kFp8>, Known<ScaleRule::none, Code::fp8_e5m2>,
                 Known<ScaleRule::abs_max, kInt>, Known<ScaleRule::abs_max, kFp8>,
                 Known<ScaleRule::calibrated, kInt>, Known<ScaleRule::calibrated, kFp8>,
                 Known<ScaleRule::vllm_zero_point, kInt, kKnownDim, kKnownDim>,
                 Known<ScaleRule::fastdeploy_abs_max, kFp8>,
                 Known<ScaleRule::mx_exponent, kFp4, 32>, Known<ScaleRule::ggml_exponent, kFp4, 32>,
                 Known<ScaleRule::range, kInt, kEachChannel>,
                 Known<ScaleRule::range, kInt, 32>, Known<ScaleRule::range, kInt, 64>,
                 Known<ScaleRule::kvtuner, kInt, kEachChannel>,
                 Known<ScaleRule::kvtuner, kInt, 32>, Known<ScaleRule::kvtuner, kInt>,
                 Unknown<TableRounder>, Unknown<IntegerRounder>, Unknown<FloatRounder>>());
  // clang-format on
}

/// Calls `use` with the first facts that describe the job.
template <size_t Index = 0, typename Use>
cudaError_t with_facts(const StripJob& job, Use use) {
  using All = decltype(all_facts());
  using Facts = std::tuple_element_t<Index, All>;
  if constexpr (Index + 1 < std::tuple_size_v<All>) {
    if (!Facts::describes(job)) return with_facts<Index + 1>(job, use);
  }
  return use(Facts());
}

}  // namespace kvlens::gpu
