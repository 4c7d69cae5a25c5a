#include "tests/emulator/emulated_backend.h"

#include "core/runtime/backend/by_codec.h"
#include "core/runtime/backend/cpu/cpu_backend.h"
#include "gpu/kernels/launch.h"
#include "tests/support/forwarding_backend.h"

namespace kvlens::test {
namespace {

class EmulatedBackend final : public ForwardingBackend {
 public:
  EmulatedBackend(std::unique_ptr<Backend> cpu, emulator::Gpu claimed)
      : ForwardingBackend(*cpu), cpu_(std::move(cpu)), claimed_(claimed) {}

  void append(const AppendStep& step) override {
    check_operands(step);
    const auto tables = [](const FittedCodec* codec) {
      return codec == nullptr ? nullptr : codec->tables->data();
    };
    check(gpu::launch_append(step, {tables(step.cache.codecs.key), tables(step.cache.codecs.value)},
                             nullptr));
  }

  std::optional<int64_t> attend_scratch_bytes(const AttendStep& step) const override {
    emulator::device = claimed_;
    return gpu::attend_scratch_bytes(step);
  }

  void attend(const AttendStep& step, const TensorView& scratch) override {
    check_operands(step, scratch);
    std::fill_n(scratch.vector(0, 0), scratch.bytes(), 0xFF);
    check(gpu::launch_attend(step, {loaded(step.cache.codecs.key), loaded(step.cache.codecs.value)},
                             scratch.data, nullptr));
  }

 private:
  static void check(cudaError_t status) {
    if (status != cudaSuccess) throw std::runtime_error("a GPU would refuse this launch");
  }

  gpu::LoadedCodec loaded(const FittedCodec* codec) {
    if (codec == nullptr) return {};
    const gpu::DeviceCodec own{codec->stages, codec->tables->data()};
    if (!FoldedTrellis::supports(*codec, false)) return {own};
    const gpu::FoldWords& folded =
        folded_.of(*codec, [&] { return gpu::FoldWords(FoldedTrellis(*codec)); });
    return {own, folded.tables(*codec, folded.words.data())};
  }

  std::unique_ptr<Backend> cpu_;
  emulator::Gpu claimed_;
  ByCodec<gpu::FoldWords> folded_;
};

}  // namespace

std::unique_ptr<Backend> make_emulated_backend(emulator::Gpu claimed) {
  return std::make_unique<EmulatedBackend>(make_cpu_backend(), claimed);
}

}  // namespace kvlens::test
