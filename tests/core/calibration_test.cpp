// Fitting, saving and judging of frozen numbers.

#include <cmath>
#include <numeric>
#include <random>

#include "core/deploy/engines/export.h"
#include "core/measure/calibration/calibrate.h"
#include "core/model/capture/capture_file.h"
#include "core/plan/fit/fitting.h"
#include "core/plan/preset/preset_edits.h"
#include "core/plan/preset/preset_library.h"
#include "core/plan/preset/preset_yaml.h"
#include "core/plan/preset/yaml_patch.h"
#include "core/runtime/backend/cpu/cpu_backend.h"
#include "tests/support/codec_cases.h"
#include "tests/support/fixtures.h"

namespace kvlens::test {
namespace {

using testing::Contains;
using testing::DoubleNear;
using testing::Each;
using testing::ElementsAre;

Capture scaled_capture(float factor, int layers = 2) {
  Capture capture = synthetic_capture(layers, 200);
  for (const CapturedLayer& layer : capture.layers) {
    for (const Side side : kSides)
      transform(layer.cache[side], [=](float value, auto...) { return factor * value; });
  }
  return capture;
}

Preset calibrated_on(const std::string& yaml, const std::vector<Capture>& captures) {
  std::vector<CalibrationText> texts;
  texts.reserve(captures.size());
  for (const Capture& capture : captures)
    texts.push_back({fmt::format("text{}", texts.size()), {capture}});
  return calibrated(preset(yaml), texts, *make_cpu_backend());
}

Analysis analysis_of(const Preset& given, const Capture& capture) {
  return cpu_analyzer(capture).analyze(resolve(given, capture.shape));
}

Fit fit_of(const Codec& tested, const Tensor& tensor) {
  return fit_codec(tested, {static_cast<int>(tensor.extent.dim)}, std::array{FitSample{tensor}});
}

TEST(Calibration, ScalesAndCodesAreThoseOfLlmCompressor) {
  struct Case {
    const char* name;
    float first;
    float scale;
    std::vector<float> levels;
  };
  for (const auto& [name, first, scale, levels] :
       {Case{"int8_tensor", -2, 0.015686275F, {-127, -19, 45, 127}},
        Case{"int4_tensor", -2, 0.26666668F, {-7, -1, 3, 7}},
        Case{"fp8_tensor", -2, 0.004464286F, {-448, -64, 160, 448}},
        Case{"int8_tensor_zp", -1, 0.011764706F, {-128 + 43, -68 + 43, 16 + 43, 127 + 43}}}) {
    const Tensor input = vector_of({first, -0.3F, 0.7F, 2});
    EXPECT_THAT(fit_of(codec(name), input).scale, ElementsAre(scale));
    const Tensor decoded = make_cpu_backend()->round_trip(fitted_on(codec(name), input), input);
    for (int c = 0; c < 4; ++c) EXPECT_EQ(decoded.at(0, 0, c), levels[c] * scale) << name;
  }
}

TEST(Calibration, PercentileAndMseObserversTradeClippingForFinerSteps) {
  const Tensor fitted = random_normal(DType::float32, {1, 500, 64}, 1);
  const Tensor judged = random_normal(DType::float32, {1, 500, 64}, 2);
  const auto sums = [&](const char* yaml) {
    return make_cpu_backend()->sweep(fitted_on(preset(yaml).codecs.key, fitted),
                                     std::array<TensorView, 1>{judged}, {0, 500})[0];
  };
  EXPECT_LT(sums("key: {base: int4_tensor, observer: mse}").error,
            0.7 * sums("key: int4_tensor").error);
  EXPECT_NEAR(
      sums("key: {base: int8_tensor, observer: percentile, percentile: 98}").clipped / (500 * 64),
      0.02, 0.004);
}

TEST(Calibration, AFittedCodebookOfGaussianValuesIsLloydMaxs) {
  const Tensor input = random_normal(DType::float32, {1, 2000, 64}, 1);
  const Codec tested =
      preset("key: {code: k_means, bits: 2, scale: static, zero_point: true}").codecs.key;
  const Fit fit = fit_of(tested, input);
  std::vector<double> levels(fit.codebook.begin(), fit.codebook.end());
  for (double& level : levels) level = (level - fit.zero_point[0]) * fit.scale[0];
  EXPECT_THAT(levels, ElementsAre(DoubleNear(-1.51, 0.03), DoubleNear(-0.453, 0.03),
                                  DoubleNear(0.453, 0.03), DoubleNear(1.51, 0.03)));
}

TEST(Calibration, EachLayerKeepsItsOwnStatisticsOverAllTexts) {
  std::vector<Capture> texts{scaled_capture(1, 3), scaled_capture(0.5F, 3)};
  for (Capture& text : texts) {
    text.shape.layer_count = 80;
    text.shape.layers[CacheSlot{2}].index = LayerIndex{79};
  }
  texts[0].layers[CacheSlot{1}].cache.key.set(0, 5, 5, 448);
  texts[1].layers[CacheSlot{2}].cache.key.set(1, 5, 5, -896);
  const Preset fitted = calibrated_on("key: fp8_head\nignore: [0]", texts);
  const std::map<LayerIndex, Fit>& layers = fitted.calibrations.at(0)->layers;
  EXPECT_EQ(layers.at(LayerIndex{1}).scale[0], 1);
  EXPECT_EQ(layers.at(LayerIndex{79}).scale[1], 2);
  EXPECT_THAT(layers.at(LayerIndex{0}).scale, Each(testing::Lt(0.02)));
  EXPECT_THAT(input_error([] {
                calibrated_on("key: fp8_head", {scaled_capture(1, 2), scaled_capture(1, 3)});
              }),
              mentions("have different layers"));
  EXPECT_THAT(input_error([] { calibrated_on("key: fp8", {scaled_capture(1)}); }),
              mentions("nothing to calibrate"));
}

TEST(Calibration, EveryFitIsSavedAndReadBackToTheBit) {
  const Capture capture = synthetic_capture(2, 20);
  for (const Codec& tested : lossy_codecs()) {
    if (!tested.needs_fit()) continue;
    const Preset before = with_codec(preset("value: fp8_head"), Side::key, tested);
    const Preset after =
        calibrated(before, std::array{CalibrationText{"it's: #1", {capture}}}, *make_cpu_backend());
    const std::string patched = patched_yaml("# mine\n" + to_yaml(before), before, after);
    ASSERT_TRUE(patched.starts_with("# mine\n"));
    ASSERT_EQ(parse_preset(patched, "test.yaml", builtin_presets()), after) << patched;
  }
}

TEST(Calibration, EachLayerWithABadScaleIsNamedAndNothingRunsOrExports) {
  const std::string yaml =
      "key: fp8_tensor\ncalibration:\n- side: key\n  layers: {0: {scale: 0.02}, 1: {scale: 0}, 2: "
      "{scale: .nan}}\n";
  Analyzer analyzer = cpu_analyzer(synthetic_capture(4, 20));
  const Plan plan = resolve(preset(yaml), analyzer.capture().shape);
  const auto names_each =
      mentions("layer 1, the keys' scale is zero", "layer 2, the keys' scale is not finite",
               "layer 3, the keys' scale is missing");
  EXPECT_EQ(plan.fit_errors.size(), 3);
  EXPECT_THAT(input_error([&] { analyzer.analyze(plan); }), names_each);
  for (const Engine* engine : engines())
    EXPECT_THAT(input_error([&] { prepare_export(plan, *engine, {}, "a.yaml"); }), names_each);
  EXPECT_EQ(parse_preset(to_yaml(preset(yaml)), "test.yaml", {}), preset(yaml));

  const Analysis ignoring = analyze(analyzer, yaml + "ignore: [1-3]");
  EXPECT_EQ(ignoring.errors(CacheSlot{0}).scales.key.use.origin, FitOrigin::loaded);
  EXPECT_EQ(ignoring.errors(CacheSlot{0}).scales.key.least_scale, 0.02F);
}

TEST(Calibration, ScalesOfAnotherShapeCodecOrModelAreNeverTakenInSilence) {
  Preset fitted = calibrated_on("key: int8_head", {scaled_capture(1)});
  EXPECT_THAT(resolve(fitted, model_shape(2)).fit_errors,
              ElementsAre(mentions("layers 0, 1", "scale has 2 numbers, not 8")));
  ModelShape other = scaled_capture(1).shape;
  other.name = "other";
  EXPECT_THAT(resolve(fitted, other).warnings,
              ElementsAre(mentions("made on synthetic, but this model is other")));

  fitted.codecs.key.bits = 4;
  const Analysis analysis = analysis_of(fitted, scaled_capture(2));
  EXPECT_THAT(analysis.warnings(),
              Contains(mentions("saved calibration does not match the codecs")));
  EXPECT_EQ(analysis.errors(CacheSlot{0}).scales.key.use.origin, FitOrigin::capture);
}

TEST(Calibration, ADefaultScaleShowsWhatItClipsAndFlushes) {
  Capture capture = synthetic_capture(1, 100);
  transform(capture.layers[CacheSlot{0}].cache.key,
            [](float value, int64_t head, int64_t token, int64_t channel) {
              const float peak = head == 0 ? 900 : 0.001F;
              return channel == 0 && token % 10 == 0 ? peak : peak * value / 10;
            });
  Analyzer analyzer = cpu_analyzer(capture);
  for (const char* name : {"fp8", "{base: fp8, before_rope: true}"}) {  // fused and staged
    const Analysis assumed = analyze(analyzer, fmt::format("key: {}", name));
    const ScaleReport report = assumed.errors(CacheSlot{0}).scales.key;
    EXPECT_EQ(report.use.origin, FitOrigin::assumed);
    EXPECT_THAT(report.clipped, ElementsAre(10.0 / 6400, 0));
    EXPECT_THAT(report.flushed, ElementsAre(0, 6390.0 / 6400));
    EXPECT_THAT(assumed.warnings(), ElementsAre(mentions("clipped", "head 0", "default of 1"),
                                                mentions("flushed to zero", "head 1")));
  }
  const ScaleReport fitted = analyze(analyzer, "key: fp8_head").errors(CacheSlot{0}).scales.key;
  EXPECT_THAT(fitted.clipped, Each(0));
  EXPECT_THAT(fitted.flushed, Each(testing::Lt(0.001)));
}

TEST(Calibration, ClippingOnLouderTrafficIsReported) {
  const Analysis analysis =
      analysis_of(calibrated_on("base: int8_tensor", {scaled_capture(1)}), scaled_capture(4));
  const ScaleReport report = analysis.errors(CacheSlot{1}).scales.value;
  EXPECT_EQ(report.use, (FitUse{FitOrigin::calibrated, 0}));
  EXPECT_THAT(report.clipped, Each(DoubleNear(0.3, 0.08)));  // beyond a quarter of about 4 sigma
  EXPECT_THAT(analysis.warnings(), Contains(mentions("values are clipped", "calibrated")));
  EXPECT_THAT(
      analysis.fit_notes(),
      ElementsAre(
          "Keys and values: calibrated on text0 (200 tokens), and scored on this separate text."));
}

TEST(Calibration, WithoutASeparateTextTheLaterHalfJudges) {
  Capture capture = synthetic_capture(1, 200);
  CapturedLayer& layer = capture.layers[CacheSlot{0}];
  transform(layer.cache.key, [](float value, int64_t, int64_t token, int64_t) {
    return token < 100 ? value : 4 * value;
  });
  layer.query_positions[0] = 50;
  Analyzer analyzer = cpu_analyzer(capture);
  const Plan plan = resolve(preset("key: int8_head"), capture.shape);
  const Analysis analysis = analyzer.analyze(plan);
  EXPECT_THAT(
      analysis.fit_notes(),
      ElementsAre("Keys: calibrated on this capture's first 100 tokens, and scored on the rest."));
  EXPECT_THAT(analysis.errors(CacheSlot{0}).scales.key.clipped, Each(testing::Gt(0.2)));
  const Tensor decoded = analyzer.backend().round_trip(
      analyzer.fitted(CacheSlot{0}, plan.layers[CacheSlot{0}], Side::key), layer.cache.key);
  EXPECT_NEAR(
      analysis.errors(CacheSlot{0})[Metric::key_nmse][1],
      squared_error(layer.cache.key.tokens(100, 100), decoded.tokens(100, 100), 1, {0, 100}).nmse(),
      1e-6);

  // A query among the fitted tokens does not count.
  transform(layer.queries, [](float value, int64_t, int64_t query, int64_t) {
    return query == 0 ? 9 * value : value;
  });
  EXPECT_EQ(
      analysis_of(preset("key: int8_head"), capture).errors(CacheSlot{0})[Metric::attention_kl],
      analysis.errors(CacheSlot{0})[Metric::attention_kl]);
}

TEST(Calibration, ATextIsNeverJudgedByScalesThatSawIt) {
  const auto text = [](int64_t tokens, int64_t changed_from) {
    Capture capture = synthetic_capture(1, tokens);
    for (int64_t i = 0; i < tokens; ++i) capture.token_ids.push_back(i < changed_from ? i : 7);
    return capture;
  };
  const Preset fitted = calibrated_on("key: fp8_tensor", {text(100, 100)});
  const auto use_on = [&](const Capture& capture) {
    return analysis_of(fitted, capture).errors(CacheSlot{0}).scales.key.use;
  };
  EXPECT_EQ(use_on(text(100, 100)), (FitUse{FitOrigin::capture, 50, true}));
  EXPECT_EQ(use_on(text(40, 40)), (FitUse{FitOrigin::capture, 20, true}));
  EXPECT_EQ(use_on(text(300, 300)), (FitUse{FitOrigin::calibrated, 100}));
  EXPECT_EQ(use_on(text(100, 30)), (FitUse{FitOrigin::calibrated, 0}));  // only a prompt in common

  const Capture without_ids = scaled_capture(1);
  EXPECT_TRUE(analysis_of(calibrated_on("key: fp8_tensor", {without_ids}), without_ids)
                  .errors(CacheSlot{0})
                  .scales.key.use.saved_fit_skipped);
}

using Ids = std::vector<int64_t>;

Ids random_ids(int64_t count, std::mt19937& random) {
  Ids ids(count);
  for (int64_t& id : ids) id = 2 + static_cast<int64_t>(random() % 50000);
  return ids;
}

Ids slice(const Ids& ids, int64_t begin, int64_t end) {
  return {ids.begin() + begin, ids.begin() + end};
}

Ids concatenated(std::initializer_list<Ids> parts) {
  Ids all;
  for (const Ids& part : parts) all.insert(all.end(), part.begin(), part.end());
  return all;
}

TEST(Overlap, EveryLongPieceIsFoundWhereverItLiesAndNoShortOneIs) {
  std::mt19937 random(1);
  const auto below = [&](int64_t limit) { return static_cast<int64_t>(random() % limit); };
  for (int round = 0; round < 300; ++round) {
    const Ids fitted = concatenated({{1}, random_ids(200 + below(2000), random)});
    Ids judged{1};  // the same BOS
    std::vector<TokenRange> copied;
    for (int64_t pieces = below(6); pieces > 0; --pieces) {
      const bool is_long = below(2) == 0;
      const int64_t length =
          is_long ? TextOverlap::kSureRun + below(150) : 1 + below(TextOverlap::kNgram - 1);
      const int64_t from = below(std::ssize(fitted) - length + 1);
      judged = concatenated(
          {judged, random_ids(1 + below(200), random), slice(fitted, from, from + length)});
      if (is_long) copied.push_back({std::ssize(judged) - length, std::ssize(judged)});
    }
    judged = concatenated({judged, random_ids(below(2) * 100, random)});

    const std::vector<TokenRange> seen =
        TextOverlap(judged).seen_by(std::array{TextOverlap(fitted).fingerprint()});
    for (const TokenRange piece : copied) ASSERT_EQ(tokens_in(seen, piece), piece.size()) << round;
    constexpr int64_t kMargin = 2 * TextOverlap::kWindow + TextOverlap::kNgram;
    ASSERT_LE(tokens_in(seen), tokens_in(copied) + kMargin * std::ssize(copied)) << round;
  }
}

TEST(Overlap, APrintIsSmallEvenOfARepetitiveText) {
  std::mt19937 random(2);
  EXPECT_LT(TextOverlap(random_ids(8000, random)).fingerprint().ngrams.size(), 1000);
  const TextOverlap repetitive(Ids(8000, 7));
  EXPECT_EQ(repetitive.fingerprint().ngrams.size(), 2);
  EXPECT_THAT(repetitive.seen_by(std::array{repetitive.fingerprint()}),
              ElementsAre(TokenRange{0, 8000}));
}

TEST(Overlap, TheHashesThatPresetsSaveNeverChange) {
  Ids ids(40);
  std::iota(ids.begin(), ids.end(), 0);
  const TextFingerprint print = TextOverlap(ids).fingerprint();
  EXPECT_THAT(print.digests, ElementsAre(0xc9ccf0fe5fbdeb1dU, 0xcc927f6ee23a0f61U));
  EXPECT_THAT(print.ngrams, ElementsAre(0x4a74170c748dU, 0x820d3a4b34daU));
}

TEST(Overlap, PrefixDigestsAloneFindTheTextAtAnyOffset) {
  std::mt19937 random(3);
  const Ids fitted = concatenated({{1}, random_ids(1023, random)});
  const Ids other = concatenated({{1}, random_ids(499, random)});
  TextFingerprint print = TextOverlap(fitted).fingerprint();
  print.ngrams.clear();
  const auto seen = [&](std::initializer_list<Ids> parts) {
    return TextOverlap(concatenated(parts)).seen_by(std::array{print});
  };
  EXPECT_THAT(seen({fitted, other}), ElementsAre(TokenRange{0, 1024}));
  EXPECT_THAT(seen({{1, 9}, slice(fitted, 1, 1024), other}), ElementsAre(TokenRange{0, 1025}));
  EXPECT_THAT(seen({other, slice(fitted, 5, 1024), other}), ElementsAre(TokenRange{495, 1519}));
  EXPECT_EQ(tokens_in(seen({other, slice(fitted, 200, 600)}), {500, 900}), 400);
  EXPECT_THAT(seen({slice(fitted, 0, 30), other}), testing::IsEmpty());
  // So long that only the short segments are tried at every offset.
  EXPECT_THAT(seen({random_ids(600000, random), fitted}), ElementsAre(TokenRange{600000, 601024}));
}

TEST(Calibration, AnOverlapAnywhereInACaptureIsNotJudged) {
  std::mt19937 random(4);
  const auto capture_of = [](std::initializer_list<Ids> parts) {
    Capture capture = synthetic_capture(1, std::ssize(concatenated(parts)));
    capture.token_ids = concatenated(parts);
    return capture;
  };
  const Ids text = random_ids(100, random);
  const Ids other = random_ids(300, random);
  const Preset fitted = parse_preset(
      to_yaml(calibrated_on("key: fp8_tensor", {capture_of({text})})), "saved.yaml", {});
  const auto use_on = [&](std::initializer_list<Ids> parts) {
    return analysis_of(fitted, capture_of(parts)).errors(CacheSlot{0}).scales.key.use;
  };
  EXPECT_EQ(use_on({{5}, text, other}), (FitUse{FitOrigin::calibrated, 101}));
  EXPECT_EQ(use_on({slice(other, 0, 60), text, other}), (FitUse{FitOrigin::calibrated, 160}));
  EXPECT_EQ(use_on({other, text}), (FitUse{FitOrigin::capture, 200, true}));
  EXPECT_EQ(use_on({slice(text, 20, 80)}), (FitUse{FitOrigin::capture, 30, true}));
  EXPECT_EQ(use_on({other, slice(text, 20, 40)}), (FitUse{FitOrigin::calibrated, 0}));
}

TEST(Calibration, OneWithOnlyPrefixDigestsAndAModelsNameIsSavedAsItWas) {
  const Preset read = preset(
      "key: fp8_tensor\ncalibration:\n- {side: key, model: tiny, layers: {0: {scale: 1}}, texts: "
      "[{tokens: 32, digests: ['00000000000000ff', '0000000000000001']}]}");
  EXPECT_THAT(to_yaml(read),
              mentions("model: tiny\n", "digests: ['00000000000000ff', '0000000000000001']}"));
  EXPECT_EQ(parse_preset(to_yaml(read), "test.yaml", {}), read);
}

TEST(Calibration, KnowsItsModelByTheWeightsAndElseByTheShape) {
  Capture capture = scaled_capture(1);
  capture.shape.name = "final";
  capture.shape.weights_id = "0123456789012345";
  const Preset fitted =
      parse_preset(to_yaml(calibrated_on("key: int8_tensor", {capture})), "test.yaml", {});
  const auto warnings = [&](const char* name, const char* weights_id, int head_dim = 64) {
    ModelShape shape = model_shape(2, head_dim, 4, 2);
    shape.name = name;
    shape.weights_id = weights_id;
    return resolve(fitted, shape).warnings;
  };
  EXPECT_THAT(warnings("copy", "0123456789012345"), testing::IsEmpty());
  EXPECT_THAT(warnings("final", "fedcba"),
              ElementsAre(mentions("made on final", "different weights")));
  EXPECT_THAT(warnings("only-a-config", ""), testing::IsEmpty());
  EXPECT_THAT(warnings("final", "", 128), ElementsAre(mentions("size 64", "size 128")));
}

TEST(Calibration, NewScalesForTheSameCodecAreMeasuredAnew) {
  Analyzer analyzer = cpu_analyzer(scaled_capture(2));
  const auto plan_from = [&](float factor) {
    return resolve(calibrated_on("key: int8_tensor", {scaled_capture(factor)}),
                   analyzer.capture().shape);
  };
  const double clipping = analyzer.analyze(plan_from(1)).mean(Metric::output_nmse).value_or(0);
  EXPECT_TRUE(analyzer.remembered(plan_from(1)));
  EXPECT_LT(analyzer.analyze(plan_from(3)).mean(Metric::output_nmse).value_or(1), clipping / 10);
}

TEST(Calibration, AMeanFittedEarlyStillServesFarLaterUnderRope) {
  Capture capture = synthetic_capture(1, 4000);
  CapturedLayer& layer = capture.layers[CacheSlot{0}];
  layer.rope.key = plain_rope(64);
  transform(layer.cache.key, [&](float noise, int64_t, int64_t token, int64_t channel) {
    const double angle = static_cast<double>(token) * layer.rope.key.frequencies[channel % 32];
    return static_cast<float>(noise + 30 * (channel < 32 ? std::cos(angle) : std::sin(angle)));
  });
  Capture start = capture;
  start.tokens = start.layers[CacheSlot{0}].cache.key.extent.tokens =
      start.layers[CacheSlot{0}].cache.value.extent.tokens = 200;
  start.layers[CacheSlot{0}].queries = {};
  for (const char* name : {"balanced4", "kvquant4_key"}) {
    // The noise has 1/450 of the energy, and four bits leave about 1% of that.
    const Analysis analysis =
        analysis_of(calibrated_on(fmt::format("key: {}", name), {start}), capture);
    EXPECT_EQ(analysis.errors(CacheSlot{0}).scales.key.use, (FitUse{FitOrigin::calibrated, 200}));
    EXPECT_THAT(analysis.errors(CacheSlot{0})[Metric::key_nmse], Each(testing::Lt(0.015 / 450)))
        << name;
  }
}

TEST(Calibration, LensHalvesTurboQuantsErrorInFewerBytesOnTheSample) {
  Analyzer analyzer = cpu_analyzer(read_capture(KVLENS_SAMPLE_CAPTURE));
  for (const int bits : {3, 4}) {
    const Analysis ours = analyze(analyzer, fmt::format("base: lens{}", bits));
    const Analysis theirs = analyze(analyzer, fmt::format("base: turboquant_{}bit_nc", bits));
    EXPECT_LT(ours.mean(Metric::output_nmse).value_or(1),
              theirs.mean(Metric::output_nmse).value_or(0) / 2);
    EXPECT_LT(footprint(ours.plan, 256).bytes, footprint(theirs.plan, 256).bytes);
    EXPECT_THAT(ours.warnings(), testing::IsEmpty());
  }
}

}  // namespace
}  // namespace kvlens::test
