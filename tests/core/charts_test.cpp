#include <cmath>
#include <random>

#include "core/deploy/engines/served.h"
#include "core/workbench/charts/comparison_charts.h"
#include "core/workbench/charts/estimate_charts.h"
#include "core/workbench/display/csv.h"
#include "core/workbench/display/point_labels.h"
#include "core/workbench/display/standalone.h"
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

std::vector<std::string> legend_lines(const Chart& chart) {
  std::vector<std::string> lines;
  for (const LegendEntry& entry : chart.legend()) lines.push_back(entry.symbol + entry.name);
  return lines;
}

TEST(Charts, APlanIsUnservedOnlyIfItsOwnEngineRefusesIt) {
  const auto on = [](const Engine* engine, const std::string& yaml) {
    const Deployment deployment{.target = {engine}, .context = 1024};
    return is_unserved(resolve_served(preset(yaml), model_shape(4), deployment), deployment, {});
  };
  EXPECT_TRUE(on(&kVllm, "key: q4_0\nvalue: q4_0"));
  EXPECT_FALSE(on(&kLlamaCpp, "key: q4_0\nvalue: q4_0"));
  EXPECT_FALSE(on(nullptr, "key: q4_0\nvalue: q4_0"));
}

TEST(Charts, ComparisonsMarkUnservedPresetsAndSaySo) {
  using testing::ElementsAre;
  Analyzer analyzer = cpu_analyzer(synthetic_capture(3, 16));
  const std::vector analyses{analyze(analyzer, "key: q8_0"), analyze(analyzer, "key: q4_0")};
  Focus focus{.plan = analyses[0].plan, .labels = {"A · fine", "B · coarse"}};
  EXPECT_THAT(legend_lines(layer_error_chart(focus, analyses)), ElementsAre("━A", "━B"));

  focus.unserved = {false, true};
  const Chart lines = layer_error_chart(focus, analyses);
  EXPECT_THAT(legend_lines(lines),
              ElementsAre("━A", "·○·B", "Dotted: the engine cannot serve the plan."));
  EXPECT_THAT(svg_figure(lines),
              mentions(R"(stroke="#d55e00" opacity="1" stroke-width="2" stroke-dasharray=".1 4")",
                       R"(stroke="#0072b2" opacity="1" stroke-width="2" stroke-dasharray="none")",
                       "cannot serve"));
  const Chart points = rate_distortion_chart(focus, analyses);
  for (const Series& series : points.series)
    EXPECT_EQ(series.unserved, series.name.starts_with("B"));
  EXPECT_EQ(legend_lines(points).back(), "Hollow: the engine cannot serve the plan.");
  EXPECT_THAT(csv_text(points, ""), mentions(kUnservedNote));
  const std::vector<Map> maps = comparison_maps(focus, analyses);
  EXPECT_THAT(maps[0].legend, testing::Not(mentions(kUnservedNote)));
  EXPECT_THAT(maps[1].legend, mentions(kUnservedNote));

  const std::vector presets{preset("key: q8_0"), preset("key: q4_0")};
  const Chart sizes =
      cache_size_chart(focus, estimate_curves(presets, model_shape(4), {.context = 1024}));
  EXPECT_FALSE(sizes.series.at(1).unserved);
  EXPECT_TRUE(sizes.series.at(2).unserved);
}

TEST(Charts, AloneTheyNameTheirPresetsAndHaveNoSelection) {
  using testing::ElementsAre;
  Analyzer analyzer = cpu_analyzer(mixed_capture(16));
  const std::vector analyses{analyze(analyzer, "key: q8_0"), analyze(analyzer, "key: q4_0")};
  const Focus focus{.plan = analyses[0].plan, .labels = {"A · fine", "B · coarse"}};
  Chart lines = layer_error_chart(focus, analyses);
  lines.shades = {selected_layer_shade(focus), {"Pinned", {}, {{0, 1}}}};
  const Chart alone = standalone(lines);
  EXPECT_THAT(legend_lines(alone), testing::IsSupersetOf({"━A · fine", "━B · coarse"}));
  EXPECT_EQ(alone.title, lines.title);
  ASSERT_EQ(alone.shades.size(), 1);
  EXPECT_EQ(alone.shades[0].name, "Pinned");
  EXPECT_THAT(svg_figure(rate_distortion_chart(focus, analyses)),
              mentions("A · fine", "B · coarse"));
  EXPECT_EQ(standalone(Chart{.title = "RMS", .subject = selected_head_subject(focus)}).title,
            "RMS | Layer 1, KV head 0, keys; A · fine");

  Map map = difference_map(focus, analyses, 1, 0);
  map.shows_scale = false;
  ASSERT_TRUE(map.selected);
  map = standalone(map);
  EXPECT_THAT(map.title, testing::EndsWith("B minus A | B · coarse; A · fine"));
  EXPECT_TRUE(map.shows_scale && map.shows_ribbon_legend && !map.selected && map.linked.empty());
}

constexpr PixelBox kLabelFrame{0, 0, 480, 300};

/// For a chart whose coordinates are pixels.
std::vector<PlacedLabel> labels_in_frame(const Chart& chart) {
  return place_point_labels(
      chart, {kLabelFrame,
              [](double x, double y) {
                return Pixel{x, y};
              },
              [](const std::string& text) { return 6.0 * static_cast<double>(text.size()); }, 12});
}

