#include "core/model/torch/backward_pass.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/randint.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/tensor.h>
#include <ATen/ops/zeros.h>
#include <fmt/core.h>
#include <torch/csrc/autograd/autograd.h>

#include <algorithm>
#include <numeric>

namespace kvlens {
namespace {

/// A sign for each token and position would take longer to draw than the pass takes. So positions
/// share this many rows of signs, and each has one sign of its own.
constexpr int64_t kSignRows = 32;
/// A block's graph, in units of the memory that its forward pass takes.
constexpr int64_t kGraphPasses = 32;

at::Tensor random_signs(at::IntArrayRef sizes, at::Generator& generator, const at::Tensor& like) {
  return at::randint(2, sizes, generator, at::TensorOptions(at::kChar))
      .to(like.options().dtype(at::kFloat))
      .mul_(2)
      .sub_(1);
}

/// The chance of each query to be kept, in proportion to `sizes` but at most 1. They sum to
/// `count`.
std::vector<double> chances_of(std::vector<double> sizes, int64_t count) {
  std::vector<double> sorted = sizes;
  std::ranges::sort(sorted);
  std::vector<double> sums(sorted.size());
  std::inclusive_scan(sorted.begin(), sorted.end(), sums.begin());
  auto open = std::ssize(sorted);
  while (open > 0 && count > 0 && sorted[open - 1] * static_cast<double>(count) >= sums[open - 1]) {
    --open;
    --count;
  }
  const double rate =
      open > 0 && sums[open - 1] > 0 ? static_cast<double>(count) / sums[open - 1] : INFINITY;
  for (double& size : sizes) size = size > 0 ? std::min(size * rate, 1.0) : 0;
  return sizes;
}

/// Systematic sampling, by the size of each query's [passes, heads, tokens, dim] gradients.
SampledQueries sampled(const RecordingCache& cache, const at::Tensor& gradients, int64_t count) {
  const std::vector<double> chances =
      chances_of(to_vector<double>(gradients.square().sum({0, 1, 3}).sqrt()), count);
  SampledQueries sample;
  std::vector<float> weights;
  double sum = 0.5;
  for (int64_t position = 0; position < std::ssize(chances); ++position) {
    sum += chances[position];
    if (sum < 1) continue;
    sum -= 1;
    sample.positions.push_back(position);
    weights.push_back(static_cast<float>(1 / chances[position]));
  }
  const at::Tensor rows = row_indices(sample.positions, gradients);
  sample.vectors = at::cat(cache.queries, 2)[0].index_select(1, rows);
  sample.gradients = gradients.index_select(2, rows);
  sample.weights = at::tensor(weights).to(gradients.device());
  sample.sinks = cache.sinks;
  return sample;
}

class BackwardPass {
 public:
  BackwardPass(Transformer& transformer, const ExactStates& states, GradientEffort effort,
               const Progress& progress)
      : transformer_(transformer),
        shape_(transformer.shape()),
        states_(states),
        effort_(effort),
        progress_(progress),
        length_(states.after_last().size(1)),
        from_readers_(shape_.layers.size()),
        sampled_(shape_.layers.size()) {}

  BySlot<SampledCache> run(std::span<const int64_t> scored) {
    const ResidentBlocks::Reservation room = transformer_.reserve(
        kGraphPasses * transformer_.pass_bytes(length_) + transformer_.cache_bytes(length_));
    start_at_logits(scored);
    for (int layer = shape_.layer_count - 1; layer >= to_int(shape_.layers.front().index); --layer)
      go_through(LayerIndex{layer});
    return std::move(sampled_);
  }

 private:
  void report(int layers_left) const {
    progress_.step("Measuring sensitivities", shape_.layer_count - layers_left, shape_.layer_count);
  }

  /// With signs ε, r = √p ε − p (√p · ε) has the covariance diag(p) − p pᵀ. A sampled label's
  /// gradient has that too, but is far noisier where the model is sure.
  void start_at_logits(std::span<const int64_t> scored) {
    const at::Tensor last = states_.after_last()[0];
    at::Generator generator = at::make_generator<at::CPUGeneratorImpl>(length_);
    const at::Tensor by_token = random_signs(
        {effort_.passes, kSignRows, transformer_.files().config.vocabulary}, generator, last);
    const at::Tensor by_position = random_signs({effort_.passes, length_, 1}, generator, last);
    gradients_ = at::zeros({effort_.passes, 1, length_, last.size(1)}, by_token.options());
    for (const at::Tensor& rows : row_indices(scored, last).split(transformer_.logit_rows())) {
      report(shape_.layer_count);
      const at::Tensor hidden = last.index_select(0, rows).requires_grad_();
      const at::Tensor logits = transformer_.logits(hidden);
      const at::Tensor p = logits.detach().softmax(-1);
      const at::Tensor roots = p.sqrt();
      for (int pass = 0; pass < effort_.passes; ++pass) {
        const at::Tensor r = by_token[pass].index_select(0, rows.remainder(kSignRows)).mul_(roots);
        r.addcmul_(p, r.sum(-1, true), -1);
        const at::Tensor own = torch::autograd::grad({logits}, {hidden}, {r}, true)[0];
        gradients_[pass][0].index_copy_(
            0, rows, own.to(at::kFloat).mul_(by_position[pass].index_select(0, rows)));
      }
    }
  }

