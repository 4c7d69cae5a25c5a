#include "core/model/torch/forward_pass.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/tensor.h>

#include <algorithm>
#include <cmath>

#include "core/base/token_ranges.h"
#include "core/model/torch/backward_pass.h"
#include "core/model/torch/quantized_batch.h"

namespace kvlens {
namespace {

/// KL(p ‖ q) of each row, as Σ p·(log p − log q) + (q − p). The last term sums to zero, but it
/// cancels the rounding of both normalisers, which in float32 would drown a KL below 1e-6.
/// `log_q` is used up.
at::Tensor kl_divergence(const at::Tensor& p, const at::Tensor& log_p, const at::Tensor& log_q) {
  const at::Tensor terms = log_q.exp().sub_(p);
  return terms.addcmul_(p, log_q.sub_(log_p), -1).sum(-1);
}

/// Of the rows at these positions.
void add_details(const at::Tensor& log_p, const at::Tensor& next_ids,
                 std::span<const int64_t> positions, Predictions& to) {
  const std::vector<float> logs = to_vector<float>(log_p.gather(1, next_ids.unsqueeze(1)));
  const int64_t count = std::min<int64_t>(TopChoices().size(), log_p.size(1));
  const auto [top, ids] = log_p.topk(count);
  const std::vector<float> probabilities = to_vector<float>(top.exp());
  const std::vector<int32_t> tokens = to_vector<int32_t>(ids);
  for (int64_t row = 0; row < std::ssize(logs); ++row) {
    to.log_probability[positions[row]] = logs[row];
    for (int64_t rank = 0; rank < count; ++rank)
      to.choices[positions[row]][rank] = {tokens[row * count + rank],
                                          probabilities[row * count + rank]};
  }
}

/// A window under one plan.
struct Run {
  const FittedPlan* plan;
  Predictions* result;
  LayerIndex first_layer{0};
};

/// The runs of one window, on their way through the layers.
struct WindowRuns {
  std::vector<Predictions> results;
  int64_t batch_size;
  std::vector<Run> runs{};  ///< their first layers ascend
  at::Tensor hidden{};      ///< [runs, tokens, hidden]
  TokenInputs inputs{};
  std::vector<QuantizedBatch> batches{};
  int64_t started = 0;  ///< how many runs those hold
};

/// In a batch, rounding alone would give an exact plan some KL.
bool takes_exact_result(const FittedPlan& plan, Batching batching) {
  return batching == Batching::together && std::ranges::all_of(plan, &FittedLayer::is_exact);
}

class TorchForwardPass final : public ForwardPass {
 public:
  TorchForwardPass(Transformer& transformer, Backend& backend, Window window)
      : transformer_(transformer),
        shape_(transformer.shape()),
        backend_(backend),
        ids_(std::move(window.ids)),
        scored_(items_in(indices_below<int64_t>(std::ssize(ids_)), window.scored)),
        prefills_(std::move(window.prefills)),
        unquantized_(shape_.layers.size()) {}

  const std::vector<int64_t>& ids() const { return ids_; }

  /// Of [1, tokens, hidden] states that another model has after its last block.
  std::vector<double> kl_of(const at::Tensor& hidden, const Progress& progress) {
    run_exact(progress);
    Predictions result;
    predict(std::array{Run{nullptr, &result}}, hidden.to(final_states_.options()), false, progress);
    return result.kl;
  }

  const Predictions& exact() const override { return exact_; }

  std::vector<float> logits() override {
    return with_torch([&] {
      run_exact({});
      return to_vector<float>(transformer_.logits(final_states_));
    });
  }

  /// What it takes to compare so many plans.
  int64_t bytes_for(int64_t plans, Batching batching) const {
    return working_bytes(plans + (exact_.choices.empty() ? 1 : 0), batch_size(batching));
  }

