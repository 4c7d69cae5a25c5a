#include "core/runtime/backend/cpu/staged_kernels.h"

#include <algorithm>
#include <array>

#include "core/base/parallel.h"
#include "core/runtime/backend/append.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/runtime/backend/cpu/staged_kernels.cpp"
#include <hwy/foreach_target.h>
#include "core/runtime/backend/cpu/trellis-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace kvlens::cpu::HWY_NAMESPACE {

using stages::Run;
using stages::Workspace;

// With wide registers, the team brings its own versions of the heavy stages. The last four are the
// general ones, inlined so that the compiler vectorises them for this instruction set. No operation
// is fused or reordered, so the bytes stay the same.
#if HWY_CAP_GE256
#define KVLENS_WIDE HWY_NOINLINE HWY_FLATTEN

struct Team : stages::SingleThread {};

HWY_NOINLINE void search_trellis(const Team& /*team*/, const Workspace& at, const Part& part) {
  if (!fills_registers(at)) return search_trellis(stages::SingleThread(), at, part);
  search_trellis_in_registers(at, part);
}
HWY_NOINLINE void look_up_trellis(const Team& /*team*/, const Workspace& at, const Part& part) {
  if (!fills_registers(at)) return look_up_trellis(stages::SingleThread(), at, part);
  look_up_trellis_levels(at, part);
}
KVLENS_WIDE bool read_token(const Team& team, Workspace& at, const TensorView& tensor, int64_t head,
                            int64_t token) {
  return stages::read_token<Team>(team, at, tensor, head, token);
}
KVLENS_WIDE void invert_transforms(const Team& team, const Workspace& at, bool flag) {
  stages::invert_transforms<Team>(team, at, flag);
}
KVLENS_WIDE void encode_row(const Team& team, const Workspace& at, bool flag, uint8_t* row) {
  stages::encode_row<Team>(team, at, flag, row);
}
KVLENS_WIDE bool decode_row(const Team& team, const Workspace& at, const uint8_t* row,
                            const uint8_t* channel_scales) {
  return stages::decode_row<Team>(team, at, row, channel_scales);
}
#undef KVLENS_WIDE
#else
using Team = stages::SingleThread;
#endif

void encode_tokens(Workspace& at, const TensorView& from, const TensorView& to, Run run) {
  encode_run(Team(), at, from, to, run);
}

void decode_tokens(Workspace& at, const TensorView& from, const TensorView& to, Run run) {
  decode_run(Team(), at, from, to, run);
}

HeadSums measure_tokens(Workspace& at, const TensorView& tensor, Run run, TokenRange quantized) {
  return measure_run(Team(), at, tensor, run, quantized);
}

HeadSums compare_tokens(Workspace& at, const TensorView& exact, const TensorView& decoded, Run run,
                        TokenRange quantized) {
  return compare_run(Team(), at, exact, decoded, run, quantized);
}

void transform_tokens(Workspace& at, const TensorView& from, const TensorView& to, Run run) {
  for (int64_t token = run.tokens.begin; token < run.tokens.end; ++token) {
    read_token(Team(), at, from, run.head, token);
    std::copy_n(at.values, from.extent.dim, reinterpret_cast<float*>(to.vector(run.head, token)));
  }
}

void scale_tokens(Workspace& at, const TensorView& head, Run run, float* scaled) {
  const StagedFormat& format = at.format;
  for (int64_t token = run.tokens.begin; token < run.tokens.end; ++token) {
    float* to = scaled + token * format.dim;
    if (stages::starts_group(format, token))
      scale_channels(Team(), at, head, 0, token, at.channel_scales);
    encode_row(Team(), at, read_token(Team(), at, head, 0, token), at.row);
    std::copy_n(at.scaled, format.dim, to);
    for (int i = 0; i < format.block.outliers; ++i)
      to[stages::outlier_at(format, at.row, i).channel] = NAN;
  }
}

void append_token(const SideAppend& side, int64_t head, int64_t token, float* memory) {
  side.store(Team(), head, token, memory);
}

void gather_token(const SideAppend& side, int64_t head, int64_t token, float* memory) {
  side.fetch(Team(), head, token, memory);
}

}  // namespace kvlens::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kvlens::cpu {
namespace {

using stages::Run;
using stages::SingleThread;
using stages::Workspace;

HWY_EXPORT(encode_tokens);
HWY_EXPORT(decode_tokens);
HWY_EXPORT(measure_tokens);
HWY_EXPORT(compare_tokens);
HWY_EXPORT(transform_tokens);
HWY_EXPORT(scale_tokens);
HWY_EXPORT(append_token);
HWY_EXPORT(gather_token);

/// Calls `task(workspace, run, index)` for each run of a tensor, on all cores.
template <typename Task>
void for_each_run(const StagedFormat& format, const float* tables, Extent extent,
                  const Task& task) {
  parallel_for(extent.heads * Run::per_head(format, extent), [&](int64_t index) {
    std::vector<float> memory(Workspace::size(format));
    Workspace at(format, tables, memory.data());
    task(at, Run::at(format, extent, index), index);
  });
}

template <typename Task>
void for_each_run(const FittedCodec& codec, Extent extent, const Task& task) {
  for_each_run(codec.stages, codec.tables->data(), extent, task);
}

/// Each head's sum of `measure(workspace, run)`.
template <typename Measure>
std::vector<HeadSums> sum_runs(const StagedFormat& format, const float* tables, Extent extent,
                               const Measure& measure) {
  const int64_t per_head = Run::per_head(format, extent);
  std::vector<HeadSums> runs(extent.heads * per_head);
  for_each_run(format, tables, extent,
               [&](Workspace& at, Run run, int64_t index) { runs[index] = measure(at, run); });
  std::vector<HeadSums> heads(extent.heads);
  for (size_t i = 0; i < runs.size(); ++i) heads[i / per_head] += runs[i];
  return heads;
}

}  // namespace

