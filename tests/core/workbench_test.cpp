#include "core/workbench/workbench.h"

#include <thread>

#include "core/model/capture/capture_file.h"
#include "core/runtime/backend/cpu/cpu_backend.h"
#include "core/workbench/study/study_file.h"
#include "tests/support/fixtures.h"

namespace kvlens::test {
namespace {

/// For captures, which need no model.
class CodecsOnly : public Compute {
 public:
  std::shared_ptr<Backend> backend() override { return backend_; }
  Device model_device() override { return Device::cpu; }
  std::string device_option() const override { return "cpu"; }
  std::string cpu_reason() override { return {}; }
  Capture capture(const PreparedRun& /*run*/, const Progress& /*progress*/) override {
    throw std::logic_error("no model");
  }
  std::unique_ptr<LanguageModel> load_model(const ModelFiles& /*files*/) override {
    throw std::logic_error("no model");
  }
  bool prefers_16_bits(const ModelFiles& /*files*/) override { return false; }

 private:
  std::shared_ptr<Backend> backend_ = make_cpu_backend();
};

class WorkbenchTest : public testing::Test {
 protected:
  Workbench::Shared open_capture() const {
    write_capture({file, capture_kind()}, synthetic_capture(4, 256), *make_cpu_backend());
    return Workbench::open_file(std::make_shared<CodecsOnly>(), file);
  }

  static ErrorRequest errors(const Workbench& workbench, const std::string& yaml) {
    return {{}, resolve(preset(yaml), workbench.shape())};
  }

  Scratch scratch;
  std::filesystem::path file = scratch.path("capture.safetensors");
};

TEST_F(WorkbenchTest, KeepsEachResultByItsRequest) {
  const auto workbench = open_capture();
  const ErrorRequest q4 = errors(*workbench, "key: q4_0");
  EXPECT_EQ(workbench->find(q4), nullptr);
  const auto first = workbench->run(q4);
  const auto other = workbench->run(errors(*workbench, "key: q8_0"));

  EXPECT_EQ(workbench->find(q4), first);
  EXPECT_GT(first->mean(Metric::key_nmse), other->mean(Metric::key_nmse));
  // Another ignore list needs no work.
  const auto fewer = workbench->find(errors(*workbench, "key: q4_0\nignore: [0, 1]"));
  ASSERT_NE(fewer, nullptr);
  EXPECT_LT(fewer->mean(Metric::key_nmse), first->mean(Metric::key_nmse));
}

TEST_F(WorkbenchTest, ACloseUpDependsOnlyOnItsOwnHead) {
  const auto workbench = open_capture();
  const auto head = [&](const std::string& yaml, int query_head) {
    return HeadErrorRequest{
        {}, {errors(*workbench, yaml).plan, {.slot = CacheSlot{1}, .head = query_head}}};
  };
  const auto known = workbench->run(head("key: q4_0", 0));
  EXPECT_EQ(workbench->find(head("key: q4_0\nvalue: fp8\nignore: [1]", 1)), known);
  EXPECT_EQ(workbench->find(head("key: q4_0", 2)), nullptr);
  EXPECT_EQ(workbench->find(head("key: q4_0\nkeep: {last: 8}", 0)), nullptr);
}

TEST_F(WorkbenchTest, AStudyWithOnlyResultsAnswersWhatItHolds) {
  const auto workbench = open_capture();
  const Preset q4 = preset("key: q4_0");
  const auto measured = workbench->run(errors(*workbench, "key: q4_0"));
  Study study = workbench->study({{q4, "kvlens: 1\nkey: q4_0"}}, {});
  study.capture = outline_of(*study.capture);
  workbench->save_study({scratch.path("a.kvstudy"), study_kind()}, study);

  const auto opened =
      Workbench::open_file(std::make_shared<CodecsOnly>(), scratch.path("a.kvstudy"));
  EXPECT_EQ(opened->run(errors(*opened, "key: q4_0"))->mean(Metric::output_nmse),
            measured->mean(Metric::output_nmse));
  EXPECT_THAT(input_error([&] { opened->run(errors(*opened, "key: q8_0")); }),
              mentions("only results"));
  EXPECT_THAT(input_error([&] {
                opened->run(QualityRequest{{}, {resolved(q4, opened->shape(), {})}});
              }),
              mentions("needs the weights"));
}

TEST_F(WorkbenchTest, NothingIsMeasuredOrSavedFromACaptureThatWasCutShort) {
  const auto workbench = open_capture();
  const Output saved(scratch.path("saved.safetensors"), capture_kind());
  workbench->save_capture(saved);
  const std::string before(map_file(saved.path()).bytes);
  std::filesystem::resize_file(file, 5000);

  const ErrorRequest request = errors(*workbench, "key: q4_0");
  EXPECT_THAT(input_error([&] { workbench->run(request); }),
              mentions(file.string(), "changed or truncated"));
  EXPECT_EQ(workbench->find(request), nullptr);
  EXPECT_THAT(input_error([&] { workbench->save_capture(saved); }), mentions(file.string()));
  EXPECT_EQ(map_file(saved.path()).bytes, before);
}

struct Doubling : RequestFor<int> {
  int number;
  bool operator==(const Doubling&) const = default;
};

TEST(ResultStore, DropsTheLeastRecentlyUsed) {
  ResultStore store;
  for (int number = 0; number <= int{ResultStore::kMostKept}; ++number) {
    store.add(Doubling{{}, number}, std::make_shared<const int>(2 * number));
    EXPECT_NE(store.find(Doubling{{}, 0}), nullptr);
  }
  EXPECT_EQ(store.find(Doubling{{}, 1}), nullptr);
  EXPECT_EQ(*store.find(Doubling{{}, 2}), 4);
}

TEST(DeviceLock, OtherWorkPausesWhileATimingRuns) {
  DeviceLock lock;
  std::atomic<int> working = 0;
  std::atomic<int64_t> steps = 0;
  const auto search = [&](const std::stop_token& stop) {
    EXPECT_THROW(lock.run(DeviceUse::shared, {.stop = stop},
                          [&](const Progress& progress) {
                            for (;; ++steps) {
                              ++working;
                              std::this_thread::yield();
                              --working;
                              progress.step("Searching");
                            }
                          }),
                 Cancelled);
  };
  const std::jthread first(search);
  const std::jthread second(search);
  for (int timing = 0; timing < 20; ++timing) {
    for (const int64_t seen = steps; steps == seen;) std::this_thread::yield();  // it has gone on
    lock.run(DeviceUse::exclusive, {}, [&](const Progress&) {
      const int64_t before = steps;
      for (int turn = 0; turn < 20; ++turn) std::this_thread::yield();
      EXPECT_EQ(working, 0);
      EXPECT_EQ(steps, before);
    });
  }
}

TEST(DeviceLock, ATimingThatWaitsCanBeCancelled) {
  DeviceLock lock;
  lock.run(DeviceUse::shared, {}, [&](const Progress& progress) {
    std::stop_source stop;
    const Progress cancelling{[&](const std::string&, int64_t, int64_t) { stop.request_stop(); },
                              stop.get_token()};
    EXPECT_THROW(lock.run(DeviceUse::exclusive, cancelling, [](const Progress&) { FAIL(); }),
                 Cancelled);
    progress.step("It goes on");
  });
}

}  // namespace
}  // namespace kvlens::test
