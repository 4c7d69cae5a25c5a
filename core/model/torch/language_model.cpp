#include "core/model/forward/language_model.h"

#include <c10/core/CachingDeviceAllocator.h>

#include "core/model/torch/forward_pass.h"
#include "core/model/torch/generation.h"

namespace kvlens {
namespace {

/// What the model and its passes may take. On a CPU, the weights' mapped pages need room as well.
int64_t memory_for_model(Backend& backend) {
  const double share = backend.device() == Device::cuda ? 0.95 : 0.6;
  return static_cast<int64_t>(share * static_cast<double>(backend.memory_at_hand()));
}

class TorchModel final : public LanguageModel {
 public:
  TorchModel(ModelFiles files, std::shared_ptr<Backend> backend)
      : files_(std::move(files)),
        backend_(std::move(backend)),
        memory_(memory_for_model(*backend_)),
        transformer_(std::make_unique<Transformer>(files_, backend_->device(), memory_)) {}

  ~TorchModel() override {
    transformer_.reset();
    release_memory();
  }

  const ModelFiles& files() const override { return files_; }
  Backend& backend() const override { return *backend_; }

  std::vector<Capture> capture(std::span<const DocumentToCapture> documents,
                               const Progress& progress) override {
    return with_torch([&] { return capture_pass(*transformer_, documents, progress); });
  }

  std::unique_ptr<ForwardPass> forward_pass(Window window) override {
    return make_forward_pass(*transformer_, *backend_, std::move(window));
  }

  void compare(std::span<const Comparison> all, Batching batching, const TakePredictions& take,
               const Progress& progress) override {
    with_torch([&] { compare_passes(*transformer_, all, batching, take, progress); });
  }

  std::vector<std::vector<double>> kl_of(Yardstick yardstick, std::span<ForwardPass* const> passes,
                                         const Progress& progress) override {
    return with_torch(
        [&] { return yardstick_kl(*transformer_, *backend_, yardstick, passes, progress); });
  }

  std::vector<Continuation> generate(std::span<const Generation> all, const StopRule& stop,
                                     const Progress& progress) override {
    return with_torch([&] {
      return generate_batches(*transformer_, *backend_, all, stop, memory_ / 5, progress);
    });
  }

  void unload() override {
    const ResidentBlocks::Reservation all = transformer_->reserve(memory_);
    release_memory();
  }

 private:
  /// The next model measures the free memory, which would otherwise still hold these weights.
  void release_memory() const {
    if (backend_->device() == Device::cuda) c10::getDeviceAllocator(at::kCUDA)->emptyCache();
  }

  ModelFiles files_;
  std::shared_ptr<Backend> backend_;
  int64_t memory_;
  std::unique_ptr<Transformer> transformer_;
};

}  // namespace

std::unique_ptr<LanguageModel> make_language_model(ModelFiles files,
                                                   std::shared_ptr<Backend> backend) {
  return std::make_unique<TorchModel>(std::move(files), std::move(backend));
}

}  // namespace kvlens
