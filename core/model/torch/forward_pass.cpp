#include "core/model/torch/forward_pass.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/tensor.h>

#include <algorithm>
#include <bit>
#include <cmath>

#include "core/model/torch/quantized_batch.h"

namespace kvlens {
namespace {

/// Logits exist for this many tokens times vocabulary at a time. On a CPU, larger blocks would be
/// mapped anew by each allocation.
int64_t logits_per_block(const at::Tensor& hidden) { return hidden.is_cuda() ? 1 << 26 : 7 << 20; }

/// KL(p ‖ q) of each row, as Σ p·(log p − log q) + (q − p). The last term sums to zero, but it
/// cancels the rounding of both normalisers, which in float32 would drown a KL below 1e-6.
/// `log_q` is used up.
at::Tensor kl_divergence(const at::Tensor& p, const at::Tensor& log_p, const at::Tensor& log_q) {
  const at::Tensor terms = log_q.exp().sub_(p);
  return terms.addcmul_(p, log_q.sub_(log_p), -1).sum(-1);
}

void add_details(const at::Tensor& log_p, const at::Tensor& next_ids, Predictions& to) {
  std::ranges::copy(to_vector<float>(log_p.gather(1, next_ids.unsqueeze(1))),
                    std::back_inserter(to.log_probability));
  const int64_t count = std::min<int64_t>(TopChoices().size(), log_p.size(1));
  const auto [top, ids] = log_p.topk(count);
  const std::vector<float> probabilities = to_vector<float>(top.exp());
  const std::vector<int32_t> tokens = to_vector<int32_t>(ids);
  for (int64_t i = 0; i < std::ssize(tokens); ++i) {
    if (i % count == 0) to.choices.emplace_back();
    to.choices.back()[i % count] = {tokens[i], probabilities[i]};
  }
}

class TorchForwardPass final : public ForwardPass {
 public:
  TorchForwardPass(Transformer& transformer, Backend& backend, std::vector<int64_t> ids)
      : transformer_(transformer),
        shape_(transformer.shape()),
        backend_(backend),
        ids_(std::move(ids)) {}

  const Predictions& exact() const override { return exact_; }

  std::vector<float> logits() override {
    if (!final_states_.defined()) compare({}, {});
    return with_torch([&] { return to_vector<float>(transformer_.logits(final_states_)); });
  }

  std::vector<Predictions> compare(std::span<const FittedPlan> plans,
                                   const Progress& progress) override {
    return with_torch([&] {
      const FittedPlan unquantized(shape_.layers.size());
      std::vector<Predictions> results = empty_predictions(plans.size() + 1);
      std::vector<Run> runs;
      runs.reserve(results.size());
      for (size_t i = 0; i < plans.size(); ++i)
        runs.push_back({&plans[i], &results[i], LayerIndex{0}});
      const bool with_exact = exact_.choices.empty();
      if (with_exact) runs.push_back({&unquantized, &results.back(), LayerIndex{0}});

      const ResidentBlocks::Reservation room = reserve_for(std::ssize(runs), 1);
      auto [hidden, inputs] = embedded();
      hidden = hidden.repeat({std::ssize(runs), 1, 1});
      run_layers(runs, hidden, inputs, 1, progress);
      if (with_exact) set_final_states(hidden[-1].clone());
      predict(runs, hidden, true, progress);
      if (with_exact) exact_ = std::move(results.back());
      results.pop_back();
      return results;
    });
  }

  std::vector<Predictions> run_trials(std::span<const FittedPlan> plans,
                                      const Progress& progress) override {
    return with_torch([&] {
      if (states_.empty()) remember_states(progress);
      std::vector<Predictions> results = empty_predictions(plans.size());
      std::vector<Run> runs;
      runs.reserve(results.size());
      for (size_t i = 0; i < plans.size(); ++i)
        runs.push_back({&plans[i], &results[i], first_layer_to_run(plans[i], shape_)});
      std::ranges::stable_sort(runs, {}, &Run::first_layer);

      const int64_t batch_size =
          std::max<int64_t>(rows_per_pass(transformer_.options().device()) / std::ssize(ids_), 1);
      const ResidentBlocks::Reservation room = reserve_for(std::ssize(runs), batch_size);
      std::vector<at::Tensor> starts;
      starts.reserve(runs.size());
      for (const Run& run : runs) starts.push_back(states_[run.first_layer]);
      const at::Tensor hidden = at::cat(starts);
      run_layers(runs, hidden, inputs_, batch_size, progress);
      predict(runs, hidden, false, progress);
      return results;
    });
  }

 private:
  struct Run {
    const FittedPlan* plan;
    Predictions* result;
    LayerIndex first_layer;
  };

  std::vector<Predictions> empty_predictions(size_t count) const {
    return {count, {{}, {}, {}, {BySlot<int64_t>(shape_.layers.size())}}};
  }

  EmbeddedTokens embedded() { return transformer_.embed(at::tensor(ids_).unsqueeze(0), 0); }

  ResidentBlocks::Reservation reserve_for(int64_t runs, int64_t batch_size) {
    const int64_t tokens = std::ssize(ids_);
    return transformer_.reserve(runs * transformer_.hidden_bytes(tokens) +
                                std::min(batch_size, runs) * transformer_.pass_bytes(tokens));
  }

  void set_final_states(const at::Tensor& states) {
    check_no_overflow(states, shape_.name, "the model");
    final_states_ = states;
  }