  // A comparison is `start`, then `advance` for each layer, and then `finish`.
  WindowRuns start(std::span<const FittedPlan> plans, Batching batching) {
    WindowRuns window{empty_predictions(plans.size() + 1), batch_size(batching)};
    for (size_t i = 0; i < plans.size(); ++i) {
      if (!takes_exact_result(plans[i], batching))
        window.runs.push_back({&plans[i], &window.results[i]});
    }
    if (exact_.choices.empty()) window.runs.push_back({&unquantized_, &window.results.back()});
    const EmbeddedTokens tokens = transformer_.embed(at::tensor(ids_).unsqueeze(0), {});
    window.hidden = tokens.hidden.repeat({std::ssize(window.runs), 1, 1});
    window.inputs = tokens.inputs;
    return window;
  }

  void advance(WindowRuns& window, LayerIndex index, const DecoderBlock& block,
               const std::function<void()>& before_chunk) const {
    const int64_t due =
        std::ranges::upper_bound(window.runs, index, {}, &Run::first_layer) - window.runs.begin();
    // No run starts between a shared cache's owner and its readers, so this drops no cache.
    if (std::exchange(window.started, due) != due)
      window.batches = batches_of(std::span(window.runs).first(due), window.batch_size);
    int64_t first = 0;
    for (QuantizedBatch& batch : window.batches) {
      const int64_t end = std::min(first + window.batch_size, due);
      block.forward(window.hidden.slice(0, std::exchange(first, end), end), window.inputs,
                    batch.memory_of(index), before_chunk);
      batch.release(index);
    }
  }

  std::vector<Predictions> finish(WindowRuns window, std::span<const FittedPlan> plans,
                                  Batching batching, const Progress& progress) {
    const bool has_exact = exact_.choices.empty();
    if (has_exact) set_final_states(window.hidden[-1].clone());
    if (!window.runs.empty()) predict(window.runs, window.hidden, true, progress);
    if (has_exact) exact_ = std::move(window.results.back());
    window.results.pop_back();
    for (size_t i = 0; i < plans.size(); ++i) {
      if (takes_exact_result(plans[i], batching)) window.results[i] = exact_;
    }
    return std::move(window.results);
  }

  std::vector<Predictions> run_trials(std::span<const FittedPlan> plans,
                                      const Progress& progress) override {
    return with_torch([&] {
      const ExactStates& exact = states(progress);
      WindowRuns window{empty_predictions(plans.size()), batch_size(Batching::together)};
      std::vector<Run>& runs = window.runs;
      for (size_t i = 0; i < plans.size(); ++i)
        runs.push_back({&plans[i], &window.results[i], first_layer_to_run(plans[i], shape_)});
      std::ranges::stable_sort(runs, {}, &Run::first_layer);

      const ResidentBlocks::Reservation room =
          transformer_.reserve(working_bytes(std::ssize(runs), window.batch_size));
      std::vector<at::Tensor> starts;
      starts.reserve(runs.size());
      for (const Run& run : runs) starts.push_back(exact.before(run.first_layer));
      window.hidden = at::cat(starts);
      window.inputs = exact.inputs();
      for (const LayerIndex index : shape_.layer_indices()) {
        if (index < runs.front().first_layer) continue;
        advance(window, index, *transformer_.block(index),
                [&] { progress.step("Running the model", to_int(index), shape_.layer_count); });
      }
      predict(runs, window.hidden, false, progress);
      return std::move(window.results);
    });
  }

  std::unique_ptr<OutputGradients> gradients(GradientEffort effort,
                                             const Progress& progress) override {
    return with_torch([&] {
      return make_output_gradients(
          backward_pass(transformer_, states(progress), scored_, effort, progress), prefills_,
          transformer_, backend_);
    });
  }

 private:
  std::vector<Predictions> empty_predictions(size_t count) const {
    return {count, {{}, {}, {}, {BySlot<int64_t>(shape_.layers.size())}}};
  }

  int64_t batch_size(Batching batching) const {
    if (batching == Batching::apart) return 1;
    return std::max<int64_t>(rows_per_pass(transformer_.options().device()) / std::ssize(ids_), 1);
  }

  int64_t working_bytes(int64_t runs, int64_t batch_size) const {
    const int64_t tokens = std::ssize(ids_);
    return runs * transformer_.hidden_bytes(tokens) +
           std::min(batch_size, runs) * transformer_.pass_bytes(tokens);
  }

  void run_exact(const Progress& progress) {
    if (final_states_.defined()) return;
    compare_passes(
        transformer_, std::array{Comparison{this, {}}}, Batching::apart,
        [](size_t, const std::vector<Predictions>&) {}, progress);
  }

