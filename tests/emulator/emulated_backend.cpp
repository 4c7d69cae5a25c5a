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

  bool has_fused_kernels(const FittedCodec& codec) const override {
    return !codec.staged_only && gpu::CodingWords::supports(codec);
  }

  void encode(const FittedCodec& codec, const TensorView& from, const TensorView& to) override {
    if (!has_fused_kernels(codec)) return cpu_->encode(codec, from, to);
    check(gpu::launch_trellis_encode(loaded(&codec).codec, from, to, nullptr));
  }

  void decode(const FittedCodec& codec, const TensorView& from, const TensorView& to) override {
    if (!has_fused_kernels(codec)) return cpu_->decode(codec, from, to);
    check(gpu::launch_trellis_decode(loaded(&codec).codec, from, to, nullptr));
  }

  std::vector<HeadSums> sweep(const FittedCodec& codec, std::span<const TensorView> tensors,
                              TokenRange quantized) override {
    if (!has_fused_kernels(codec)) return cpu_->sweep(codec, tensors, quantized);
    const Extent extent = tensors.front().extent;
    std::vector<HeadSums> partials(tensors.size() *
                                   gpu::trellis_partial_count(codec.stages, extent));
    std::vector<HeadSums> sums(tensors.size() * extent.heads);
    check(gpu::launch_trellis_sweep(loaded(&codec).codec, tensors, quantized, partials.data(),
                                    sums.data(), nullptr));
    return sums;
  }

  void append(const AppendStep& step) override {
    check_operands(step);
    const BySide<const FittedCodec*> codecs = step.cache.codecs;
    if (std::ranges::all_of(kSides, [&](Side side) {
          return codecs[side] != nullptr && has_fused_kernels(*codecs[side]);
        })) {
      return check(gpu::launch_trellis_append(
          step, {loaded(codecs.key).codec, loaded(codecs.value).codec}, nullptr));
    }
    const auto tables = [](const FittedCodec* codec) {
      return codec == nullptr ? nullptr : codec->tables->data();
    };
    check(gpu::launch_append(step, {tables(codecs.key), tables(codecs.value)}, nullptr));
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
    gpu::DeviceCodec own{codec->stages, codec->tables->data()};
    if (has_fused_kernels(*codec)) {
      const gpu::CodingWords& coding = coding_.of(*codec, [&] { return gpu::CodingWords(*codec); });
      own.coding = coding.tables(coding.words.data());
    }
    if (!FoldedTrellis::supports(*codec, false)) return {own};
    const gpu::FoldWords& folded =
        folded_.of(*codec, [&] { return gpu::FoldWords(FoldedTrellis(*codec)); });
    return {own, folded.tables(*codec, folded.words.data())};
  }

  std::unique_ptr<Backend> cpu_;
  emulator::Gpu claimed_;
  ByCodec<gpu::CodingWords> coding_;
  ByCodec<gpu::FoldWords> folded_;
};

}  // namespace

std::unique_ptr<Backend> make_emulated_backend(emulator::Gpu claimed) {
  return std::make_unique<EmulatedBackend>(make_cpu_backend(), claimed);
}

}  // namespace kvlens::test