  /// Runs the block again, and takes `gradients_` from its outputs to its inputs.
  void go_through(LayerIndex index) {
    const std::optional<CacheSlot> slot = shape_.slot_read_by(index);
    const bool is_reader = slot && shape_.index_of(*slot) != index;
    const at::Tensor input = states_.before(index).detach().requires_grad_();
    std::vector<at::Tensor> wanted{input};
    std::optional<RecordingCache> cache;
    if (slot) cache.emplace(shape_.layers[*slot], length_);
    for (const Side side : is_reader ? std::span(kSides) : std::span<const Side>()) {
      wanted.push_back(cache.value().keys_and_values[side] =
                           states_.shared_cache(slot.value())[side].detach().requires_grad_());
    }
    const at::Tensor hidden = input.clone();
    RecurrentState state;
    const std::shared_ptr<const DecoderBlock> block = transformer_.block(index);
    block->forward(hidden, states_.inputs(), {cache ? &*cache : nullptr, &state},
                   [&] { report(to_int(index) + 1); });
    if (!slot || !cache) {
      gradients_ = gradients_of(wanted, {hidden}, {gradients_}, index)[0];
      return;
    }

    std::vector<at::Tensor> outputs{hidden};
    std::vector<at::Tensor> known{gradients_};
    BySide<at::Tensor>& shared = from_readers_[*slot];
    if (!is_reader && shared.key.defined()) {
      outputs.insert(outputs.end(), {cache->keys_and_values.key, cache->keys_and_values.value});
      known.insert(known.end(), {shared.key, shared.value});
    }
    std::ranges::copy(cache->outputs, std::back_inserter(wanted));
    const std::vector<at::Tensor> found = gradients_of(wanted, outputs, known, index);
    gradients_ = found[0];
    for (const Side side : kSides) {
      if (is_reader) {
        const at::Tensor& own = found[1 + static_cast<size_t>(side)];
        shared[side] = shared[side].defined() ? shared[side].add_(own) : own;
      }
      sampled_[*slot].cache[side] = cache->keys_and_values[side].detach()[0];
    }
    const at::TensorList by_chunk =
        at::TensorList(found).slice(found.size() - cache->outputs.size());
    sampled_[*slot].readers.push_back(
        sampled(*cache, at::cat(by_chunk, 3).squeeze(1), effort_.queries));
  }

  /// Each gradient is float32, with the passes on its first axis.
  std::vector<at::Tensor> gradients_of(const std::vector<at::Tensor>& wanted,
                                       const std::vector<at::Tensor>& outputs,
                                       const std::vector<at::Tensor>& known,
                                       LayerIndex index) const {
    // Keeps 16-bit gradients within their range, at any depth.
    const at::Tensor unit = known[0].abs().max().clamp_min(1e-30).div(kLargestGradient);
    std::vector<std::vector<at::Tensor>> by_pass(wanted.size());
    for (int pass = 0; pass < effort_.passes; ++pass) {
      report(to_int(index) + 1);
      std::vector<at::Tensor> starts(outputs.size());
      for (size_t i = 0; i < outputs.size(); ++i)
        starts[i] = known[i][pass].div(unit).to(outputs[i].scalar_type());
      const std::vector<at::Tensor> found =
          torch::autograd::grad(outputs, wanted, starts, pass + 1 < effort_.passes);
      for (size_t i = 0; i < wanted.size(); ++i) by_pass[i].push_back(found[i]);
    }
    std::vector<at::Tensor> all;
    for (const std::vector<at::Tensor>& own : by_pass) {
      const at::Tensor stacked = at::stack(own);
      check_no_overflow(stacked, shape_.name, fmt::format("the gradient of layer {}", index));
      all.push_back(stacked.to(at::kFloat).mul_(unit));
    }
    return all;
  }

  static constexpr double kLargestGradient = 4;

  Transformer& transformer_;
  const ModelShape& shape_;
  const ExactStates& states_;
  GradientEffort effort_;
  const Progress& progress_;
  int64_t length_;
  at::Tensor gradients_;                     // at the hidden states: [passes, 1, tokens, hidden]
  BySlot<BySide<at::Tensor>> from_readers_;  // at shared caches, summed over the readers so far
  BySlot<SampledCache> sampled_;
};

}  // namespace

BySlot<SampledCache> backward_pass(Transformer& transformer, const ExactStates& states,
                                   std::span<const int64_t> scored, GradientEffort effort,
                                   const Progress& progress) {
  const WithAutograd graph;
  return BackwardPass(transformer, states, effort, progress).run(scored);
}

}  // namespace kvlens
