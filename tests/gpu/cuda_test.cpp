// What only a GPU can show. Run these under compute-sanitizer too; see docs/development.md.

#include <gtest/gtest.h>

#include <cmath>

#include "core/model/capture/capture_file.h"
#include "core/plan/fit/fitting.h"
#include "core/plan/preset/preset_library.h"
#include "core/runtime/backend/cpu/cpu_backend.h"
#include "gpu/cuda_backend.h"
#include "gpu/kernels/launch.h"
#include "tests/emulator/emulated_backend.h"
#include "tests/support/attend_case.h"
#include "tests/support/codec_cases.h"
#include "tests/support/fixtures.h"

namespace kvlens::test {
namespace {

class Cuda : public testing::Test {
 protected:
  void SetUp() override {
    try {
      gpu = make_cuda_backend();
    } catch (const CudaUnavailable& reason) {
      GTEST_SKIP() << reason.what();
    }
  }

  std::shared_ptr<Backend> gpu;
  std::shared_ptr<Backend> cpu = make_cpu_backend();
};

/// An allocation of its own and of the exact size, so that the sanitizer sees one byte too many.
Tensor exact_allocation(DType dtype, Extent extent) {
  TensorView view = TensorView::dense(nullptr, dtype, extent, Device::cuda);
  EXPECT_EQ(cudaMalloc(&view.data, view.bytes()), cudaSuccess);
  return {view, std::shared_ptr<void>(view.data, &cudaFree)};
}

TEST_F(Cuda, GivesTheBytesAndErrorsOfTheCpu) {
  int64_t codebook_bytes = 0;
  int64_t codebook_ties = 0;
  for (const Codec& tested : fused_codecs()) {
    for (const int dim : kHeadSizes) {
      SCOPED_TRACE(fmt::format("{} at size {}", label_of(tested), dim));
      const FittedCodec fitted(tested, dim);
      ASSERT_TRUE(gpu->has_fused_kernels(fitted) && cpu->has_fused_kernels(fitted));
      const Tensor input = random_normal(DType::bfloat16, {2, 67, dim}, dim);
      const Tensor resident = gpu->to_device(input);
      const Tensor expected = cpu->encoded(fitted, input);
      const int64_t differing =
          differing_bytes(expected, gpu->to_host(gpu->encoded(fitted, resident)));
      if (tested.code == Code::lloyd_max) {
        // The norm is summed in another order, which can move a value across a boundary.
        ASSERT_LE(differing, 8);
        codebook_ties += differing;
        codebook_bytes += static_cast<int64_t>(expected.bytes());
      } else {
        ASSERT_EQ(differing, 0);
      }

      const Tensor decoded = gpu->allocate(DType::float32, input.extent);
      gpu->decode(fitted, gpu->to_device(expected), decoded);
      ASSERT_LT(
          squared_error(cpu->round_trip(fitted, input), gpu->to_host(decoded), 1, {0, 67}).nmse(),
          1e-12);
      ASSERT_NEAR(gpu->sweep(fitted, std::vector<TensorView>{resident}, {0, 67})[1].nmse() /
                      cpu->sweep(fitted, std::vector<TensorView>{input}, {0, 67})[1].nmse(),
                  1, 1e-3);
    }
  }
  EXPECT_LT(codebook_ties * 50'000, codebook_bytes);
}

TEST_F(Cuda, StagedKernelsGiveTheVeryBytesAndValuesOfTheCpu) {
  for (const Codec& tested : lossy_codecs()) {
    for (const int dim : {6, 64, 80, 128, 576, 1024}) {
      SCOPED_TRACE(fmt::format("{} at size {}", label_of(tested), dim));
      if (dim == 1024 && (rotation_of(tested) == Rotation::dense || tested.qjl))
        continue;  // slow to make
      const Tensor input = random_normal(DType::bfloat16, {2, 67, dim}, dim);
      FittedCodec fitted = fitted_with_rope(tested, input);
      fitted.staged_only = true;
      const Tensor resident = gpu->to_device(input);
      ASSERT_EQ(differing_bytes(cpu->encoded(fitted, input),
                                gpu->to_host(gpu->encoded(fitted, resident))),
                0);
      ASSERT_EQ(differing_bytes(cpu->round_trip(fitted, input),
                                gpu->to_host(gpu->round_trip(fitted, resident))),
                0);
      const HeadSums expected = cpu->sweep(fitted, std::vector<TensorView>{input}, {3, 60})[1];
      const HeadSums actual = gpu->sweep(fitted, std::vector<TensorView>{resident}, {3, 60})[1];
      ASSERT_NEAR(actual.error, expected.error, 1e-9 * expected.error);
      ASSERT_EQ(std::pair(actual.clipped, actual.flushed),
                std::pair(expected.clipped, expected.flushed));
    }
  }
}

TEST_F(Cuda, StripKernelsGiveTheBytesValuesAndErrorsOfTheStages) {
  constexpr std::array kTypes{DType::bfloat16, DType::float16, DType::float32};
  uint64_t seed = 0;
  int compared = 0;
  for (const Codec& tested : lossy_codecs()) {
    // The usual sizes come in several types, as they have kernels of their own.
    for (const int dim : {6, 32, 64, 64, 80, 128, 128, 128, 256, 256, 576}) {
      if (rotation_of(tested) == Rotation::dense || tested.qjl || tested.code == Code::lloyd_max)
        break;
      const Tensor input = random_normal(kTypes[++seed % kTypes.size()], {2, 67, dim}, dim);
      SCOPED_TRACE(fmt::format("{} at size {} in {}", label_of(tested), dim, name_of(input.dtype)));
      const FittedCodec fitted = fitted_with_rope(tested, input);
      if (!gpu::strips_support(fitted)) continue;
      ++compared;
      transform(input, [](float value, int64_t, int64_t token, int64_t channel) {
        return token == 5 ? -0.0F : token == 9 ? value * 1e-3F : channel == 3 ? value * 9 : value;
      });
      FittedCodec staged = fitted;
      staged.staged_only = true;
      const Tensor resident = gpu->to_device(input);
      ASSERT_EQ(differing_bytes(cpu->encoded(staged, input),
                                gpu->to_host(gpu->encoded(fitted, resident))),
                0);
      ASSERT_EQ(differing_bytes(cpu->round_trip(staged, input),
                                gpu->to_host(gpu->round_trip(fitted, resident))),
                0);
      const HeadSums expected = cpu->sweep(staged, std::vector<TensorView>{input}, {3, 60})[1];
      const HeadSums actual = gpu->sweep(fitted, std::vector<TensorView>{resident}, {3, 60})[1];
      ASSERT_NEAR(actual.error, expected.error, 1e-4 * expected.error + 1e-9);
      ASSERT_NEAR(actual.energy, expected.energy, 1e-5 * expected.energy);
      ASSERT_EQ(std::pair(actual.clipped, actual.flushed),
                std::pair(expected.clipped, expected.flushed));
    }
  }
  EXPECT_GT(compared, 500);
}

// Small enough for racecheck, and in allocations that memcheck can see the end of.
TEST_F(Cuda, StripKernelsStayWithinTheirBuffersAtEveryWidth) {
  std::vector<std::string> names{"lloyd1",     "fp8",       "q8_0",         "q5_1", "iq4_nl",
                                 "mxfp4_ggml", "kivi2_key", "int8_channel", "nvfp4"};
  for (int bits = 2; bits <= 8; ++bits) {
    names.push_back(fmt::format("lloyd{}_nc", bits));
    names.push_back(fmt::format("int{}_minmax", bits));
  }
  for (const std::string& name : names) {
    for (const int dim : {100, 128}) {
      const Tensor host = random_normal(DType::bfloat16, {2, 77, dim}, 1);
      const FittedCodec fitted = fitted_with_rope(codec(name), host);
      ASSERT_TRUE(gpu->has_fused_kernels(fitted)) << name;
      const Tensor plain = exact_allocation(host.dtype, host.extent);
      const Tensor packed = exact_allocation(DType::uint8, fitted.packed_extent(host.extent));
      gpu->copy(host, plain);
      const HeadSums swept = gpu->sweep(fitted, std::array<TensorView, 1>{plain}, {0, 77})[1];
      gpu->encode(fitted, plain, packed);
      gpu->decode(fitted, packed, plain);
      // Rounding to bfloat16 adds a little.
      EXPECT_NEAR(squared_error(host, gpu->to_host(plain), 1, {0, 77}).nmse(), swept.nmse(),
                  0.01 * swept.nmse() + 1e-5)
          << name << " at size " << dim;
    }
  }
}

TEST_F(Cuda, StripKernelsWalkLongTensors) {
  for (const char* name : {"q5_1", "int3_minmax", "kivi4_key", "mxfp4_ggml"}) {
    const Tensor input = random_normal(DType::bfloat16, {3, 4999, 64}, 1);
    const FittedCodec fitted = fitted_with_rope(codec(name), input);
    ASSERT_TRUE(gpu->has_fused_kernels(fitted)) << name;
    EXPECT_EQ(differing_bytes(cpu->round_trip(fitted, input),
                              gpu->to_host(gpu->round_trip(fitted, gpu->to_device(input)))),
              0)
        << name;
  }
}

// What the kernels declare can be tested without a GPU.
TEST(CudaFeatures, EveryPresetWithNoDenseRotationOrFittingRunsInStripsIfItsBlocksAllow) {
  for (const Preset& builtin : builtin_presets()) {
    for (const Side side : kSides) {
      const Codec& used = builtin.codecs[side];
      if (!used.is_lossy() || used.needs_fit() || rotation_of(used) == Rotation::dense) continue;
      if (used.outliers > 0) continue;  // whose other side is fitted
      // A strip rounds an FP4 tie to even or toward zero.
      const bool fits = used.scale != ScaleRule::sglang_exponent && !is_kvarn(used.scale) &&
                        traits_of(used.scale).rounding != Rounding::half_down;
      EXPECT_EQ(gpu::strips_support(FittedCodec(used, 128)), fits) << builtin.name;
    }
  }
}

TEST(CudaFeatures, StripsRunWhateverTheFusedCpuKernelsRun) {
  for (const Codec& tested : fused_codecs()) {
    for (const int dim : kHeadSizes)
      EXPECT_TRUE(gpu::strips_support({tested, dim})) << label_of(tested) << " at size " << dim;
  }
}

bool has_fused_attention(const BySide<Codec>& codecs) {
  const Tensor sample = random_normal(DType::bfloat16, {1, 16, 64}, 1);
  AttendStep step{sample, sample, {{}, {{sample, sample}, {}}}, {}, {}};
  FittedCodecs fitted;
  for (const Side side : kSides) {
    if (!codecs[side].is_lossy()) continue;
    fitted[side] =
        fitted_on(codecs[side], sample, side, side == Side::key ? plain_rope(64) : Rope());
    step.cache.codecs[side] = &*fitted[side];
  }
  return make_emulated_backend()->attend_scratch_bytes(step).has_value();
}

TEST(CudaFeatures, EachFusedPresetHasAnAttentionKernel) {
  for (const char* name : kFusedPresets) EXPECT_TRUE(has_fused_attention(CodecPair(name))) << name;
}

TEST(CudaFeatures, KernelsDeclareOnlyTheTransformsThatTheyRun) {
  const Tensor sample = random_normal(DType::bfloat16, {1, 16, 64}, 1);
  Transforms().for_each([&]<typename Transform>(const Transform&) {
    CodecPair codecs("turboquant_4bit_nc");
    for (const Codec& variant : variants_with<Transform>(codecs.key)) {
      SCOPED_TRACE(label_of(variant));
      codecs.key = variant;
      const bool is_staged =
          rotation_of(variant) == Rotation::dense || rotation_of(variant) == Rotation::octave;
      EXPECT_EQ(gpu::strips_support(fitted_with_rope(variant, sample)),
                variant.transforms.has_only<Rotate>() && !is_staged);
      EXPECT_EQ(has_fused_attention(codecs),
                (variant.transforms.has_only<Balance, Basis, Rotate>()) && !is_staged);
    }
  });
}

TEST_F(Cuda, AgreesWithTheCpuOnARealCapture) {
  const auto capture = std::make_shared<Capture>(read_capture(KVLENS_SAMPLE_CAPTURE));
  Analyzer on_gpu(capture, gpu);
  Analyzer on_cpu(capture, cpu);
  for (const Preset& builtin : builtin_presets()) {
    const Plan plan = resolve(builtin, capture->shape);
    const Analysis actual = on_gpu.analyze(plan);
    const Analysis expected = on_cpu.analyze(plan);
    for (const CacheSlot slot : plan.layers.indices()) {
      EXPECT_EQ(actual.if_quantized[slot].scales.key.clipped,
                expected.if_quantized[slot].scales.key.clipped);
      EXPECT_EQ(actual.if_quantized[slot].scales.key.flushed,
                expected.if_quantized[slot].scales.key.flushed);
      for (const Metric metric : kErrorMetrics) {
        const std::vector<double>& heads = expected.if_quantized[slot][metric];
        // Here each backend encodes for itself, so a tie can change a key that a query reads.
        const Code code = builtin.codecs.key.code;
        const bool has_ties =
            is_attention(metric) && (code == Code::lloyd_max || code == Code::short_trellis ||
                                     builtin.arithmetic.is_lossy());
        constexpr double kRoundingOfFloats = 1e-11;
        for (size_t head = 0; head < heads.size(); ++head) {
          EXPECT_NEAR(actual.if_quantized[slot][metric][head], heads[head],
                      (has_ties ? 2e-2 : 1e-3) * heads[head] + kRoundingOfFloats)
              << builtin.name << ", layer " << to_int(slot) << ", " << name_of(metric);
        }
      }
    }
  }
}

TEST_F(Cuda, EveryWidthReplaysInAGraphWithinItsBuffers) {
  cudaStream_t stream = nullptr;
  ASSERT_EQ(cudaStreamCreate(&stream), cudaSuccess);
  std::unique_ptr<Backend> backend = make_cuda_backend(stream);
  for (const Codec& tested : lossy_codecs()) {
    for (const int dim : {100, 128}) {
      const FittedCodec fitted =
          fitted_with_rope(tested, random_normal(DType::bfloat16, {2, 33, dim}, 1));
      const Tensor input = exact_allocation(DType::bfloat16, {2, 33, dim});
      const Tensor packed = exact_allocation(DType::uint8, fitted.packed_extent(input.extent));
      const Tensor decoded = exact_allocation(DType::float32, input.extent);
      backend->copy(random_normal(DType::bfloat16, input.extent, 1), input);
      backend->encode(fitted, input, packed);  // uploads the tables

      // Capture fails if anything waits for the device.
      cudaGraph_t graph = nullptr;
      cudaGraphExec_t replay = nullptr;
      ASSERT_EQ(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal), cudaSuccess);
      backend->encode(fitted, input, packed);
      backend->decode(fitted, packed, decoded);
      ASSERT_EQ(cudaStreamEndCapture(stream, &graph), cudaSuccess);
      ASSERT_EQ(cudaGraphInstantiate(&replay, graph), cudaSuccess);

      backend->copy(random_normal(DType::bfloat16, input.extent, 2), input);
      ASSERT_EQ(cudaGraphLaunch(replay, stream), cudaSuccess);
      EXPECT_EQ(differing_bytes(backend->to_host(decoded),
                                backend->to_host(backend->round_trip(fitted, input))),
                0)
          << label_of(tested);
      cudaGraphExecDestroy(replay);
      cudaGraphDestroy(graph);
    }
  }
  backend.reset();
  EXPECT_EQ(cudaStreamDestroy(stream), cudaSuccess);
}

TEST_F(Cuda, AStepReplaysInAGraphAsTheCacheGrows) {
  cudaStream_t stream = nullptr;
  ASSERT_EQ(cudaStreamCreate(&stream), cudaSuccess);
  std::vector<const char*> names(kFusedPresets.begin(), kFusedPresets.end());
  names.push_back("kvquant3");
  for (const char* name : names) {
    const std::unique_ptr<Backend> backend = make_cuda_backend(stream);
    AttendCase tested(*backend, name, model_shape(1, 128, 4, 1).layers.front(), {96, 64, 32},
                      {{.keep = {2, 5}}, {8, 8, 8}});
    const BySide<Tensor> tokens = tested.schedule({1, 1, 1}, {1, 1, 1});

    cudaGraph_t graph = nullptr;
    cudaGraphExec_t replay = nullptr;
    ASSERT_EQ(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal), cudaSuccess);
    tested.cache->append({tokens.key, tokens.value});
    tested.attention->run();
    ASSERT_EQ(cudaStreamEndCapture(stream, &graph), cudaSuccess);
    size_t nodes = 0;  // an allocation would be one more
    ASSERT_EQ(cudaGraphGetNodes(graph, nullptr, &nodes), cudaSuccess);
    EXPECT_EQ(tested.attention->is_fused(), name != std::string("kvquant3")) << name;
    EXPECT_EQ(nodes, 4 + (tested.attention->is_fused() ? 0 : 2)) << name;
    ASSERT_EQ(cudaGraphInstantiate(&replay, graph), cudaSuccess);
    tested.wipe();
    for (std::vector<int64_t> lengths(3); lengths[0] < 96;) {
      lengths = {lengths[0] + 8, lengths[1] + 1, 0};
      const BySide<Tensor> next = tested.schedule(lengths, {8, 1, 0});
      for (const Side side : kSides) backend->copy(next[side], tokens[side]);
      ASSERT_EQ(cudaGraphLaunch(replay, stream), cudaSuccess);
      EXPECT_LT(tested.compare(), 5e-3) << name;
    }
    cudaGraphExecDestroy(replay);
    cudaGraphDestroy(graph);
  }
  EXPECT_EQ(cudaStreamDestroy(stream), cudaSuccess);
}

TEST_F(Cuda, TensorsSentAheadArriveWhole) {
  const Tensor large = random_normal(DType::float32, {16, 5001, 128}, 1);  // several pinned buffers
  const Tensor small = random_normal(DType::bfloat16, {1, 1, 3}, 2);
  std::future<Tensor> first = gpu->send_ahead(large);
  std::future<Tensor> second = gpu->send_ahead(small);
  gpu->send_ahead(large);  // and nobody waits
  EXPECT_EQ(differing_bytes(small, gpu->to_host(second.get())), 0);
  EXPECT_EQ(differing_bytes(large, gpu->to_host(first.get())), 0);
}

TEST_F(Cuda, WorkGoesOnAfterMemoryRunsOut) {
  EXPECT_THAT(
      [&] {
        gpu->allocate(DType::float32, {4096, kMaxTokens, 1024});
      },
      testing::ThrowsMessage<OutOfMemory>(mentions("out of memory")));
  const Tensor input = gpu->to_device(random_normal(DType::float32, {1, 8, 64}, 1));
  EXPECT_GT(gpu->sweep({codec("fp8"), 64}, std::vector<TensorView>{input}, {0, 8})[0].error, 0);
}

}  // namespace
}  // namespace kvlens::test