void staged_encode(const FittedCodec& codec, const TensorView& from, const TensorView& to) {
  for_each_run(codec, from.extent, [&](Workspace& at, Run run, int64_t) {
    HWY_DYNAMIC_DISPATCH(encode_tokens)(at, from, to, run);
  });
}

void staged_decode(const FittedCodec& codec, const TensorView& from, const TensorView& to) {
  for_each_run(codec, to.extent, [&](Workspace& at, Run run, int64_t) {
    HWY_DYNAMIC_DISPATCH(decode_tokens)(at, from, to, run);
  });
}

void staged_decode(const FittedCodec& codec, const TensorView& from, const TensorView& to,
                   int64_t head, TokenRange tokens, int64_t first_position, float* memory) {
  StagedFormat format = codec.stages;
  format.page_starts = nullptr;
  format.first_position = first_position - tokens.begin;
  Workspace at(format, codec.tables->data(), memory);
  TensorView row = to;  // which `decode_run` indexes by head and token
  row.head_stride = row.token_stride = 0;
  for (int64_t token = tokens.begin; token < tokens.end; ++token) {
    row.data = to.vector(0, token - tokens.begin);
    HWY_DYNAMIC_DISPATCH(decode_tokens)(at, from, row, {head, {token, token + 1}});
  }
}

static void for_each_token(const AppendStep& step,
                           void (*move)(const SideAppend&, int64_t, int64_t, float*)) {
  const auto side_of = [&](Side side) {
    const FittedCodec* codec = step.cache.codecs[side];
    return SideAppend::of(step, side, codec == nullptr ? nullptr : codec->tables->data());
  };
  const std::array sides{side_of(Side::key), side_of(Side::value)};
  const Extent extent = step.tokens.key.extent;
  constexpr int64_t kVectorsPerTask = 32;  // fewer take less time than waking a thread
  const int64_t vectors = extent.heads * 2 * extent.tokens;
  parallel_for(ceil_div(vectors, kVectorsPerTask), [&](int64_t task) {
    std::array<float, Workspace::kMaxUngroupedSize> memory;
    for (int64_t i = task * kVectorsPerTask; i < std::min((task + 1) * kVectorsPerTask, vectors);
         ++i) {
      const int64_t row = i / extent.tokens;
      move(sides[row % 2], row / 2, i % extent.tokens, memory.data());
    }
  });
}

void append(const AppendStep& step) { for_each_token(step, HWY_DYNAMIC_DISPATCH(append_token)); }
void gather(const AppendStep& step) { for_each_token(step, HWY_DYNAMIC_DISPATCH(gather_token)); }

std::vector<HeadSums> staged_sweep(const FittedCodec& codec, const TensorView& tensor,
                                   TokenRange quantized) {
  return sum_runs(codec.stages, codec.tables->data(), tensor.extent, [&](Workspace& at, Run run) {
    return HWY_DYNAMIC_DISPATCH(measure_tokens)(at, tensor, run, quantized);
  });
}

std::vector<HeadSums> compare(const TensorView& exact, const TensorView& decoded,
                              TokenRange quantized) {
  StagedFormat format{};
  format.dim = static_cast<int>(exact.extent.dim);
  return sum_runs(format, nullptr, exact.extent, [&](Workspace& at, Run run) {
    return HWY_DYNAMIC_DISPATCH(compare_tokens)(at, exact, decoded, run, quantized);
  });
}

Tensor transformed(const FittedCodec& codec, const TensorView& tensor) {
  Tensor result = host_tensor(DType::float32, tensor.extent);
  for_each_run(codec, tensor.extent, [&](Workspace& at, Run run, int64_t) {
    HWY_DYNAMIC_DISPATCH(transform_tokens)(at, tensor, result, run);
  });
  return result;
}

std::vector<float> scaled_values(const FittedCodec& codec, const TensorView& head) {
  std::vector<float> scaled(head.extent.elements());
  for_each_run(codec, head.extent, [&](Workspace& at, Run run, int64_t) {
    HWY_DYNAMIC_DISPATCH(scale_tokens)(at, head, run, scaled.data());
  });
  return scaled;
}

Trace trace(const FittedCodec& codec, const TensorView& head, const TensorView& packed) {
  const StagedFormat& format = codec.stages;
  const auto count = static_cast<size_t>(head.extent.elements());
  Trace trace{scaled_values(codec, head), std::vector<uint8_t>(count), std::vector<float>(count),
              std::vector<uint8_t>(count)};
  for_each_run(codec, head.extent, [&](Workspace& at, Run run, int64_t) {
    for (int64_t token = run.tokens.begin; token < run.tokens.end; ++token) {
      const int64_t first = token * format.dim;
      const stages::PackedPlace place(format, packed, 0, token);
      read_token(SingleThread(), at, head, 0, token);
      std::copy_n(at.values, format.dim, &trace.error[first]);
      decode_row(SingleThread(), at, place.row, place.channel_scales);
      for (int c = 0; c < format.dim; ++c) {
        const Part& part = format.parts[c < format.parts[0].dim ? 0 : 1];
        trace.level[first + c] = part.code != Code::trellis
                                     ? at.codes[c]
                                     : stages::trellis_level_index(at.codes + part.first_channel,
                                                                   c - part.first_channel);
        trace.flushed[first + c] =
            static_cast<uint8_t>(at.decoded[c] == 0 && trace.error[first + c] != 0);
        trace.error[first + c] -= at.decoded[c];
      }
    }
  });
  return trace;
}

}  // namespace kvlens::cpu
#endif
