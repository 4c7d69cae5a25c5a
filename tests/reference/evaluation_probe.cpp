// Evaluates presets as on a GPU that this machine may lack, and prints JSON.
//
//   kvlens-evaluation-probe MODEL IDS.json WINDOW MEGABYTES 16|32 PRESET...
//
// The device has that much memory, and prefers that many bits. `loads` counts how often the last
// layer's output projection was read from its file.

#include <nlohmann/json.hpp>

#include "app/compute.h"
#include "core/deploy/import/import.h"
#include "core/runtime/backend/cpu/cpu_backend.h"
#include "core/workbench/workbench.h"
#include "tests/support/forwarding_backend.h"

namespace kvlens {
namespace {

class SmallDevice : public test::ForwardingBackend {
 public:
  SmallDevice(Backend& real, int64_t bytes) : ForwardingBackend(real), bytes_(bytes) {}
  int64_t memory_at_hand() const override { return bytes_; }

 private:
  int64_t bytes_;
};

class ProbedCompute : public Compute {
 public:
  ProbedCompute(int64_t bytes, bool is_16_bit) : bytes_(bytes), is_16_bit_(is_16_bit) {}

  std::shared_ptr<Backend> backend() override { return cpu_; }
  Device model_device() override { return Device::cpu; }
  std::string device_option() const override { return "cpu"; }
  std::string cpu_reason() override { return {}; }
  Capture capture(const PreparedRun& /*run*/, const Progress& /*progress*/) override { return {}; }
  bool prefers_16_bits(const ModelFiles& /*files*/) override { return is_16_bit_; }

  std::unique_ptr<LanguageModel> load_model(const ModelFiles& files) override {
    ModelFiles counted = files;
    auto& source = counted.checkpoint.layers.back().attention.value().output.weight.source;
    source = std::make_shared<ByteSource>([this, real = source](size_t offset, size_t count) {
      ++loads;
      return (*real)(offset, count);
    });
    return make_language_model(counted, std::make_shared<SmallDevice>(*cpu_, bytes_));
  }

  int loads = 0;

 private:
  std::shared_ptr<Backend> cpu_ = make_cpu_backend();
  int64_t bytes_;
  bool is_16_bit_;
};

}  // namespace
}  // namespace kvlens

int main(int argc, char** argv) try {
  using namespace kvlens;
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  const auto compute =
      std::make_shared<ProbedCompute>(std::stoll(arguments.at(3)) << 20, arguments.at(4) == "16");
  const Workbench::Shared workbench = Workbench::open_model(
      compute, {.model = arguments[0], .token_ids_file = arguments[1]}, ModelOutput::logits);
  QualityRequest request{{}, {}, std::stoll(arguments[2])};
  for (const std::string& name : std::span(arguments).subspan(5)) {
    const Preset preset = load_preset(name).preset;
    request.presets.push_back({preset, resolve(preset, workbench->shape())});
  }
  const Answer<QualityRequest> qualities = workbench->run(request);
  nlohmann::json result{{"loads", compute->loads},
                        {"dtype", name_of(workbench->last_run().dtype)},
                        {"notes", workbench->last_run().notes}};
  for (const MeasuredPlan& one : qualities->by_preset) result["kl"].push_back(one.quality->kl_mean);
  fmt::print("{}\n", result.dump());
} catch (const std::exception& error) {
  fmt::print(stderr, "{}\n", error.what());
  return 1;
}
