#include <cmath>

#include "core/workbench/charts/comparison_charts.h"
#include "core/workbench/display/csv.h"
#include "core/workbench/report/svg_frame.h"
#include "core/workbench/report/svg_plots.h"
#include "tests/support/fixtures.h"

namespace kvlens::test {
namespace {

std::vector<std::string> tick_labels(Axis::Scale kind, AxisRange range) {
  std::vector<std::string> labels;
  for (const svg::Tick& tick : svg::Scale{kind, range}.ticks()) labels.push_back(tick.label);
  return labels;
}

TEST(Charts, ALogAxisLeavesOutWhatItCannotShow) {
  const Chart chart{.title = "",
                    .y = {"", Axis::Scale::log},
                    .series = {{"", {}, {}, counting(5), {0, NAN, INFINITY, 1, 2}}}};
  EXPECT_DOUBLE_EQ(chart.y_range().low, 1 / 1.1);
  EXPECT_DOUBLE_EQ(chart.y_range().high, 2 * 1.1);
}

TEST(Charts, HoverTextOutlivesTheResults) {
  Chart chart;
  Map map;
  {
    Analyzer analyzer = cpu_analyzer(synthetic_capture(3, 16));
    const std::vector analyses{analyze(analyzer, "key: q4_0\nignore: [1]")};
    const Focus focus{.plan = analyses[0].plan, .labels = {"mine"}};
    chart = rate_distortion_chart(focus, analyses);
    map = comparison_maps(focus, analyses).at(0);
  }
  EXPECT_THAT(chart.hover_text(4.5, 0.01), mentions("mine, keys", "4.500 bits per value"));
  EXPECT_EQ(map.hover(1, 2, map.at(1, 2)), "Layer 1 (ignored), head 2\nmine: 0");
  EXPECT_THAT(csv_text(map, ""), mentions("\r\n1,2,0,ignored,\r\n"));
}

TEST(Charts, AMapHasEveryLayerAndGivesMostRoomToCaches) {
  using enum MapColumn::Role;
  Analyzer analyzer = cpu_analyzer(mixed_capture(16));
  const std::vector analyses{analyze(analyzer, "key: q4_0\nignore: [1]")};
  Focus focus{.plan = analyses[0].plan, .labels = {"mine"}};
  focus.selection = focus.selection.with(CacheSlot{2}, LayerIndex{7});
  const auto roles = [](const Map& map) {
    std::vector<MapColumn::Role> all;
    all.reserve(map.layout.size());
    for (const MapColumn& column : map.layout) all.push_back(column.role);
    return all;
  };
  const Map map = comparison_maps(focus, analyses).at(0);
  EXPECT_THAT(roles(map), testing::ElementsAre(gap, major, gap, major, major, gap, minor, minor));
  EXPECT_EQ(map.at(7, 1), analyses[0].if_quantized.back().by_reader[2][Metric::output_nmse][1]);
  EXPECT_EQ(map.selected, (MapCell{7, 0}));
  EXPECT_THAT(map.linked, testing::ElementsAre(4, 6));
  for (int column = 0; column < map.columns(); ++column)
    EXPECT_EQ(map.column_at(map.range_of(column).middle()), column);
  EXPECT_THAT(map.hover(2, 0, map.at(2, 0)), mentions("Layer 2: Mamba-2", "1.50 MiB per sequence"));
  EXPECT_THAT(map.hover(4, 0, map.at(4, 0)), mentions("also read by layers 6, 7"));
  EXPECT_THAT(csv_text(map, ""),
              mentions("\r\n5,,,MLP only,", "\"Chunks of 5; ignored\"", ",Reads layer 4's cache,"));
  EXPECT_THAT(svg_figure(map), mentions("Mamba-2", "Sparse attention"));

  // A reader has no keys of its own.
  focus.selection.metric = Metric::key_nmse;
  const Map keys = comparison_maps(focus, analyses).at(0);
  EXPECT_EQ(std::ranges::count(roles(keys), gap), 5);
  EXPECT_EQ(keys.selected, (MapCell{4, 0}));
  EXPECT_GE(3 * keys.range_of(4).size() / keys.x_range().size(), 0.75);
}

TEST(Charts, OneByLayerSpansAllLayersAndSaysWhatEachIs) {
  Analyzer analyzer = cpu_analyzer(mixed_capture(16));
  const std::vector analyses{analyze(analyzer, "key: q4_0")};
  const Chart chart = layer_error_chart({.plan = analyses[0].plan, .labels = {"mine"}}, analyses);
  EXPECT_THAT(chart.series.at(0).x, testing::ElementsAre(1, 3, 4));
  EXPECT_THAT(chart.series.at(1).x, testing::ElementsAre(6, 7));
  EXPECT_EQ(chart.x_range().low, -0.5);
  EXPECT_THAT(chart.hover_text(4.8, 0), mentions("Layer 5: MLP only"));
  EXPECT_THAT(chart.hover_text(3.2, 0), mentions("Layer: 3\nA: ", "chooses 2048"));
  EXPECT_THAT(csv_text(chart, ""), mentions("\r\nMamba-2,2,"));
  const Chart trailing{
      .title = "", .series = {{"", {}, {}, {0, 40}}}, .ribbon = {{"", {}, {{0, 99}}}}};
  EXPECT_NEAR(trailing.x_range().high, 51, 1);
  EXPECT_EQ((Series{"", {}, Series::Style::bars, {7, 18, 20}}.bar_width()), 0.85 * 2);
}

TEST(Svg, TicksLieAtRoundValues) {
  using testing::ElementsAre;
  EXPECT_THAT(tick_labels(Axis::Scale::linear, {0, 0.7}), testing::Contains("0.3"));
  EXPECT_THAT(tick_labels(Axis::Scale::integer, {-0.6, 2.6}), ElementsAre("0", "1", "2"));
  EXPECT_THAT(tick_labels(Axis::Scale::log, {3e-6, 2e-3}), ElementsAre("1e-5", "0.0001", "0.001"));
  EXPECT_THAT(tick_labels(Axis::Scale::log2, {400, 3000}), ElementsAre("512", "1k", "2k"));
}

TEST(Svg, AChartHasGapsForNoDataAndCrossesForOverflows) {
  const std::string figure = svg_figure(
      Chart{.title = "<b>",
            .series = {{"<i>", Colour::preset(1), {}, counting(5), {0, 0, NAN, 0, INFINITY}}}});
  EXPECT_THAT(figure,
              mentions("&lt;b&gt;", "&lt;i&gt;", R"(stroke="#d55e00")", R"(stroke="#d32f2f")",
                       R"(d="M6.9 210.0h.1L93.5 210.0h.1M266.5 210.0h.1")"));
  EXPECT_EQ(svg_figure(Chart{.title = "", .placeholder = "Not timed."}), "");
}

TEST(Svg, AMapLeavesZeroBlankAndShowsAnOverflowInRed) {
  const std::string figure = svg_figure(
      scaled({.title = "", .rows = 2, .values = {0, 1, INFINITY, 100}}, ColourScale::Kind::log));
  EXPECT_THAT(figure, mentions(R"(fill="#440154" d="M0 1h)", R"(fill="#d32f2f" d="M1 0h)",
                               R"(fill="#fde725" d="M1 1h)"));
  EXPECT_THAT(figure, testing::Not(mentions("M0 0h")));
}

}  // namespace
}  // namespace kvlens::test
