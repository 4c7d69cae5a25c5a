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