/// Up to 20 points around a few centres, some of them on the frame or on each other.
Series clustered_points(unsigned seed) {
  std::mt19937 random(seed);
  const auto below = [&](double limit) { return limit * static_cast<double>(random()) / 0x1p32; };
  Series points{"", {}, seed % 2 == 0 ? Series::Style::squares : Series::Style::diamonds};
  for (unsigned cluster = 0; cluster <= seed % 4; ++cluster) {
    const Pixel centre{below(kLabelFrame.right), below(kLabelFrame.bottom)};
    const double spread = random() % 3 == 0 ? 0 : below(60);
    for (auto left = 1 + random() % 5; left > 0; --left) {
      points.x.push_back(std::min(centre.x + below(spread), kLabelFrame.right));
      points.y.push_back(std::min(centre.y + below(spread), kLabelFrame.bottom));
      points.point_labels.push_back(std::to_string(points.x.size() - 1) +
                                    std::string(random() % 16, 'x'));
    }
  }
  return points;
}

/// Written apart from `PixelBox::overlaps`, which the placement itself relies on.
bool share_area(const PixelBox& a, const PixelBox& b) {
  return std::min(a.right, b.right) > std::max(a.left, b.left) &&
         std::min(a.bottom, b.bottom) > std::max(a.top, b.top);
}

void expect_clear(const PlacedLabel& label, std::span<const PlacedLabel> all,
                  const Series& points) {
  const PixelBox& box = label.box;
  EXPECT_TRUE(box.left >= 0 && box.top >= 0 && box.right <= kLabelFrame.right &&
              box.bottom <= kLabelFrame.bottom);
  const double size = points.marker_size(0);
  for (size_t i = 0; i < points.x.size(); ++i)
    EXPECT_FALSE(share_area(box, PixelBox::around({points.x[i], points.y[i]}, size, size)));
  for (const PlacedLabel& other : all) {
    if (&other == &label) continue;
    EXPECT_FALSE(share_area(box, other.box));
    for (int step = 0; other.leader && step <= 50; ++step) {
      const auto [from, to] = *other.leader;
      const Pixel at{std::lerp(from.x, to.x, step / 50.0), std::lerp(from.y, to.y, step / 50.0)};
      EXPECT_FALSE(share_area(box, PixelBox::around(at, 1e-6, 1e-6)));
    }
  }
  // It lies next to its own point, or has a line from there.
  const int own = std::stoi(label.text);
  const PixelBox near = PixelBox::around({points.x[own], points.y[own]}, size + 6, size + 6);
  EXPECT_TRUE(share_area(near, label.leader ? PixelBox::around(label.leader->from, 1, 1) : box));
}

TEST(PointLabels, NeverCoverEachOtherAMarkerOrTheFrame) {
  size_t wanted = 0;
  size_t placed = 0;
  for (unsigned seed = 0; seed < 500 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    const Series points = clustered_points(seed);
    const std::vector<PlacedLabel> labels = labels_in_frame({.title = "", .series = {points}});
    for (const PlacedLabel& label : labels) expect_clear(label, labels, points);
    wanted += points.x.size();
    placed += labels.size();
  }
  EXPECT_GE(100 * placed, 97 * wanted);  // leaving labels out would avoid overlaps too
}

TEST(PointLabels, CoincidentPointsOfSeveralSeriesAllGetTheirs) {
  Chart chart;
  for (int i = 0; i < 6; ++i)
    chart.series.push_back({.name = "",
                            .colour = {},
                            .style = Series::Style::circles,
                            .x = {200},
                            .y = {150},
                            .point_labels = {"0 of six"}});
  const std::vector<PlacedLabel> labels = labels_in_frame(chart);
  EXPECT_EQ(labels.size(), 6);
  for (const PlacedLabel& label : labels) expect_clear(label, labels, chart.series[0]);
}

TEST(PointLabels, AvoidLinesAndSkipPointsThatAreNotShown) {
  const Series points{.name = "",
                      .colour = {},
                      .style = Series::Style::circles,
                      .x = {200, -5, 300, 400},
                      .y = {150, 50, NAN, 50},
                      .point_labels = {"shown", "outside", "missing", std::string(90, 'x')}};
  const Series level{"", {}, Series::Style::dashes, {0, 480}, {150, 150}};
  const std::vector<PlacedLabel> labels = labels_in_frame({.title = "", .series = {points, level}});
  ASSERT_EQ(labels.size(), 1);
  EXPECT_EQ(labels[0].text, "shown");
  EXPECT_LT(labels[0].box.bottom, 150);
}

TEST(Svg, UnservedPointsAndBarsAreHollowAndLabelsAreWritten) {
  Series series{.name = "",
                .colour = Colour::preset(0),
                .style = Series::Style::squares,
                .x = {0, 1},
                .y = {1, 1},
                .point_labels = {"<first>", "last"},
                .unserved_points = {false, true}};
  EXPECT_THAT(
      svg_figure(Chart{.title = "", .series = {series}}),
      mentions(R"(fill="#0072b2" opacity="1" d="M7 16m)", R"(stroke-dasharray="none" d="M353 16m)",
               "Hollow: the engine", ">&lt;first&gt;</text>", ">last</text>"));
  series.style = Series::Style::bars;
  series.unserved = true;
  EXPECT_THAT(
      svg_figure(Chart{.title = "", .series = {series}}),
      testing::AllOf(mentions(R"(stroke="#0072b2")"), testing::Not(mentions(R"(fill="#0072b2")"))));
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
