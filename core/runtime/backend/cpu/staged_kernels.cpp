#include "core/runtime/backend/cpu/staged_kernels.h"

#include <algorithm>
#include <array>

#include "core/base/parallel.h"
#include "core/runtime/codec/stages/runs.h"

namespace kvlens::cpu {
namespace {

using stages::kPartialSums;
using stages::Run;
using stages::Workspace;

/// A team of one; see team.h.
struct SingleThread {
  template <typename Body>
  void each(int count, Body body) const {
#ifndef __clang__
#pragma GCC ivdep
#endif
    for (int i = 0; i < count; ++i) body(i);
  }

  template <typename Term, typename Combine>
  float reduce(int count, float start, Term term, Combine combine) const {
    std::array<float, kPartialSums> lanes;
    lanes.fill(start);
    int first = 0;
    for (; first + kPartialSums <= count; first += kPartialSums) {
#pragma omp simd
      for (int i = 0; i < kPartialSums; ++i) lanes[i] = combine(lanes[i], term(first + i));
    }
    for (int i = 0; first + i < count; ++i) lanes[i] = combine(lanes[i], term(first + i));
#pragma GCC unroll 5
    for (int stride = kPartialSums / 2; stride > 0; stride /= 2) {
#pragma omp simd
      for (int i = 0; i < stride; ++i) lanes[i] = combine(lanes[i], lanes[i + stride]);
    }
    return lanes[0];
  }

  template <typename Term>
  void accumulate(float* to, int count, int terms, Term term) const {
    int j = 0;
    for (; j + 4 <= terms; j += 4) {
      each(count, [=](int i) {
        to[i] = to[i] + term(i, j) + term(i, j + 1) + term(i, j + 2) + term(i, j + 3);
      });
    }
    for (; j < terms; ++j) each(count, [=](int i) { to[i] += term(i, j); });
  }

  template <typename Body>
  void once(Body body) const {
    body();
  }
};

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
