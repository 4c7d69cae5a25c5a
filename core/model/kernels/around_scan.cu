// What comes before and after a recurrence's scan. Each kernel reads and writes its data once.

#include <algorithm>
#include <bit>

#include "core/model/kernels/recurrence_on_gpu.h"
#include "gpu/kernels/block.cuh"
#include "gpu/status.h"

namespace kvlens::gpu {
namespace {

constexpr int kEdgeThreads = 128;
/// The channels that a thread holds: 16 bytes.
constexpr int kPiece = 8;
/// The tokens that a thread convolves.
constexpr int kRun = 8;
constexpr int kPast = kFusedTaps - 1;

using Piece = float[kPiece];

template <DType Type>
__device__ void unpack(uint4 packed, Piece& piece) {
  const uint32_t pairs[] = {packed.x, packed.y, packed.z, packed.w};
  unrolled<kPiece>([&](int c) { piece[c] = unpack_half2<Type>(pairs[c / 2], c % 2); });
}

template <DType Type>
__device__ uint4 packed(const Piece& piece) {
  return {pack_half2<Type>(piece[0], piece[1]), pack_half2<Type>(piece[2], piece[3]),
          pack_half2<Type>(piece[4], piece[5]), pack_half2<Type>(piece[6], piece[7])};
}

__device__ void load_piece(const float* from, Piece& piece) {
  uint32_t words[kPiece];
  load_words<kPiece>(from, words);
  unrolled<kPiece>([&](int c) { piece[c] = float_from_bits(words[c]); });
}

__device__ float sum_of_squares(const Piece& piece) {
  float sum = 0;
  unrolled<kPiece>([&](int c) { sum += piece[c] * piece[c]; });
  return sum;
}

__device__ float silu(float x) { return __fdividef(x, 1 + __expf(-x)); }

/// A view's channel, counted across its heads.
__device__ const uint4* piece_at(const TensorView& view, int64_t token, int channel) {
  const auto width = static_cast<int>(view.extent.dim);
  return reinterpret_cast<const uint4*>(view.vector(channel / width, token)) +
         channel % width / kPiece;
}

/// g = A · dt and β of one token and head, where dt = softplus(time step + bias).
__device__ void write_gates(const FusedConvolution& work, int64_t token, int head, int heads) {
  const auto group = static_cast<int>(work.time_steps.extent.dim);
  const auto of_head = [&](const TensorView& view) {
    return view.at(head / group, token, head % group);
  };
  const float raw = of_head(work.time_steps) + work.time_step_bias[head];
  const float step = fmaxf(raw, 0) + log1pf(expf(-fabsf(raw)));
  work.log_decays[token * heads + head] = work.decay_rates[head] * step;
  work.write_strengths[token * heads + head] =
      work.has_delta_rule ? 1 / (1 + expf(-of_head(work.write_gates))) : step;
}

/// A thread takes one piece of the channels through a run of tokens.
template <DType Type>
__global__ void __launch_bounds__(kEdgeThreads)
    convolve_kernel(const __grid_constant__ FusedConvolution work, int pieces, int runs) {
  const int blocks_per_run = ceil_div(pieces, kEdgeThreads);
  const int piece = static_cast<int>(blockIdx.x) % blocks_per_run * kEdgeThreads + thread_index();
  const int64_t sequence = static_cast<int>(blockIdx.x) / blocks_per_run / runs;
  const int first = static_cast<int>(blockIdx.x) / blocks_per_run % runs * kRun;
  const int count = min(kRun, static_cast<int>(work.tokens) - first);
  const int64_t first_row = sequence * work.tokens + first;
  if (piece >= pieces) return;

  const int channel = piece * kPiece;
  const int key_width = static_cast<int>(work.keys.extent.heads) * kFusedKeyDim;
  const int part = min(channel / key_width, 2);
  const TensorView& view = part == 0 ? work.queries : part == 1 ? work.keys : work.values;
  const uint4* inputs = piece_at(view, first_row, channel - part * key_width);
  const int64_t stride = view.token_stride / kPiece;
  const int64_t history = sequence * kPast * pieces + piece;
  const auto input = [&](int t) {
    return first + t >= 0 ? inputs[t * stride]
                          : static_cast<const uint4*>(work.history)[history + (kPast + t) * pieces];
  };
  uint4 loaded[kPast + kRun];
  unrolled<kPast>([&](int i) { loaded[i] = input(i - kPast); });
  unrolled<kRun>([&](int t) { loaded[kPast + t] = inputs[min(t, count - 1) * stride]; });
  const auto heads = static_cast<int>(work.time_steps.extent.heads * work.time_steps.extent.dim);
  for (int i = piece; i < count * heads; i += pieces)
    write_gates(work, first_row + i / heads, i % heads, heads);

  Piece taps[kFusedTaps];
  Piece bias;
  unrolled<kFusedTaps>(
      [&](int i) { load_piece(work.taps + (i * pieces + piece) * kPiece, taps[i]); });
  load_piece(work.bias + channel, bias);
  uint4* outputs = static_cast<uint4*>(work.vectors) + first_row * pieces + piece;
  Piece window[kFusedTaps];
  unrolled<kPast>([&](int i) { unpack<Type>(loaded[i], window[i]); });
  unrolled<kRun>([&](int t) {
    unpack<Type>(loaded[t + kPast], window[(t + kPast) % kFusedTaps]);
    if (t >= count) return;
    Piece sum;
    unrolled<kPiece>([&](int c) {
      sum[c] = bias[c];
      unrolled<kFusedTaps>([&](int i) { sum[c] += taps[i][c] * window[(t + i) % kFusedTaps][c]; });
      sum[c] = silu(sum[c]);
    });
    if (work.has_delta_rule && part < 2) {  // queries and keys together fill whole warps
      const float squares = reduce_lanes(sum_of_squares(sum), kFusedKeyDim / kPiece, Plus());
      const float scale = rsqrtf((squares + kUnitLengthEpsilon) * (part == 0 ? kFusedKeyDim : 1));
      unrolled<kPiece>([&](int c) { sum[c] *= scale; });
    }
    outputs[t * pieces] = packed<Type>(sum);
  });

  if (first + count == work.tokens) {
    unrolled<kPast>([&](int i) {
      static_cast<uint4*>(work.new_history)[history + i * pieces] = input(count - kPast + i);
    });
  }
}

/// `lanes` threads take one norm, with up to `Pieces` each.
template <DType Type, int Pieces>
__global__ void __launch_bounds__(kEdgeThreads)
    gated_norm_kernel(const FusedGatedNorm work, int norms_per_token, int lanes) {
  const int blocks_per_token = ceil_div(norms_per_token * lanes, kEdgeThreads);
  const int64_t token = blockIdx.x / blocks_per_token;
  const int thread =
      static_cast<int>(blockIdx.x) % blocks_per_token * kEdgeThreads + thread_index();
  const int norm = thread / lanes;
  const int channel = norm * work.size + thread % lanes * kPiece;
  const int end = norm < norms_per_token ? (norm + 1) * work.size : 0;
  const auto for_each_piece = [&](auto use) {
    unrolled<Pieces>([&](int i) {
      if (channel + i * lanes * kPiece < end) use(i, i * lanes);
    });
  };
  uint4* outputs =
      static_cast<uint4*>(work.outputs) + (token * norms_per_token * work.size + channel) / kPiece;
  const uint4* gates = piece_at(work.gates, token, channel);

  uint4 loaded[Pieces][2] = {};
  for_each_piece([&](int i, int at) { loaded[i][0] = outputs[at], loaded[i][1] = gates[at]; });
  Piece gated[Pieces];
  float squares = 0;
  unrolled<Pieces>([&](int i) {
    Piece x;
    unpack<Type>(loaded[i][0], x);
    unpack<Type>(loaded[i][1], gated[i]);
    unrolled<kPiece>([&](int c) { gated[i][c] = x[c] * silu(gated[i][c]); });
    squares += work.gates_first ? sum_of_squares(gated[i]) : sum_of_squares(x);
  });
  squares = reduce_lanes(squares, lanes, Plus());
  const float scale = rsqrtf(squares / static_cast<float>(work.size) + work.epsilon);
  for_each_piece([&](int i, int at) {
    Piece weight;
    load_piece(work.weight + channel + at * kPiece, weight);
    unrolled<kPiece>([&](int c) { gated[i][c] *= scale * weight[c]; });
    outputs[at] = packed<Type>(gated[i]);
  });
}

template <DType Type>
void launch_gated_norm(const FusedGatedNorm& norm) {
  constexpr int kFewPieces = 2;
  const Extent gates = norm.gates.extent;
  const auto norms_per_token = static_cast<int>(gates.heads * gates.dim / norm.size);
  const auto wanted = static_cast<int>(std::bit_ceil<unsigned>(norm.size / kPiece / kFewPieces));
  const int lanes = std::min(wanted, kWarp);
  check(launch(wanted <= kWarp ? gated_norm_kernel<Type, kFewPieces>
                               : gated_norm_kernel<Type, kMostFusedNormSize / kWarp / kPiece>,
               {gates.tokens * ceil_div(norms_per_token * lanes, kEdgeThreads)}, kEdgeThreads,
               nullptr, norm, norms_per_token, lanes));
}

}  // namespace

void run(const FusedConvolution& convolution) {
  const Extent values = convolution.values.extent;
  const auto pieces = static_cast<int>(values.heads * (2 * kFusedKeyDim + values.dim) / kPiece);
  const auto runs = static_cast<int>(ceil_div<int64_t>(convolution.tokens, kRun));
  check(launch(convolution.values.dtype == DType::float16 ? convolve_kernel<DType::float16>
                                                          : convolve_kernel<DType::bfloat16>,
               {convolution.sequences * runs * ceil_div(pieces, kEdgeThreads)}, kEdgeThreads,
               nullptr, convolution, pieces, runs));
}

void run(const FusedGatedNorm& norm) {
  if (norm.gates.dtype == DType::float16) return launch_gated_norm<DType::float16>(norm);
  launch_gated_norm<DType::bfloat16>(norm);
}

}  // namespace kvlens::gpu
