// The graded and unbiased codecs, and the file that holds their fits.

#include <cmath>
#include <numeric>
#include <random>

#include "core/base/files.h"
#include "core/deploy/import/import.h"
#include "core/measure/calibration/calibrate.h"
#include "core/plan/fit/fitting.h"
#include "core/plan/preset/fit_file.h"
#include "core/plan/preset/preset_yaml.h"
#include "core/runtime/backend/cpu/cpu_backend.h"
#include "core/runtime/codec/grading.h"
#include "tests/support/fixtures.h"

namespace kvlens::test {
namespace {

TEST(Graded, WidthsSpendTheBudgetAndFollowTheWeights) {
  std::mt19937 generator(1);
  std::lognormal_distribution<float> weight(0, 3);
  for (int round = 0; round < 200; ++round) {
    const int groups = 1 + round % 9;
    const int bits = 1 + round % 7;
    const int extra = bits < 7 ? round % 2 * groups / 2 : 0;
    std::vector<float> weights(groups);
    std::ranges::generate(weights, [&] { return weight(generator); });
    std::ranges::sort(weights);
    const std::vector<int> widths = graded_widths(weights, groups * kGradedGroup, bits, extra);
    EXPECT_EQ(std::reduce(widths.begin(), widths.end()), groups * bits + extra);
    EXPECT_TRUE(std::ranges::is_sorted(widths) && widths.front() >= 1 && widths.back() <= 7);
  }
}

TEST(Graded, EachHalfBitLowersTheErrorForItsBytes) {
  Capture capture = synthetic_capture(1, 600);
  transform(capture.layers[CacheSlot{0}].cache.key,
            [](float value, int64_t, int64_t, int64_t channel) {
              return 2 + value * std::exp2(static_cast<float>(channel) / -20);
            });
  Analyzer analyzer = cpu_analyzer(capture);
  double before = INFINITY;
  for (int halves = 2; halves <= 10; ++halves) {
    const Analysis analysis = analyze(
        analyzer, fmt::format("key: {{base: graded{}, half_bit: {}}}", halves / 2, halves % 2 > 0));
    EXPECT_EQ(block_size(analysis.plan.layers[CacheSlot{0}].codecs.key, 64).bytes_per_token(),
              4 * halves + 2);
    const double error = analysis.mean(Metric::key_nmse).value();
    EXPECT_LT(error, 0.75 * std::exchange(before, error)) << halves;
  }
}

TEST(Graded, AnUnbiasedScaleDoesNotShrinkVectors) {
  const Tensor values = synthetic_capture(1, 50).layers[CacheSlot{0}].cache.value;
  const Codec tested = preset("key: {code: trellis, bits: 2, scale: unbiased}").codecs.key;
  const Tensor decoded = make_cpu_backend()->round_trip(fitted_on(tested, values), values);
  for (int64_t token = 0; token < values.extent.tokens; ++token) {
    double cross = 0;
    double squares = 0;
    for (int64_t c = 0; c < values.extent.dim; ++c) {
      cross += values.at(0, token, c) * decoded.at(0, token, c);
      squares += values.at(0, token, c) * values.at(0, token, c);
    }
    EXPECT_NEAR(cross / squares, 1, 1e-3);
  }
}

TEST(Graded, OneCalibrationServesBothTrellisCodes) {
  const std::vector<CalibrationText> texts{{"text", {synthetic_capture(1, 100)}}};
  Preset fitted = calibrated(preset("base: lens3_graded"), texts, *make_cpu_backend());
  fitted.codecs.key.code = Code::trellis;
  const Plan plan = resolve(fitted, texts[0].documents[0].shape);
  EXPECT_NE(plan.layers[CacheSlot{0}].calibrations.key, nullptr);
}

class FitFile : public testing::Test {
 protected:
  static Preset fitted(int64_t tokens) {
    const std::vector<CalibrationText> texts{{"text", {synthetic_capture(2, tokens)}}};
    return calibrated(preset("base: lens3_graded"), texts, *make_cpu_backend());
  }
  void save(const Preset& own, const char* name) const {
    write_preset({scratch.path(name), preset_kind()}, own);
  }
  Preset load(const char* name) const { return load_preset(scratch.path(name)).preset; }

  Scratch scratch;
};

TEST_F(FitFile, KeepsTheYamlShortAndLosesNothing) {
  const Preset own = fitted(200);
  save(own, "a.yaml");
  const std::string yaml = read_text(scratch.path("a.yaml"));
  EXPECT_LT(yaml.size(), 4096);
  EXPECT_EQ(to_yaml(load("a.yaml")), to_yaml(own));
  EXPECT_EQ(to_yaml(parse_preset(self_contained(yaml, own), "whole", {})), to_yaml(own));
}

TEST_F(FitFile, OneThatIsMissingOrForeignIsNamed) {
  save(fitted(200), "a.yaml");
  save(fitted(100), "b.yaml");
  std::filesystem::rename(scratch.path("b.yaml.fits"), scratch.path("a.yaml.fits"));
  EXPECT_THAT(input_error([&] { load("a.yaml"); }), mentions("another preset's fits"));
  EXPECT_THAT(input_error([&] { load("b.yaml"); }), mentions("b.yaml.fits is missing"));
}

TEST_F(FitFile, NeverReplacesAnotherKindOfFileOrLeavesItsFolder) {
  scratch.write("a.yaml.fits", "SIMPLE = T");
  EXPECT_THAT(input_error([&] { save(fitted(100), "a.yaml"); }), mentions("a.yaml.fits"));
  EXPECT_FALSE(std::filesystem::exists(scratch.path("a.yaml")));
  scratch.write("b.yaml",
                "kvlens: 1\nkey: graded3\ncalibration: [{side: key, fits: {file: ../x, id: a}}]");
  EXPECT_THAT(input_error([&] { load("b.yaml"); }), mentions("own folder"));
}

}  // namespace
}  // namespace kvlens::test
