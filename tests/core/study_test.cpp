#include <sys/resource.h>

#include <cmath>
#include <csignal>

#include "core/base/text.h"
#include "core/deploy/deployment/gpu_profile.h"
#include "core/deploy/import/import.h"
#include "core/model/capture/capture_file.h"
#include "core/plan/preset/preset_yaml.h"
#include "core/runtime/backend/cpu/cpu_backend.h"
#include "core/workbench/report/report.h"
#include "core/workbench/study/study_file.h"
#include "tests/support/fixtures.h"

namespace kvlens::test {
namespace {

namespace fs = std::filesystem;

const fs::path kFormats = KVLENS_SOURCE_DIR "/tests/formats";
const std::string kHubToken = "hf_" + std::string(34, 'Z');

Study measured_study(Analyzer& analyzer, const std::vector<std::string>& presets) {
  Study study{analyzer.shared_capture()};
  for (const std::string& yaml : presets) {
    study.presets.push_back({preset(yaml), "kvlens: 1\n" + yaml});
    study.results.add(preset(yaml), analyze(analyzer, yaml));
  }
  return study;
}

Study reopened(const Study& study, const Scratch& scratch) {
  write_study(any_output(scratch.path("a.kvstudy")), study, *make_cpu_backend());
  return read_study(scratch.path("a.kvstudy"));
}

TEST(Study, KeepsItsPresetsSelectionTensorsAndErrorsExactly) {
  const Scratch scratch;
  Capture capture = synthetic_capture(3, 24);
  capture.layers[CacheSlot{1}].cache.value.set(
      1, 9, 3, -1e30F);  // an overflow, which JSON has no number for
  Analyzer analyzer = cpu_analyzer(capture);
  Study study = measured_study(
      analyzer, {"# mine\nkey: fp8_head\nvalue: int4_minmax\nignore: [0]", "key: q4_0"});
  study.active = 1;
  study.selection = {CacheSlot{2}, 3, 5, Side::value, Metric::attention_kl};
  study.origin = {{.model = "owner/model",
                   .texts = {{"a.txt", "né\n\"quoted\"", true}, {"b.jsonl", "{}"}},
                   .dtype = DType::bfloat16},
                  "0f"};

  const Study again = reopened(study, scratch);
  EXPECT_EQ(again.presets, study.presets);
  EXPECT_EQ(again.active, 1);
  EXPECT_EQ(again.selection, study.selection);
  EXPECT_EQ(again.origin.value().request.texts, study.origin->request.texts);
  EXPECT_EQ(again.origin.value().request.dtype, DType::bfloat16);
  EXPECT_EQ(differing_bytes(again.capture->layers[CacheSlot{2}].cache.key,
                            capture.layers[CacheSlot{2}].cache.key),
            0);
  const Analysis& before = study.results.errors[0].second;
  const Analysis after =
      again.results.analysis_of(resolve(again.presets[0].preset, again.capture->shape)).value();
  for (const CacheSlot slot : before.if_quantized.indices())
    EXPECT_EQ(after.if_quantized[slot].by_metric, before.if_quantized[slot].by_metric);
  EXPECT_EQ(after.if_quantized[CacheSlot{1}][Metric::value_nmse][1], INFINITY);
  EXPECT_EQ(after.warnings(), before.warnings());
  EXPECT_EQ(after.fit_notes(), before.fit_notes());
  EXPECT_EQ(read_capture(scratch.path("a.kvstudy")).tokens, 24);
}

TEST(Study, WithOnlyResultsAnswersAnyMixOfTheLayersThatItMeasured) {
  const Scratch scratch;
  Analyzer analyzer = cpu_analyzer(synthetic_capture(4, 24));
  Study study = measured_study(analyzer, {"key: q4_0\nignore: [0, 1]", "key: fp8"});
  study.capture = outline_of(*study.capture);
  const Study again = reopened(study, scratch);
  const ModelShape& shape = again.capture->shape;
  EXPECT_EQ(shape.layers, study.capture->shape.layers);

  const std::string mix = "key: q4_0\nignore: [3]\noverrides: [{layers: [1], key: fp8}]";
  EXPECT_EQ(
      again.results.analysis_of(resolve(preset(mix), shape)).value().mean(Metric::output_nmse),
      analyze(analyzer, mix).mean(Metric::output_nmse));
  for (const char* unknown :
       {"key: q8_0", "key: q4_0\nkeep: {last: 2}", "key: q4_0\nattention: {queries: fp8}"})
    EXPECT_FALSE(again.results.analysis_of(resolve(preset(unknown), shape))) << unknown;
  EXPECT_THAT(input_error([&] { read_capture(scratch.path("a.kvstudy")); }),
              mentions("only results"));
}

TEST(Study, WithOnlyResultsKeepsEveryKindOfLayerAndEachReadersError) {
  const Scratch scratch;
  Capture capture = mixed_capture(24);
  capture.shape.is_assumed = true;
  Analyzer analyzer = cpu_analyzer(capture);
  Study study = measured_study(analyzer, {"key: q4_0"});
  study.capture = outline_of(capture);
  const Study again = reopened(study, scratch);
  const auto kinds = [](const ModelShape& shape) {
    return std::tie(shape.layers, shape.recurrent_layers, shape.recurrence, shape.gguf,
                    shape.is_assumed);
  };
  EXPECT_EQ(kinds(again.capture->shape), kinds(capture.shape));
  const auto last_reader = [](const Study& of) {
    return of.results.errors[0].second.if_quantized.back().by_reader.at(2).by_metric;
  };
  EXPECT_EQ(last_reader(again), last_reader(study));
  EXPECT_EQ(read_safetensors(scratch.path("a.kvstudy")).metadata.at("kvlens_study"), "2");
}

TEST(Study, ANewerFormatIsNamedBeforeAnythingElseIsRead) {
  const Scratch scratch;
  write_safetensors(any_output(scratch.path("new.kvstudy")), {{}, {{"kvlens_study", "3"}}});
  EXPECT_THAT(input_error([&] { read_study(scratch.path("new.kvstudy")); }),
              mentions("new.kvstudy", "format version 3", "update KV Lens"));
}

TEST(Study, NeitherItNorItsReportHoldsAHubTokenOrAnotherToolsFile) {
  const Scratch scratch;
  Analyzer analyzer = cpu_analyzer(synthetic_capture(2, 16));
  Study study = measured_study(analyzer, {"key: fp8 # " + kHubToken + "\nvalue: fp8"});
  study.engine_options.source = {"serve.yaml", "api-key: open-sesame\nkv-cache-dtype: fp8\n",
                                 "vllm"};
  study.origin = {{.model = "https://me:" + kHubToken + "@host/m"}, ""};
  reopened(study, scratch);
  for (const std::string& content :
       {std::string(map_file(scratch.path("a.kvstudy")).bytes), html_report(study)})
    EXPECT_THAT(content,
                testing::Not(testing::AnyOf(mentions(kHubToken), mentions("open-sesame"))));
}

TEST(Report, ShowsNamesAsTextAndNeedsNoOtherFile) {
  Capture capture = synthetic_capture(2, 16);
  capture.shape.name = "<img src=x>";
  Analyzer analyzer = cpu_analyzer(capture);
  const Study study = measured_study(analyzer, {"name: </pre><script>&\nkey: fp8\nvalue: fp8"});
  const std::string page = html_report(study);
  EXPECT_THAT(
      page, mentions("&lt;img src=x&gt;", "&lt;/pre&gt;&lt;script&gt;&amp;", "kv-cache-dtype: fp8",
                     fmt::format("<td>{:#.3g}</td>",
                                 *study.results.errors[0].second.mean(Metric::output_nmse))));
  for (const char* foreign : {"<script", "<img", "href", "url(", "http:", "https:"})
    EXPECT_THAT(page, testing::Not(mentions(foreign)));
}

TEST(Report, NamesTheQuantizationAndEveryKindOfLayer) {
  Analyzer analyzer = cpu_analyzer(mixed_capture(16));
  EXPECT_THAT(html_report(measured_study(analyzer, {"key: fp8\nvalue: fp8"})),
              mentions("Q4_K_M)</h1>", "Of 8 layers, 3 have a KV cache.", "Reads layer 4's cache",
                       "A state of 1.50 MiB per sequence", "A shared cache counts once"));
}

TEST(Saving, AFullDiskOrACancelLeavesTheOldFileAndNoOther) {
  const Scratch scratch;
  const fs::path file = scratch.write("kept", "old");
  const std::string large(size_t{40} << 20, 'x');
  std::stop_source stop;
  stop.request_stop();
  EXPECT_THROW(PendingWrite(any_output(file), std::array{std::string_view(large)},
                            {.stop = stop.get_token()}),
               Cancelled);

  rlimit usual{};
  getrlimit(RLIMIT_FSIZE, &usual);
  const rlimit small{4096, usual.rlim_max};
  std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &small);
  EXPECT_THROW(any_output(file).write(large), std::system_error);
  setrlimit(RLIMIT_FSIZE, &usual);
  EXPECT_EQ(read_text(file), "old");
  EXPECT_EQ(std::distance(fs::directory_iterator(scratch.path()), {}), 1);
}

// Never write these files anew: a release has promised to open them.
TEST(Format1, APresetOpens) {
  const Preset read = load_preset(kFormats / "preset-1.yaml").preset;
  EXPECT_EQ(to_text(read.ignore), R"(0, -1, 10-12, re:.*layers\.5\., sliding_window)");
  EXPECT_EQ(read.codecs.value.transforms.get<Rotate>().seed, 7);
  EXPECT_EQ(read.keep, (Keep{4, 16}));
  EXPECT_EQ(read.overrides.at(0).arithmetic.value().queries, (Operand{OperandType::int8, 0.25}));
  EXPECT_THAT(read.calibrations.at(0)->layers.at(LayerIndex{2}).scale, testing::ElementsAre(1, 4));
}

TEST(Format1, AGpuProfileOpens) {
  const GpuProfile read = load_gpu_profile(kFormats / "gpu-1.yaml");
  EXPECT_EQ(read.bandwidth, 2e12);
  EXPECT_EQ(read.matrix_rate(OperandType::fp8), 800e12);
}

TEST(Format1, ACaptureOpens) {
  const Capture read = read_capture(kFormats / "capture-1.safetensors");
  EXPECT_EQ(heads_text(read.shape.layers[CacheSlot{1}]), "6 query heads and 2 KV heads of size 32");
  EXPECT_EQ(read.token_ids.size(), 8);
  EXPECT_EQ(read.layers[CacheSlot{1}].rope.key.pairs(), 16);
  EXPECT_THAT(read.layers[CacheSlot{1}].query_positions, testing::ElementsAre(5, 7));
}

TEST(Format1, AStudyOpensWholeAndSavesAsItWas) {
  const Scratch scratch;
  const Study read = read_study(kFormats / "study-1.kvstudy");
  const Results& results = read.results;
  const std::vector<Plan> plans = resolve_all(read.compared(), read.capture->shape);
  EXPECT_EQ(read.origin.value().request.texts.at(0).content, "Twenty bytes of text");
  EXPECT_EQ(plans.at(read.active).name, "tuned");
  EXPECT_NEAR(results.analysis_of(plans[1]).value().mean(Metric::key_nmse).value(), 1.52e-2, 1e-4);
  const SharedQuality quality = results.quality_of(plans[1]);
  EXPECT_NEAR(quality->kl_mean, 6.79e-3, 1e-5);
  EXPECT_EQ(quality->baseline->bytes_of(quality->baseline->ids[0]), "T");
  EXPECT_EQ(results.needles->result.scores.at(3).found.size(), 60);
  EXPECT_GT(results.latency->result.plans.at(2).total(Operation::attend).value().median, 0);
  const Tuning& tuning = *results.tuning;
  const Plan smallest =
      resolve(tuning.space->preset(tuning.frontier.front().assignment), read.capture->shape);
  EXPECT_EQ(footprint(smallest, tuning.goal.context).bytes, tuning.frontier.front().bytes);
  EXPECT_DOUBLE_EQ(tuning.sensitivities.predicted_kl(smallest).value(),
                   tuning.frontier.front().cost);
  EXPECT_EQ(html_report(reopened(read, scratch)), html_report(read));
}

}  // namespace
}  // namespace kvlens::test