  /// Takes a batch, with its [sequences, tokens, hidden] states, through one layer.
  void run_layer(LayerIndex index, const DecoderBlock& block, QuantizedBatch& batch,
                 const EmbeddedTokens& tokens, const Progress& progress) {
    block.forward(tokens.hidden, tokens.inputs, batch.memory_of(index),
                  [&] { progress.step("Running the model", to_int(index), shape_.layer_count); });
    batch.release(index);
  }

  void remember_states(const Progress& progress) {
    const int64_t length = std::ssize(ids_);
    room_for_states_ =
        transformer_.reserve(std::ssize(shape_.layers) * transformer_.hidden_bytes(length) +
                             transformer_.pass_bytes(length));
    const FittedPlan unquantized(shape_.layers.size());
    QuantizedBatch batch(transformer_, {{&unquantized, nullptr}}, length, backend_);
    const EmbeddedTokens tokens = embedded();
    ByLayer<at::Tensor> states;
    for (const LayerIndex index : shape_.layer_indices()) {
      // A trial starts only where there is a cache to quantize.
      states.push_back(shape_.slot_of(index) ? tokens.hidden.clone() : at::Tensor());
      run_layer(index, *transformer_.block(index), batch, tokens, progress);
    }
    set_final_states(tokens.hidden[0]);
    states.push_back(tokens.hidden);
    states_ = std::move(states);
    inputs_ = tokens.inputs;
  }

  std::vector<QuantizedBatch> batches_of(std::span<const Run> runs, int64_t batch_size) const {
    std::vector<QuantizedBatch> batches;
    for (int64_t first = 0; first < std::ssize(runs); first += batch_size) {
      std::vector<QuantizingCache::Sequence> sequences;
      for (const Run& run : runs.subspan(first, std::min(batch_size, std::ssize(runs) - first)))
        sequences.push_back({run.plan, &run.result->log});
      batches.emplace_back(transformer_, std::move(sequences), std::ssize(ids_), backend_);
    }
    return batches;
  }

  /// Takes each run, a row of `hidden`, from its first layer to the end. Those layers ascend.
  void run_layers(std::span<const Run> runs, const at::Tensor& hidden, const TokenInputs& inputs,
                  int64_t batch_size, const Progress& progress) {
    std::vector<QuantizedBatch> batches;
    int64_t started = 0;
    for (const LayerIndex index : shape_.layer_indices()) {
      const int64_t due =
          std::ranges::upper_bound(runs, index, {}, &Run::first_layer) - runs.begin();
      if (due == 0) continue;
      // No run starts between a shared cache's owner and its readers, so this drops no cache.
      if (std::exchange(started, due) != due) batches = batches_of(runs.first(due), batch_size);
      const std::shared_ptr<const DecoderBlock> block = transformer_.block(index);
      const std::vector<at::Tensor> rows = hidden.narrow(0, 0, started).split(batch_size);
      for (size_t i = 0; i < rows.size(); ++i)
        run_layer(index, *block, batches[i], {rows[i], inputs}, progress);
    }
  }

  void predict(std::span<const Run> runs, const at::Tensor& hidden, bool detailed,
               const Progress& progress) {
    const int64_t tokens = std::ssize(ids_);
    const int64_t rows = static_cast<int64_t>(std::bit_floor<uint64_t>(
        std::max<int64_t>(logits_per_block(hidden) / transformer_.files().config.vocabulary, 1)));
    const at::Tensor next_ids = at::tensor(ids_).roll(-1).to(hidden.device());
    const at::Tensor kl = at::empty({std::ssize(runs), tokens}, hidden.options().dtype(at::kFloat));
    for (int64_t first = 0; first < tokens; first += rows) {
      const auto block_of = [&](const at::Tensor& all) {
        return all.slice(0, first, first + rows);
      };
      const at::Tensor log_p = transformer_.logits(block_of(final_states_)).log_softmax(-1);
      const at::Tensor p = log_p.exp();
      for (int64_t i = 0; i < std::ssize(runs); ++i) {
        progress.step("Comparing predictions", first, tokens);
        const at::Tensor log_q = transformer_.logits(block_of(hidden[i])).log_softmax(-1);
        if (detailed) add_details(log_q, block_of(next_ids), *runs[i].result);
        block_of(kl[i]).copy_(kl_divergence(p, log_p, log_q));
      }
    }
    const at::Tensor on_host = kl.nan_to_num(INFINITY, INFINITY, INFINITY).clamp_min(0).cpu();
    for (int64_t i = 0; i < std::ssize(runs); ++i) {
      runs[i].result->kl = to_vector<double>(on_host[i]);
      if (detailed) runs[i].result->log_probability.back() = NAN;
    }
  }

  Transformer& transformer_;
  const ModelShape& shape_;
  Backend& backend_;
  std::vector<int64_t> ids_;
  // Of the exact model.
  at::Tensor final_states_;
  Predictions exact_;
  // Likewise, and only for trials.
  ByLayer<at::Tensor> states_;  // before each layer with a cache, and after the last layer
  TokenInputs inputs_;
  ResidentBlocks::Reservation room_for_states_;
};

}  // namespace

std::unique_ptr<ForwardPass> make_forward_pass(Transformer& transformer, Backend& backend,
                                               std::vector<int64_t> ids) {
  return std::make_unique<TorchForwardPass>(transformer, backend, std::move(ids));
}

}  // namespace kvlens
