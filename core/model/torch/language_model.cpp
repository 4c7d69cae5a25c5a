#include "core/model/forward/language_model.h"

#include <ATen/ops/stack.h>
#include <ATen/ops/tensor.h>
#include <c10/core/CachingDeviceAllocator.h>

#include <algorithm>

#include "core/model/torch/forward_pass.h"
#include "core/model/torch/quantized_batch.h"

namespace kvlens {
namespace {

/// What the model and its passes may take. On a CPU, the weights' mapped pages need room as well.
int64_t memory_for_model(Backend& backend) {
  const double share = backend.device() == Device::cuda ? 0.95 : 0.6;
  return static_cast<int64_t>(share * static_cast<double>(backend.memory_at_hand()));
}

/// Prompts are decoded together while their caches and recurrent states fit in this.
constexpr int64_t kCacheBytesPerBatch = int64_t{1} << 30;

class TorchModel final : public LanguageModel {
 public:
  TorchModel(ModelFiles files, std::shared_ptr<Backend> backend)
      : files_(std::move(files)),
        backend_(std::move(backend)),
        transformer_(std::make_unique<Transformer>(files_, backend_->device(),
                                                   memory_for_model(*backend_))) {}

  ~TorchModel() override {
    transformer_.reset();
    // The next model measures the free memory, which would otherwise still hold these weights.
    if (backend_->device() == Device::cuda) c10::getDeviceAllocator(at::kCUDA)->emptyCache();
  }

  const ModelFiles& files() const override { return files_; }
  Backend& backend() const override { return *backend_; }

  Capture capture(const std::vector<int64_t>& ids, const Progress& progress) override {
    return with_torch([&] {
      return capture_pass(*transformer_, ids, spread_queries(std::ssize(ids), {}), progress);
    });
  }

  std::unique_ptr<ForwardPass> forward_pass(std::vector<int64_t> ids) override {
    return make_forward_pass(*transformer_, *backend_, std::move(ids));
  }

  std::vector<Continuation> generate(std::span<const std::vector<int64_t>> prompts,
                                     const FittedPlan& plan, int64_t count,
                                     const Progress& progress) override {
    const int64_t length = std::ssize(prompts.front()) + count;
    const int64_t bytes = transformer_->cache_bytes(length) +
                          (shape().non_cache ? shape().non_cache->state_bytes : 0);
    const size_t batch = std::clamp<int64_t>(kCacheBytesPerBatch / bytes, 1, std::ssize(prompts));
    const ResidentBlocks::Reservation room = transformer_->reserve(
        static_cast<int64_t>(batch) * (bytes + transformer_->pass_bytes(length)));
    std::vector<Continuation> results(prompts.size(), {{}, {BySlot<int64_t>(plan.size())}});
    for (size_t first = 0; first < prompts.size(); first += batch) {
      const size_t size = std::min(batch, prompts.size() - first);
      with_torch([&] {
        decode(prompts.subspan(first, size), plan, count, std::span(results).subspan(first, size),
               progress.within("Generating", static_cast<int64_t>(first), std::ssize(prompts)));
      });
    }
    return results;
  }

 private:
  void decode(std::span<const std::vector<int64_t>> prompts, const FittedPlan& plan, int64_t count,
              std::span<Continuation> results, const Progress& progress) {
    std::vector<at::Tensor> rows;
    for (const std::vector<int64_t>& prompt : prompts) rows.push_back(at::tensor(prompt));
    at::Tensor ids = at::stack(rows);
    std::vector<QuantizingCache::Sequence> sequences;
    for (Continuation& result : results) sequences.push_back({&plan, &result.log});
    QuantizedBatch batch(*transformer_, std::move(sequences), ids.size(1) + count, *backend_);
    for (int64_t step = 0, start = 0; step < count; ++step) {
      const auto [hidden, inputs] = transformer_->embed(ids, start);
      for (const LayerIndex index : shape().layer_indices()) {
        transformer_->block(index)->forward(hidden, inputs, batch.memory_of(index),
                                            [&] { progress.step("Generating", step, count); });
      }
      if (std::ranges::all_of(plan, &FittedLayer::is_exact))
        check_no_overflow(hidden, shape().name, "the model");
      start += ids.size(1);
      ids = transformer_->logits(hidden.select(1, -1)).argmax(1, true).cpu();
      for (int64_t i = 0; i < ids.size(0); ++i) results[i].tokens.push_back(ids[i].item<int64_t>());
    }
  }

  ModelFiles files_;
  std::shared_ptr<Backend> backend_;
  std::unique_ptr<Transformer> transformer_;
};

}  // namespace

std::unique_ptr<LanguageModel> make_language_model(ModelFiles files,
                                                   std::shared_ptr<Backend> backend) {
  return std::make_unique<TorchModel>(std::move(files), std::move(backend));
}

}  // namespace kvlens
