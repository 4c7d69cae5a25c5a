#include "core/runtime/backend/cpu/staged_kernels.h"

#include <algorithm>
#include <array>

#include "core/base/parallel.h"
#include "core/runtime/backend/append.h"
#include "core/runtime/codec/format/single_thread.h"

namespace kvlens::cpu {
namespace {

using stages::Run;
using stages::SingleThread;
using stages::Workspace;

/// Calls `task(workspace, run, index)` for each run of a tensor, on all cores.
template <typename Task>
void for_each_run(const FittedCodec& codec, Extent extent, const Task& task) {
  const StagedFormat& format = codec.stages;
  parallel_for(extent.heads * Run::per_head(format, extent), [&](int64_t index) {
    std::vector<float> memory(Workspace::size(format));
    Workspace at(format, codec.tables->data(), memory.data());
    task(at, Run::at(format, extent, index), index);
  });
}

}  // namespace

void staged_encode(const FittedCodec& codec, const TensorView& from, const TensorView& to) {
  for_each_run(codec, from.extent, [&](Workspace& at, Run run, int64_t) {
    encode_run(SingleThread(), at, from, to, run);
  });
}

void staged_decode(const FittedCodec& codec, const TensorView& from, const TensorView& to) {
  for_each_run(codec, to.extent, [&](Workspace& at, Run run, int64_t) {
    decode_run(SingleThread(), at, from, to, run);
  });
}

void staged_decode(const FittedCodec& codec, const TensorView& from, const TensorView& to,
                   int64_t head, TokenRange tokens, int64_t first_position, float* memory) {
  StagedFormat format = codec.stages;
  format.page_starts = nullptr;
  format.first_position = first_position - tokens.begin;
  Workspace at(format, codec.tables->data(), memory);
  for (int64_t token = tokens.begin; token < tokens.end; ++token) {
    decode_token(SingleThread(), at, from, head, token);
    std::copy_n(at.decoded, format.dim,
                reinterpret_cast<float*>(to.vector(0, token - tokens.begin)));
  }
}

void append(const AppendStep& step) {
  const auto side_of = [&](Side side) {
    const FittedCodec* codec = step.cache.codecs[side];
    return SideAppend(step, side, codec == nullptr ? nullptr : codec->tables->data());
  };
  const std::array sides{side_of(Side::key), side_of(Side::value)};
  const Extent extent = step.tokens.key.extent;
  const int64_t runs = ceil_div<int64_t>(extent.tokens, kPageUnit);
  parallel_for(2 * extent.heads * runs, [&](int64_t i) {
    std::array<float, Workspace::kMaxUngroupedSize> memory;
    const int64_t first = i / 2 % runs * kPageUnit;
    for (int64_t token = first; token < std::min(first + kPageUnit, extent.tokens); ++token)
      sides[i % 2].store(SingleThread(), i / 2 / runs, token, memory.data());
  });
}

std::vector<HeadSums> staged_sweep(const FittedCodec& codec, const TensorView& tensor,
                                   TokenRange quantized) {
  const int64_t per_head = Run::per_head(codec.stages, tensor.extent);
  std::vector<HeadSums> runs(tensor.extent.heads * per_head);
  for_each_run(codec, tensor.extent, [&](Workspace& at, Run run, int64_t index) {
    runs[index] = measure_run(SingleThread(), at, tensor, run, quantized);
  });
  std::vector<HeadSums> heads(tensor.extent.heads);
  for (size_t i = 0; i < runs.size(); ++i) heads[i / per_head] += runs[i];
  return heads;
}

Tensor transformed(const FittedCodec& codec, const TensorView& tensor) {
  Tensor result = host_tensor(DType::float32, tensor.extent);
  for_each_run(codec, tensor.extent, [&](Workspace& at, Run run, int64_t) {
    for (int64_t token = run.tokens.begin; token < run.tokens.end; ++token) {
      read_token(SingleThread(), at, tensor, run.head, token);
      std::copy_n(at.values, tensor.extent.dim,
                  reinterpret_cast<float*>(result.vector(run.head, token)));
    }
  });
  return result;
}

Trace trace(const FittedCodec& codec, const TensorView& head, const TensorView& packed) {
  const StagedFormat& format = codec.stages;
  const auto count = static_cast<size_t>(head.extent.elements());
  Trace trace{std::vector<float>(count), std::vector<uint8_t>(count), std::vector<float>(count),
              std::vector<uint8_t>(count)};
  for_each_run(codec, head.extent, [&](Workspace& at, Run run, int64_t) {
    for (int64_t token = run.tokens.begin; token < run.tokens.end; ++token) {
      const int64_t first = token * format.dim;
      const stages::PackedPlace place(format, packed, 0, token);
      if (stages::starts_group(format, token))
        scale_channels(SingleThread(), at, head, 0, token, at.channel_scales);
      const bool flag = read_token(SingleThread(), at, head, 0, token);
      std::copy_n(at.values, format.dim, &trace.error[first]);
      encode_row(SingleThread(), at, flag, at.row);
      std::copy_n(at.scaled, format.dim, &trace.scaled[first]);
      for (int i = 0; i < format.block.outliers; ++i)
        trace.scaled[first + stages::outlier_at(format, at.row, i).channel] = NAN;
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
