#pragma once

#include <gtest/gtest.h>
#include <hwy/targets.h>

#include "core/runtime/backend/cpu/cpu_backend.h"
#include "gpu/cuda_backend.h"
#include "tests/support/codec_cases.h"
#include "tests/support/fixtures.h"

namespace kvlens::test {

constexpr int64_t kCuda = 0;

/// Runs a test on CUDA, and on the CPU once for each instruction set that it has.
class BackendTest : public testing::TestWithParam<int64_t> {
 public:
  static auto all() {
    std::vector<int64_t> targets = hwy::SupportedAndGeneratedTargets();
    targets.push_back(kCuda);
    return testing::ValuesIn(targets);
  }
  /// For code that is the same on every instruction set.
  static auto devices() {
    return testing::Values(hwy::SupportedAndGeneratedTargets().front(), kCuda);
  }
  static std::string name(const testing::TestParamInfo<int64_t>& info) {
    return info.param == kCuda ? "CUDA" : hwy::TargetName(info.param);
  }

 protected:
  void SetUp() override {
    hwy::SetSupportedTargetsForTest(GetParam());
    try {
      backend = GetParam() == kCuda ? make_cuda_backend() : make_cpu_backend();
    } catch (const CudaUnavailable& reason) {
      GTEST_SKIP() << reason.what();
    }
  }
  void TearDown() override { hwy::SetSupportedTargetsForTest(0); }

  Tensor encode(const FittedCodec& codec, const Tensor& tensor) {
    return backend->to_host(backend->encoded(codec, backend->to_device(tensor)));
  }
  Tensor round_trip(const FittedCodec& codec, const Tensor& tensor) {
    return backend->to_host(backend->round_trip(codec, backend->to_device(tensor)));
  }
  std::vector<HeadSums> sweep(const FittedCodec& codec, const Tensor& tensor, Keep keep = {}) {
    const Tensor resident = backend->to_device(tensor);
    const TensorView view = resident;
    return backend->sweep(codec, std::span(&view, 1), keep.quantized(tensor.extent.tokens));
  }

  std::unique_ptr<Backend> backend;
};

}  // namespace kvlens::test
