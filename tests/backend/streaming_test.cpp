// Captures that do not fit on the device.

#include "tests/backend/backend_fixture.h"
#include "tests/support/forwarding_backend.h"

namespace kvlens::test {
namespace {

constexpr int kLayers = 12;
constexpr int64_t kTokens = 512;
constexpr int64_t kLayerBytes = 2 * 2 * kTokens * 64 * 4;
/// What the analyzer leaves for memory that does not pass through `allocate`.
constexpr int64_t kSpareBytes = int64_t{1} << 30;

/// A real backend with room for few layers, which notes the order of its work.
class Cramped final : public ForwardingBackend {
 public:
  Cramped(Backend& real, int layers) : ForwardingBackend(real), room(layers * kLayerBytes) {}

  int64_t room;
  std::string order;  ///< "c" for each tensor copied ahead, and "a" for each layer's attention

  int64_t memory_at_hand() const override { return kSpareBytes + room - *used_; }
  Tensor allocate(DType dtype, Extent extent) override {
    return counted(ForwardingBackend::allocate(dtype, extent));
  }
  std::future<Tensor> send_ahead(const Tensor& tensor) override {
    order += 'c';
    std::promise<Tensor> sent;
    sent.set_value(counted(ForwardingBackend::send_ahead(tensor).get()));
    return sent.get_future();
  }
  std::vector<QueryError> attention_error(const AttentionProblem& problem) override {
    order += 'a';
    return ForwardingBackend::attention_error(problem);
  }

 private:
  Tensor counted(Tensor tensor) {
    const auto bytes = static_cast<int64_t>(tensor.bytes());
    if (*used_ + bytes > room) throw OutOfMemory("out of memory");
    *used_ += bytes;
    tensor.storage = {
        tensor.data, [used = used_, bytes, held = tensor.storage](const void*) { *used -= bytes; }};
    return tensor;
  }

  std::shared_ptr<int64_t> used_ = std::make_shared<int64_t>(0);
};

class Streaming : public BackendTest {
 protected:
  /// For the CPU, it claims to lie on a GPU, so that it has to be copied too.
  std::shared_ptr<Capture> capture_elsewhere() {
    auto capture = std::make_shared<Capture>(synthetic_capture(kLayers, kTokens));
    for (CapturedLayer& layer : capture->layers) {
      if (backend->device() == Device::cuda) break;
      layer.cache.key.device = layer.cache.value.device = layer.queries.device = Device::cuda;
    }
    return capture;
  }

  void expect_results_of_ample_memory(Analyzer& analyzer, const std::string& yaml) {
    const Analysis actual = analyze(analyzer, yaml);
    Analyzer ample(capture_elsewhere(), std::make_shared<Cramped>(*backend, 10 * kLayers));
    const Analysis expected = analyze(ample, yaml);
    for (const CacheSlot slot : expected.if_quantized.indices())
      EXPECT_EQ(actual.if_quantized[slot].by_metric, expected.if_quantized[slot].by_metric)
          << to_int(slot);
  }
};
INSTANTIATE_TEST_SUITE_P(, Streaming, BackendTest::devices(), BackendTest::name);

TEST_P(Streaming, EachLayerIsCopiedOnceAndAheadOfItsTurn) {
  const auto cramped = std::make_shared<Cramped>(*backend, 8);
  Analyzer analyzer(capture_elsewhere(), cramped);
  expect_results_of_ample_memory(analyzer, "base: turboquant_4bit_nc");
  EXPECT_THAT(cramped->order, testing::MatchesRegex("ccc(ccca){11}a"));

  // The first three have stayed.
  cramped->order.clear();
  expect_results_of_ample_memory(analyzer, "base: lens3");
  EXPECT_THAT(cramped->order, testing::MatchesRegex("aa(ccca){9}a"));
}

TEST_P(Streaming, LayersThatStayedGiveWayWhenMemoryIsTaken) {
  const auto cramped = std::make_shared<Cramped>(*backend, 2 * kLayers);
  Analyzer analyzer(capture_elsewhere(), cramped);
  analyze(analyzer, "base: fp8");
  cramped->room = 4 * kLayerBytes;
  expect_results_of_ample_memory(analyzer, "base: q4_0");
}

TEST_P(Streaming, TooLittleForOneLayerIsAnErrorThatLosesNothing) {
  const auto cramped = std::make_shared<Cramped>(*backend, 4);
  Analyzer analyzer(capture_elsewhere(), cramped);
  const Plan plan = analyze(analyzer, "base: fp8").plan;
  cramped->room = kLayerBytes;
  EXPECT_THROW(analyze(analyzer, "base: q4_0"), OutOfMemory);
  EXPECT_TRUE(analyzer.remembered(plan));
  cramped->room = 4 * kLayerBytes;
  expect_results_of_ample_memory(analyzer, "base: q4_0");
}

}  // namespace
}  // namespace kvlens::test
