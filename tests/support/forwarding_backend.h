#pragma once

#include "core/runtime/backend/backend.h"

namespace kvlens::test {

/// Passes everything on to another backend, for tests that change a part of one.
class ForwardingBackend : public Backend {
 public:
  explicit ForwardingBackend(Backend& real) : real_(real) {}

  Device device() const override { return real_.device(); }
  std::string device_name() const override { return real_.device_name(); }
  int64_t memory_at_hand() const override { return real_.memory_at_hand(); }
  Tensor allocate(DType dtype, Extent extent) override { return real_.allocate(dtype, extent); }
  void copy(const TensorView& from, const TensorView& to) override { real_.copy(from, to); }
  std::future<Tensor> send_ahead(const Tensor& tensor) override { return real_.send_ahead(tensor); }
  bool has_fused_kernels(const FittedCodec& codec) const override {
    return real_.has_fused_kernels(codec);
  }
  void load(const FittedCodec& codec) override { real_.load(codec); }
  void encode(const FittedCodec& codec, const TensorView& from, const TensorView& to) override {
    real_.encode(codec, from, to);
  }
  void decode(const FittedCodec& codec, const TensorView& from, const TensorView& to) override {
    real_.decode(codec, from, to);
  }
  std::vector<HeadSums> sweep(const FittedCodec& codec, std::span<const TensorView> tensors,
                              TokenRange quantized) override {
    return real_.sweep(codec, tensors, quantized);
  }
  std::vector<HeadSums> compare(const TensorView& exact, const TensorView& decoded,
                                TokenRange quantized) override {
    return real_.compare(exact, decoded, quantized);
  }
  std::vector<QueryError> attention_error(const AttentionProblem& problem) override {
    return real_.attention_error(problem);
  }
  void append(const AppendStep& step) override { real_.append(step); }
  void gather(const AppendStep& step) override { real_.gather(step); }
  std::optional<int64_t> attend_scratch_bytes(const AttendStep& step) const override {
    return real_.attend_scratch_bytes(step);
  }
  void attend(const AttendStep& step, const TensorView& scratch) override {
    real_.attend(step, scratch);
  }
  double time(const std::function<void()>& work, Traffic traffic) override {
    return real_.time(work, traffic);
  }

 private:
  Backend& real_;
};

}  // namespace kvlens::test