  void set_final_states(const at::Tensor& states) {
    check_no_overflow(states, shape_.name, "the model");
    final_states_ = states;
  }

  const ExactStates& states(const Progress& progress) {
    if (states_) return *states_;
    ExactStates made(transformer_, ids_, progress);
    set_final_states(made.after_last()[0]);
    return states_.emplace(std::move(made));
  }

  std::vector<QuantizedBatch> batches_of(std::span<const Run> runs, int64_t batch_size) const {
    std::vector<QuantizedBatch> batches;
    for (int64_t first = 0; first < std::ssize(runs); first += batch_size) {
      std::vector<QuantizingCache::Sequence> sequences;
      for (const Run& run : runs.subspan(first, std::min(batch_size, std::ssize(runs) - first)))
        sequences.push_back({run.plan, &run.result->log, prefills_});
      batches.emplace_back(transformer_, std::move(sequences), std::ssize(ids_), backend_);
    }
    return batches;
  }

  void predict(std::span<const Run> runs, const at::Tensor& hidden, bool detailed,
               const Progress& progress) {
    const int64_t count = std::ssize(scored_);
    const int64_t rows = transformer_.logit_rows();
    const at::Tensor positions = row_indices(scored_, hidden);
    const at::Tensor next_ids = at::tensor(ids_).roll(-1).to(hidden.device());
    const at::Tensor kl = at::empty({std::ssize(runs), count}, hidden.options().dtype(at::kFloat));
    for (const Run& run : runs) {
      run.result->kl.assign(ids_.size(), NAN);
      run.result->log_probability.assign(detailed ? ids_.size() : 0, NAN);
      run.result->choices.resize(run.result->log_probability.size());
    }
    for (int64_t first = 0; first < count; first += rows) {
      const auto block_of = [&](const at::Tensor& all) {
        return all.index_select(0, positions.slice(0, first, first + rows));
      };
      const at::Tensor log_p = transformer_.logits(block_of(final_states_)).log_softmax(-1);
      const at::Tensor p = log_p.exp();
      for (int64_t i = 0; i < std::ssize(runs); ++i) {
        progress.step("Comparing predictions", first, count);
        const at::Tensor log_q = runs[i].plan == &unquantized_
                                     ? log_p.clone()
                                     : transformer_.logits(block_of(hidden[i])).log_softmax(-1);
        if (detailed)
          add_details(log_q, block_of(next_ids), std::span(scored_).subspan(first),
                      *runs[i].result);
        kl[i].slice(0, first, first + rows).copy_(kl_divergence(p, log_p, log_q));
      }
    }
    const at::Tensor on_host = kl.nan_to_num(INFINITY, INFINITY, INFINITY).clamp_min(0).cpu();
    for (int64_t i = 0; i < std::ssize(runs); ++i) {
      const std::vector<double> own = to_vector<double>(on_host[i]);
      for (int64_t row = 0; row < count; ++row) runs[i].result->kl[scored_[row]] = own[row];
      if (detailed) runs[i].result->log_probability.back() = NAN;
    }
  }

