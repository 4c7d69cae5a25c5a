// The steps of attention error that work row by row, and the launch of all four; see band.cuh.

#include <algorithm>

#include "gpu/kernels/errors/band.cuh"

namespace kvlens::gpu {
namespace {

constexpr int kThreads = 256;
constexpr int64_t kLongRow = 16384;
constexpr int64_t kBandScores = int64_t{1} << 26;

/// Calls `visit(exact, change)` for this thread's share of a row, and stores them if it takes them
/// by reference. The row is padded, so it moves in whole quads.
template <typename Visit>
__device__ __forceinline__ void visit_row(float* exact, float* change, TokenRange visible,
                                          Visit visit) {
  const auto begin = static_cast<int>(visible.begin);
  const auto end = static_cast<int>(visible.end);
#pragma unroll 2
  for (int quad = begin / 4 + thread_index(); 4 * quad < end;
       quad += static_cast<int>(blockDim.x)) {
    float4 a = reinterpret_cast<const float4*>(exact)[quad];
    float4 b = reinterpret_cast<const float4*>(change)[quad];
    const auto within = [&](int i) { return 4 * quad + i >= begin && 4 * quad + i < end; };
    if (within(0)) visit(a.x, b.x);
    if (within(1)) visit(a.y, b.y);
    if (within(2)) visit(a.z, b.z);
    if (within(3)) visit(a.w, b.w);
    if constexpr (!std::is_invocable_v<Visit, float, float>) {
      reinterpret_cast<float4*>(exact)[quad] = a;
      reinterpret_cast<float4*>(change)[quad] = b;
    }
  }
}

/// Rounds the quantized pass's weights, which changes their gains.
__device__ void round_weights(Operand operand, float* weights, float* gains, TokenRange visible) {
  float max_weight = 0;
  visit_row(weights, gains, visible,
            [&](float weight, float gain) { max_weight = fmaxf(max_weight, weight + gain); });
  max_weight = reduce_block(max_weight, Max());
  visit_row(weights, gains, visible, [&](float weight, float& gain) {
    gain = operand.rounded(weight + gain, max_weight) - weight;
  });
}

/// Turns one row's scores into weights and its shifts into changes of weight, and sums its KL.
__global__ void __launch_bounds__(kMaxThreads) softmax_kernel(const __grid_constant__ Band band) {
  const Row row = band.row(blockIdx.y, blockIdx.x);
  float* exact = band.exact + band.score_index(blockIdx.y, blockIdx.x, 0);
  float* change = band.change + band.score_index(blockIdx.y, blockIdx.x, 0);
  float sink[] = {band.sinks == nullptr ? 0 : band.sinks[row.head], 0};
  const auto for_each_token = [&](auto visit) { visit_row(exact, change, row.visible, visit); };
  const auto for_each_score = [&](auto visit) {
    for_each_token(visit);
    if (band.sinks != nullptr && thread_index() == 0) visit(sink[0], sink[1]);
  };

  float row_max = band.sinks == nullptr ? -INFINITY : sink[0];
  float shifted_max = row_max;
  float sums[3] = {};
  for_each_token([&](float score, float shift) {
    row_max = fmaxf(row_max, score);
    shifted_max = fmaxf(shifted_max, score + shift);
    sums[0] = fmaf(score, score, sums[0]);
    sums[1] = fmaf(score, shift, sums[1]);
    sums[2] = fmaf(shift, shift, sums[2]);
  });
  const auto summed = [&](int i) { return reduce_block(double{sums[i]}, Plus()); };
  const LogitSums logits{summed(0), summed(1), summed(2), static_cast<double>(row.visible.size())};
  row_max = reduce_block(row_max, Max());
  shifted_max = reduce_block(shifted_max, Max()) - row_max;

  double sum_exp = 0;
  double shifted_sum_exp = 0;
  for_each_score([&](float score, float shift) {
    sum_exp += expf(score - row_max);
    shifted_sum_exp += expf(score - row_max + shift - shifted_max);
  });
  const auto log_sum_exp = static_cast<float>(log(reduce_block(sum_exp, Plus())));
  const float log_sum_exp_shift =
      shifted_max + static_cast<float>(log(reduce_block(shifted_sum_exp, Plus()))) - log_sum_exp;

  double kl = 0;
  for_each_score([&](float& score, float& shift) {
    const float log_weight = score - row_max - log_sum_exp;
    const float log_ratio = shift - log_sum_exp_shift;
    const float weight = expf(log_weight);
    const float gain =
        fabsf(log_ratio) < 1 ? weight * expm1f(log_ratio) : expf(log_weight + log_ratio) - weight;
    kl += fmaf(-weight, log_ratio, gain);
    score = weight;
    shift = gain;
  });
  kl = reduce_block(kl, Plus());
  if (band.probabilities.is_lossy()) round_weights(band.probabilities, exact, change, row.visible);
  if (thread_index() == 0) {
    band.results[row.head * band.queries.extent.tokens + row.query] = {
        .kl = kl < 0 ? 0 : kl,
        .output = {},
        .logits = logits,
        .first_weight = row.visible.begin == 0 ? exact[0] : 0};
  }
}

__global__ void __launch_bounds__(kThreads) finish_kernel(const __grid_constant__ Band band) {
  SquaredError sums;
  for (int64_t channel = thread_index(); channel < band.values.extent.dim; channel += kThreads) {
    double output = 0;
    double error = 0;
#pragma unroll 8
    for (int64_t split = 0; split < band.splits; ++split) {
      output += band.outputs[band.output_index(blockIdx.y, blockIdx.x, split, channel)];
      error += band.errors[band.output_index(blockIdx.y, blockIdx.x, split, channel)];
    }
    sums += {error * error, output * output};
  }
  sums = {reduce_block(sums.error, Plus()), reduce_block(sums.energy, Plus())};
  if (thread_index() == 0) {
    const Row row = band.row(blockIdx.y, blockIdx.x);
    band.results[row.head * band.queries.extent.tokens + row.query].output = sums;
  }
}

/// How a problem is cut into bands, and the scratch floats of each array.
struct BandSizes {
  explicit BandSizes(const AttentionProblem& problem) {
    const Extent values = problem.exact(problem.attended_side()).extent;
    all_rows = problem.queries.extent.heads / values.heads * problem.queries.extent.tokens;
    const int64_t fitting =
        kBandScores / (values.heads * std::max<int64_t>({values.tokens, values.dim, kTile}));
    rows = std::min(all_rows, std::clamp<int64_t>(fitting / kTile, 1, 1024) * kTile);
    splits = ceil_div(values.tokens, kTokensPerSplit);
    padded_tokens = ceil_div<int64_t>(values.tokens, kTile) * kTile;
    scores = values.heads * rows * padded_tokens;
    outputs = values.heads * rows * splits * values.dim;
  }

