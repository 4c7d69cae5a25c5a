#include "app/compute.h"

#include <malloc.h>

#include <algorithm>

#include "core/base/error.h"
#include "core/model/forward/forward.h"
#include "core/runtime/backend/cpu/cpu_backend.h"
#include "gpu/cuda_backend.h"

namespace kvlens {

namespace {

constexpr int64_t kLargeModel = 1'000'000'000;  // parameters

class LocalCompute : public Compute {
 public:
  explicit LocalCompute(DeviceChoice choice) : choice_(choice) {}

  std::shared_ptr<Backend> backend() override { return devices().backend; }
  Device model_device() override { return devices().model; }
  std::string device_option() const override {
    return std::ranges::find(kDeviceChoices, choice_, [](const auto& one) { return one.second; })
        ->first;
  }
  std::string cpu_reason() override { return devices().cpu_reason; }

  Capture capture(const PreparedRun& run, const Progress& progress) override {
    return capture_model(run, checked_model_device(), progress);
  }

  std::unique_ptr<LanguageModel> load_model(const ModelFiles& files) override {
    return make_language_model(files, make_backend(checked_model_device()));
  }

  bool prefers_16_bits(const ModelFiles& files) override {
    int64_t parameters = 0;
    for (const LayerWeights& layer : files.checkpoint.layers) parameters += layer.parameters;
    return model_device() == Device::cuda && parameters > kLargeModel;
  }

 private:
  struct Devices {
    std::shared_ptr<Backend> backend;
    Device model;
    std::string cpu_reason;
  };

  Devices look_for_devices() const {
    if (choice_ == DeviceChoice::cpu)
      return {make_cpu_backend(), Device::cpu, "--device cpu was given"};
    try {
      std::shared_ptr<Backend> cuda = make_cuda_backend();
      if (const auto problem = forward_cuda_problem()) return {cuda, Device::cpu, *problem};
      return {cuda, Device::cuda, ""};
    } catch (const CudaUnavailable& reason) {
      if (choice_ == DeviceChoice::cuda) throw InputError("--device cuda: {}", reason.what());
      return {make_cpu_backend(), Device::cpu, reason.what()};
    }
  }

  const Devices& devices() {
    const std::scoped_lock lock(mutex_);
    if (!devices_) devices_ = look_for_devices();
    return *devices_;
  }

  Device checked_model_device() {
    if (choice_ == DeviceChoice::cuda && model_device() != Device::cuda)
      throw InputError("--device cuda: {}", cpu_reason());
    return model_device();
  }

  DeviceChoice choice_;
  std::mutex mutex_;
  std::optional<Devices> devices_;
};

}  // namespace

std::shared_ptr<Compute> make_compute(DeviceChoice choice) {
  // Each layer frees its activations. Given back to the system, they would fault in again.
  mallopt(M_MMAP_THRESHOLD, 32 << 20);
  mallopt(M_TRIM_THRESHOLD, 256 << 20);
  return std::make_shared<LocalCompute>(choice);
}

}  // namespace kvlens