  Transformer& transformer_;
  const ModelShape& shape_;
  Backend& backend_;
  std::vector<int64_t> ids_;
  std::vector<int64_t> scored_;
  std::vector<TokenRange> prefills_;
  FittedPlan unquantized_;
  // Of the exact model.
  at::Tensor final_states_;
  Predictions exact_;
  std::optional<ExactStates> states_;  // only for trials and gradients
};

TorchForwardPass& own(ForwardPass* pass) { return static_cast<TorchForwardPass&>(*pass); }

ModelFiles rounded_as(Yardstick yardstick, ModelFiles files) {
  if (yardstick == Yardstick::bfloat16) {
    files.dtype = DType::bfloat16;
    return files;
  }
  for (LayerWeights& layer : files.checkpoint.layers) {
    layer.for_each_linear([=](const LinearWeights& linear) {
      const_cast<LinearWeights&>(linear).rounded_bits =
          yardstick == Yardstick::q8_0_weights ? 8 : 4;
    });
    if (layer.moe) layer.moe->router.rounded_bits = 0;  // as every quantizer leaves it
  }
  return files;
}

}  // namespace

std::unique_ptr<ForwardPass> make_forward_pass(Transformer& transformer, Backend& backend,
                                               Window window) {
  return std::make_unique<TorchForwardPass>(transformer, backend, std::move(window));
}

void compare_passes(Transformer& transformer, std::span<const Comparison> all, Batching batching,
                    const TakePredictions& take, const Progress& progress) {
  const ModelShape& shape = transformer.shape();
  const auto bytes_of = [&](size_t i) {
    return own(all[i].pass).bytes_for(std::ssize(all[i].plans), batching);
  };
  std::vector<int64_t> tokens_before{0};
  for (const Comparison& one : all)
    tokens_before.push_back(tokens_before.back() + std::ssize(own(one.pass).ids()));
  for (size_t first = 0, end = 1; first < all.size(); first = end++) {
    int64_t bytes = bytes_of(first);
    const int64_t most = transformer.room_for_windows(bytes);
    while (end < all.size() && bytes + bytes_of(end) <= most) bytes += bytes_of(end++);
    const ResidentBlocks::Reservation room = transformer.reserve(bytes);
    std::vector<WindowRuns> windows;
    windows.reserve(end - first);
    for (size_t i = first; i < end; ++i)
      windows.push_back(own(all[i].pass).start(all[i].plans, batching));
    for (const LayerIndex index : shape.layer_indices()) {
      const std::shared_ptr<const DecoderBlock> block = transformer.block(index);
      const int64_t done = tokens_before[first] + (tokens_before[end] - tokens_before[first]) *
                                                      to_int(index) / shape.layer_count;
      const auto step = [&] { progress.step("Running the model", done, tokens_before.back()); };
      for (size_t i = first; i < end; ++i)
        own(all[i].pass).advance(windows[i - first], index, *block, step);
    }
    for (size_t i = first; i < end; ++i) {
      const Progress finishing =
          i + 1 == all.size()
              ? progress
              : progress.within("Running the model", tokens_before[end], tokens_before.back());
      take(i, own(all[i].pass)
                  .finish(std::move(windows[i - first]), all[i].plans, batching, finishing));
    }
  }
}

std::vector<std::vector<double>> yardstick_kl(Transformer& transformer, Backend& backend,
                                              Yardstick yardstick,
                                              std::span<ForwardPass* const> passes,
                                              const Progress& progress) {
  const ModelFiles files = rounded_as(yardstick, transformer.files());
  const ModelShape& shape = files.config.shape;
  // Room for one block in float32, and a copy of it while it is rounded.
  int64_t bytes =
      8 * std::ranges::max(files.checkpoint.layers, {}, &LayerWeights::parameters_per_token)
              .parameters_per_token;
  for (ForwardPass* pass : passes) bytes += transformer.pass_bytes(std::ssize(own(pass).ids()));
  const ResidentBlocks::Reservation room = transformer.reserve(bytes);

  // It keeps no block, so each takes all the windows before the next is loaded.
  Transformer rounded(files, backend.device(), 0);
  const FittedPlan unquantized(shape.layers.size());
  std::vector<std::pair<EmbeddedTokens, QuantizedBatch>> windows;
  for (ForwardPass* pass : passes) {
    const std::vector<int64_t>& ids = own(pass).ids();
    windows.emplace_back(
        rounded.embed(at::tensor(ids).unsqueeze(0), {}),
        QuantizedBatch(rounded, {{&unquantized, nullptr}}, std::ssize(ids), backend));
  }
  for (const LayerIndex index : shape.layer_indices()) {
    const std::shared_ptr<const DecoderBlock> block = rounded.block(index);
    for (auto& [tokens, batch] : windows) {
      block->forward(tokens.hidden, tokens.inputs, batch.memory_of(index),
                     [&] { progress.step("Running the model", to_int(index), shape.layer_count); });
      batch.release(index);
    }
  }
  std::vector<std::vector<double>> all;
  for (ForwardPass* pass : passes)
    all.push_back(own(pass).kl_of(windows[all.size()].first.hidden, progress));
  return all;
}

}  // namespace kvlens
