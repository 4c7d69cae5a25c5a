#include "tests/emulator/emulated_backend.h"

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
    return gpu::CodingWords::supports(codec);
  }

  void encode(const FittedCodec& codec, const TensorView& from, const TensorView& to) override {
    if (!has_fused_kernels(codec)) return cpu_->encode(codec, from, to);
    check(gpu::launch_trellis_encode(codecs_.for_coding(&codec), from, to, nullptr));
  }

  void decode(const FittedCodec& codec, const TensorView& from, const TensorView& to) override {
    if (!has_fused_kernels(codec)) return cpu_->decode(codec, from, to);
    check(gpu::launch_trellis_decode(codecs_.for_coding(&codec), from, to, nullptr));
  }

  std::vector<HeadSums> sweep(const FittedCodec& codec, std::span<const TensorView> tensors,
                              TokenRange quantized) override {
    if (!has_fused_kernels(codec)) return cpu_->sweep(codec, tensors, quantized);
    const Extent extent = tensors.front().extent;
    std::vector<HeadSums> partials(tensors.size() *
                                   gpu::trellis_partial_count(codec.stages, extent));
    std::vector<HeadSums> sums(tensors.size() * extent.heads);
    check(gpu::launch_trellis_sweep(codecs_.for_coding(&codec), tensors, quantized, partials.data(),
                                    sums.data(), nullptr));
    return sums;
  }

  void append(const AppendStep& step) override {
    check_operands(step);
    check(gpu::launch_append(step, codecs_.for_coding(step.cache.codecs), nullptr));
  }

  void gather(const AppendStep& step) override {
    check_operands(step);
    check(gpu::launch_gather(step, codecs_.for_coding(step.cache.codecs), nullptr));
  }

  std::optional<int64_t> attend_scratch_bytes(const AttendStep& step) const override {
    emulator::device = claimed_;
    return gpu::attend_scratch_bytes(step);
  }

  void attend(const AttendStep& step, const TensorView& scratch) override {
    check_operands(step, scratch);
    std::fill_n(scratch.vector(0, 0), scratch.bytes(), 0xFF);
    const BySide<const FittedCodec*> codecs = step.cache.codecs;
    check(gpu::launch_attend(
        step, {codecs_.for_attention(codecs.key), codecs_.for_attention(codecs.value)},
        scratch.data, nullptr));
  }

 private:
  static void check(cudaError_t status) {
    if (status != cudaSuccess) throw std::runtime_error("a GPU would refuse this launch");
  }

  static gpu::DeviceCodecs::Memory copy_of(std::span<const std::byte> bytes) {
    const auto copy = std::make_shared<std::vector<std::byte>>(bytes.begin(), bytes.end());
    return {copy, copy->data()};
  }

  std::unique_ptr<Backend> cpu_;
  emulator::Gpu claimed_;
  gpu::DeviceCodecs codecs_{copy_of};
};

}  // namespace

std::unique_ptr<Backend> make_emulated_backend(emulator::Gpu claimed) {
  return std::make_unique<EmulatedBackend>(make_cpu_backend(), claimed);
}

}  // namespace kvlens::test