  int64_t all_rows;
  int64_t rows;
  int64_t splits;
  int64_t padded_tokens;
  int64_t scores;
  int64_t outputs;
};

/// The band with one side of the problem in the place of its keys.
Band scoring(Band band, const AttentionProblem& problem, Side side) {
  band.keys = problem.exact(side);
  band.decoded_keys = problem.decoded(side);
  band.keep.key = problem.keep[side];
  band.ever_quantized.key = problem.keep[side].quantized(band.keys.extent.tokens);
  band.adds_scores = side == Side::value;
  for (TensorView* queries : {&band.queries, &band.rounded_queries}) {
    if (queries->data == nullptr) continue;
    *queries =
        queries->channels(band.adds_scores ? problem.keys.extent.dim : 0, band.keys.extent.dim);
  }
  return band;
}

}  // namespace

int64_t attention_scratch_floats(const AttentionProblem& problem) {
  const BandSizes sizes(problem);
  return 2 * (sizes.scores + sizes.outputs);
}

cudaError_t launch_attention_error(const AttentionProblem& problem, const int64_t* positions,
                                   const float* sinks, float* scratch, QueryError* results,
                                   cudaStream_t stream) {
  const BandSizes sizes(problem);
  const Side mixed = problem.attended_side();
  const Extent values = problem.exact(mixed).extent;
  Band band{.queries = problem.queries,
            .rounded_queries = problem.rounded_queries,
            .keys = problem.keys,
            .values = problem.exact(mixed),
            .decoded_keys = problem.decoded_keys,
            .decoded_values = problem.decoded(mixed),
            .positions = positions,
            .sinks = sinks,
            .spec = problem.spec,
            .keep = {problem.keep.key, problem.keep[mixed]},
            .ever_quantized = {{}, problem.keep[mixed].quantized(values.tokens)},
            .probabilities = problem.probabilities,
            .first_row = 0,
            .rows = 0,
            .splits = sizes.splits,
            .padded_tokens = sizes.padded_tokens,
            .exact = scratch,
            .change = scratch + sizes.scores,
            .outputs = scratch + 2 * sizes.scores,
            .errors = scratch + 2 * sizes.scores + sizes.outputs,
            .results = results,
            .adds_scores = false};
  // Long rows take a whole processor each, so that few enough are open to stay in L2.
  const int weighing = values.tokens >= kLongRow ? kMaxThreads : kThreads;
  cudaError_t status = cudaSuccess;
  for (; band.first_row < sizes.all_rows; band.first_row += sizes.rows) {
    band.rows = std::min(sizes.rows, sizes.all_rows - band.first_row);
    const Grid rows{band.rows, values.heads};
    if (status == cudaSuccess) status = launch_score(scoring(band, problem, Side::key), stream);
    if (status == cudaSuccess && problem.is_latent)
      status = launch_score(scoring(band, problem, Side::value), stream);
    if (status == cudaSuccess) status = launch(softmax_kernel, rows, weighing, stream, band);
    if (status == cudaSuccess) status = launch_mix(band, stream);
    if (status == cudaSuccess) status = launch(finish_kernel, rows, kThreads, stream, band);
  }
  return status;
}

}  // namespace kvlens::gpu
