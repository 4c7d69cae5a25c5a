#include <cmath>

#include "core/deploy/import/import.h"
#include "core/workbench/display/csv.h"
#include "core/workbench/display/terminal.h"
#include "core/workbench/study/study_file.h"
#include "core/workbench/tables/diagnosis_tables.h"
#include "core/workbench/tables/error_tables.h"
#include "core/workbench/tables/estimate_tables.h"
#include "core/workbench/tables/layer_tables.h"
#include "core/workbench/tables/plan_tables.h"
#include "core/workbench/tables/quality_tables.h"
#include "core/workbench/tables/study_table.h"
#include "core/workbench/tables/timing_tables.h"
#include "core/workbench/tables/tuning_tables.h"
#include "tests/support/fixtures.h"

namespace kvlens::test {
namespace {

using testing::ElementsAre;

Study released_study() { return read_study(KVLENS_SOURCE_DIR "/tests/formats/study-1.kvstudy"); }

const Cell& cell_under(const Table& table, const std::string& heading, size_t row) {
  const auto column = std::ranges::find(table.columns, heading, &Column::heading);
  return table.rows.at(row).at(column - table.columns.begin());
}

std::vector<std::string> texts_under(const Table& table, const std::string& heading) {
  std::vector<std::string> texts;
  texts.reserve(table.rows.size());
  for (size_t row = 0; row < table.rows.size(); ++row)
    texts.push_back(cell_under(table, heading, row).text);
  return texts;
}

TEST(Format, NumbersKeepTheirDigitsAndNameWhatIsNoNumber) {
  EXPECT_EQ(number_text(0.0067), "0.00670");
  EXPECT_EQ(number_text(2.894e-5), "2.89e-05");
  EXPECT_EQ(number_text(9.996), "10.0");
  EXPECT_EQ(number_text(0), "0");
  EXPECT_EQ(number_text(INFINITY), "overflow");
  EXPECT_EQ(number_text(NAN), "–");
  EXPECT_EQ(percent_text(std::nullopt), "–");
  EXPECT_EQ(percent_text(0.125), "12.5%");
  EXPECT_EQ(count_text(-123456), "-123,456");
  EXPECT_EQ(count_text(1048576), "1,048,576");
  EXPECT_EQ(workload_text(8, 32768), "8 × 32k tokens");
}

TEST(Terminal, PadsByCharactersAndKeepsARowOnOneLine) {
  const Table table{"Title",
                    "Caption.",
                    {preset_column(), {"Mean KL"}, {"KV time"}},
                    {{{"né\n\x1b"}, {}, duration_cell(2e-5)}, {{"b"}, number_cell(1), {"1.00 s"}}},
                    {"A note."}};
  EXPECT_EQ(terminal_text(table),
            "Title\nCaption.\n\n"
            "preset  mean KL  KV time\n"
            "né            –  20.0 µs\n"
            "b          1.00   1.00 s\n\n"
            "A note.");
}

TEST(Csv, ANameStaysTextAndAFigureKeepsItsDigits) {
  const Table table{
      .columns = {Column::of_text("Name"), Column::in("s", "Time", ""), kl_interval_column()},
      .rows = {{{" =1+1"}, duration_cell(-1.23456e-3), interval_cell({1, 2})},
               {{"a,\"b\"\nc"}, {}, {"x;y"}}}};
  EXPECT_EQ(csv_text(table, "@x"),
            "Name,Time (s),95% interval,Source\r\n"
            "'=1+1,-0.00123456,1.00 to 2.00,'@x\r\n"
            "\"a,\"\"b\"\" c\",,\"x;y\",\r\n");
}

TEST(Tables, RowsShareANoteAndANoteOfAllRowsNamesNone) {
  Table table{.rows = {{{"a"}}, {{"b"}}, {{"c"}}}};
  table.add_row_notes({{"All.", "Two."}, {"All."}, {"Two.", "All."}});
  EXPECT_THAT(table.notes, ElementsAre("All.", "a, c: Two."));
}

TEST(Tables, APlansLayersShowTheCodecsInUseAndTheirBytes) {
  const Table table =
      plan_table(resolve(preset("key: q4_0\nvalue: q8_0\nignore: [0]"), model_shape(2)), "M",
                 {.context = 1024});
  EXPECT_EQ(cell_under(table, "Keys", 0).text, "none");
  EXPECT_EQ(cell_under(table, "Bytes per token", 0).value, 8 * 2 * 256);
  EXPECT_EQ(cell_under(table, "Bytes per token", 1).value, 8 * (72 + 136));
  EXPECT_THAT(table.notes, ElementsAre(mentions("11.25 bits per value", "(30% saved)")));
}

TEST(Tables, AnIgnoredLayersErrorIsInParenthesesAndCountsAsZero) {
  Analyzer analyzer = cpu_analyzer(synthetic_capture(2, 16));
  const Table table =
      layer_error_table(analyze(analyzer, "key: fp8\nignore: [0]"), "M", {.context = 1024}, "mine");
  EXPECT_EQ(table.title, "mine on M");
  EXPECT_THAT(cell_under(table, "Key error", 0).text, testing::StartsWith("("));
  EXPECT_EQ(cell_under(table, "Key error", 2).value,
            cell_under(table, "Key error", 1).value.value() / 2);
  EXPECT_EQ(cell_under(table, "Clipped", 1).value, 0);
}

TEST(Tables, EachLayerIsNamedAndASharedCacheCountsOnce) {
  Analyzer analyzer = cpu_analyzer(mixed_capture(16));
  const Analysis analysis = analyze(analyzer, "key: fp8");
  const Table errors = layer_error_table(analysis, "M", {.context = 1024});
  EXPECT_THAT(texts_under(errors, "Kind"),
              ElementsAre("Mamba-2, 1.50 MiB of state", "Chunks of 5", "Mamba-2, 1.50 MiB of state",
                          "Sparse, top 2k", "Full attention, shared with 2 layers", "MLP only",
                          "Reads layer 4's cache", "Reads layer 4's cache", ""));
  const auto kl = [&](size_t row) { return cell_under(errors, "Attention KL", row).value.value(); };
  EXPECT_EQ(kl(7), analysis.if_quantized.back().by_reader[2].mean(Metric::attention_kl));
  EXPECT_DOUBLE_EQ(kl(8), (kl(1) + kl(3) + kl(4)) / 3);
  EXPECT_EQ(cell_under(errors, "Key error", 7).text, "");
  EXPECT_THAT(texts_under(plan_table(analysis.plan, "M", {.context = 1024}), "Tokens cached"),
              ElementsAre("", testing::_, "", "1,024", "1,024", "", "", ""));
}

TEST(Tables, LayersThatDoNotAttendShareARowAndThoseLeftOutHaveNone) {
  ModelShape shape = model_shape(32);
  std::erase_if(shape.layers.items(),
                [](const LayerShape& layer) { return to_int(layer.index) % 4 != 3; });
  const auto table_of = [&] {
    return plan_table(resolve(preset("key: fp8"), shape), "M", {.context = 1024});
  };
  EXPECT_EQ(table_of().rows.size(), 8);
  EXPECT_EQ(table_of().columns[1].heading, "Quantized");

  shape.uncached_layers = 24;
  shape.is_hybrid = true;
  EXPECT_EQ(cell_under(table_of(), "Kind", 2).text, "3 × No KV cache");
  for (int index = 0; index < 32; index += 2) shape.recurrent_layers.push_back(LayerIndex{index});
  EXPECT_EQ(cell_under(table_of(), "Layer", 2).text, "4-6");
  EXPECT_EQ(cell_under(table_of(), "Kind", 2).text, "2 × Recurrent, 1 × MLP only");
  EXPECT_THAT(texts_under(layer_kind_table(shape), "Layers"),
              ElementsAre("0, 2, …, 30", "1, 5, …, 29", "3, 7, …, 31"));
}

TEST(Tables, ADiagnosisNamesTheSidesAsItsLayerHasThem) {
  Focus focus{.plan = resolve(preset("value: fp8"), model_shape(1))};
  const HeadDiagnosis found{.nmse = {0, 0.5}, .output_alone = {0, 0.25}};
  EXPECT_EQ(diagnosis_text(focus, found).at(1),
            "Its values have an error of 0.50, and alone cause an output error of 0.25.");
  focus.plan.layers[CacheSlot{0}].shape.mla = MlaHeadDims{};
  EXPECT_EQ(diagnosis_text(focus, found).at(1),
            "Its RoPE key has an error of 0.50, and alone causes an output error of 0.25.");
}

TEST(Tables, AReleasedStudyShowsTheFiguresThatItWasSavedWith) {
  Study study = released_study();
  study.presets.push_back({load_preset("q4_0").preset, ""});
  const Table summary = study_table(study);
  EXPECT_EQ(cell_under(summary, "Bits per value", 1).text, "9.88");
  EXPECT_EQ(cell_under(summary, "Key error", 1).text, "0.0152");
  EXPECT_EQ(cell_under(summary, "Mean KL", 1).text, "0.00679");
  EXPECT_EQ(cell_under(summary, "Key error", 3).text, "–");
  EXPECT_THAT(summary.notes, testing::Contains("q4_0: Errors were not measured."));

  const std::vector<std::string> labels{"A", "B"};
  const Table quality =
      quality_table(std::vector<SharedQuality>{study.results.qualities.at(1).quality, nullptr}, "M",
                    4096, labels, "…");
  EXPECT_EQ(cell_under(quality, "Measured at length", 0).text, "20 of 4,096");
  EXPECT_THAT(quality.caption, mentions("Measured on 20 tokens of twenty.txt"));
  EXPECT_EQ(cell_under(quality, "Mean KL", 0).text, "0.00679");
  EXPECT_EQ(cell_under(quality, "Mean KL", 1).text, "…");

  const std::vector<Table> needles = needle_tables(study.results.needles->result, "M");
  ASSERT_EQ(needles.size(), 5);
  EXPECT_EQ(needles[1].rows.at(3).at(5).text, "?0/3");
  EXPECT_EQ(needles[4].rows.size(), 6);

  const Table tuning = tuning_comparison_table(*study.results.tuning);
  EXPECT_TRUE(
      std::ranges::is_sorted(tuning.rows, {}, [](const auto& row) { return row[2].value; }));
  EXPECT_THAT(terminal_text(tuning), mentions("* the tuned plan", "held-out tokens"));
}

TEST(Tables, EstimatesAreMarkedAndAgreeInBriefAndInDetail) {
  const ModelShape shape = model_shape(4);
  const Deployment deployment{
      {}, load_gpu_profile(KVLENS_SOURCE_DIR "/tests/formats/gpu-1.yaml"), 4096, 2};
  const std::vector presets{load_preset("q4_0").preset};
  const std::vector<Table> detail =
      estimate_tables(std::vector{Estimate(presets[0], shape, deployment)}, deployment, "M");
  const Table brief = speed_table(estimate_curves(presets, shape, deployment), {});
  EXPECT_EQ(cell_under(detail.at(0), "KV cache per GPU", 0).value, 2 * 4096 * 4 * 8 * 2 * 72);
  EXPECT_THAT(cell_under(detail.at(1), "Attention", 0).text, testing::StartsWith("≈ "));
  EXPECT_EQ(cell_under(brief, "Decode attention", 1).value,
            cell_under(detail.at(1), "Attention", 0).value);
  EXPECT_EQ(cell_under(brief, "Prefill attention", 1).value,
            cell_under(detail.at(2), "Attention", 0).value);
}

TEST(Tables, ANoisyTimeIsMarkedAndTheMarkExplained) {
  const Timing steady{0.99e-3, 1e-3, 1.01e-3, 1000};
  const Timing noisy{0.9e-3, 1e-3, 1.2e-3, 1000};
  Benchmark benchmark{steady, {{"encode", "fp8", {1, 128}, steady}}};
  EXPECT_THAT(terminal_text(benchmark_table(benchmark, BenchmarkShape(), "CPU")),
              testing::Not(mentions("noisy")));
  benchmark.rows[0].timing = noisy;
  EXPECT_THAT(terminal_text(benchmark_table(benchmark, BenchmarkShape(), "CPU")),
              mentions("1.00 ms (noisy)", "interquartile range"));

  const Latency latency{.copy = steady,
                        .unquantized = {CacheSlot{0}, {}, {{{steady, steady, noisy}}}}};
  const Table table = latency_table(latency, {});
  EXPECT_EQ(cell_under(table, "Decode", 0).text, "1.00 ms");
  EXPECT_EQ(cell_under(table, "Attend", 0).text, "1.00 ms (noisy)");
  EXPECT_THAT(table.notes, ElementsAre(mentions("interquartile range")));
}

}  // namespace
}  // namespace kvlens::test
