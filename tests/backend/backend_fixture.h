#pragma once

#include <gtest/gtest.h>
#include <hwy/targets.h>

#include "core/runtime/backend/cpu/cpu_backend.h"
#include "gpu/cuda_backend.h"
#include "tests/emulator/emulated_backend.h"
#include "tests/support/codec_cases.h"
#include "tests/support/fixtures.h"

namespace kvlens::test {

constexpr int64_t kCuda = 0;
constexpr int64_t kEmulatedCuda = -1;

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
  /// For work whose CUDA kernels also run in the emulator.
  static auto all_and_emulated() {
    std::vector<int64_t> targets = hwy::SupportedAndGeneratedTargets();
    targets.insert(targets.end(), {kCuda, kEmulatedCuda});
    return testing::ValuesIn(targets);
  }
  static auto devices_and_emulated() {
    return testing::Values(hwy::SupportedAndGeneratedTargets().front(), kCuda, kEmulatedCuda);
  }
  static std::string name(const testing::TestParamInfo<int64_t>& info) {
    if (info.param == kEmulatedCuda) return "Emulated";
    return info.param == kCuda ? "CUDA" : hwy::TargetName(info.param);
  }

 protected:
  void SetUp() override {
    hwy::SetSupportedTargetsForTest(runs_gpu_kernels() ? 0 : GetParam());
    try {
      backend = GetParam() == kCuda           ? make_cuda_backend()
                : GetParam() == kEmulatedCuda ? make_emulated_backend()
                                              : make_cpu_backend();
    } catch (const CudaUnavailable& reason) {
      GTEST_SKIP() << reason.what();
    }
  }
  void TearDown() override { hwy::SetSupportedTargetsForTest(0); }

  static bool runs_gpu_kernels() { return GetParam() == kCuda || GetParam() == kEmulatedCuda; }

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
