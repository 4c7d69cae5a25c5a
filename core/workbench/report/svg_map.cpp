#include <fmt/core.h>

#include <cmath>
#include <map>

#include "core/base/portable.h"
#include "core/workbench/report/html.h"
#include "core/workbench/report/svg_frame.h"
#include "core/workbench/report/svg_plots.h"

namespace kvlens {
namespace {

/// Few colours, with one path for each, keep the file small.
constexpr int kMapColours = 64;
constexpr int kMostMapTicks = 10;

double middle_of(int index, int count) { return (index + 0.5) / count; }

std::vector<svg::Tick> cell_ticks(int count, const std::function<std::string(int)>& label_of) {
  std::vector<svg::Tick> ticks;
  for (int i = 0; i < count; i += ceil_div(count, kMostMapTicks))
    ticks.push_back({middle_of(i, count), label_of(i)});
  return ticks;
}

svg::Scale x_scale(const Map& map) { return {Axis::Scale::linear, map.x_range()}; }

std::vector<svg::Tick> column_ticks(const Map& map) {
  std::vector<svg::Tick> ticks;
  for (const int column : map.labelled_columns(map.x_range().size() / kMostMapTicks))
    ticks.push_back(
        {x_scale(map).share_of(map.range_of(column).middle()), map.column_label(column)});
  return ticks;
}

Rgb cell_colour(const ColourScale& scale, double value) {
  if (std::isinf(value)) return Colour::error().rgb();
  return interpolated(scale.stops(), std::round(scale.share_of(value) * kMapColours) / kMapColours);
}

std::string map_cells(const Map& map) {
  std::map<Rgb, std::string> paths;
  std::string blank;
  for (int column = 0; column < map.columns(); ++column) {
    if (map.is_gap(column)) continue;
    const double left = map.range_of(column).low - map.x_range().low;
    const double width = map.range_of(column).size();
    blank += fmt::format("M{} 0V{}h{}V0z", left, map.rows, width);
    for (int row = 0; row < map.rows; ++row) {
      if (const double value = map.at(column, row); !map.scale.is_blank(value))
        paths[cell_colour(map.scale, value)] +=
            fmt::format("M{0} {1}h{2}v1h-{2}z", left, row, width);
    }
  }
  std::string drawing = fmt::format(
      R"svg(<g shape-rendering="crispEdges" transform="scale({} {})"><path fill="#888" opacity=".13" d="{}"/>)svg",
      svg::kWidth / map.x_range().size(), svg::kHeight / map.rows, blank);
  for (const auto& [colour, path] : paths)
    drawing += fmt::format(R"(<path fill="{}" d="{}"/>)", css_colour(colour), path);
  return drawing + "</g>";
}

std::string map_hatching(const Map& map) {
  constexpr int kSpacing = 8;
  std::string path;
  for (int column = 0; column < map.columns(); ++column) {
    const double left = svg::kWidth * x_scale(map).share_of(map.range_of(column).low);
    const double width = svg::kWidth * map.range_of(column).size() / map.x_range().size();
    for (int y = kSpacing; map.is_hatched(column) && y <= svg::kHeight; y += kSpacing)
      path += fmt::format("M{:.1f} {}l{:.1f} -{}", left, y, width, kSpacing);
  }
  return path.empty() ? "" : fmt::format(R"(<path stroke="#888" opacity=".5" d="{}"/>)", path);
}

std::string map_cell_labels(const Map& map) {
  std::string drawing;
  for (int cell = 0; cell < std::ssize(map.cell_labels); ++cell) {
    const double value = map.values[cell];
    drawing += fmt::format(
        R"(<g color="{}">{}</g>)",
        map.scale.is_blank(value) ? "currentColor" : css_colour(map.scale.text_colour(value)),
        svg::text_at(svg::kWidth * x_scale(map).share_of(map.range_of(cell / map.rows).middle()),
                     svg::kHeight * middle_of(cell % map.rows, map.rows), "middle",
                     map.cell_labels[cell]));
  }
  return drawing;
}

std::string colour_bar(const ColourScale& scale) {
  std::string drawing;
  for (int step = 0; step < kMapColours; ++step) {
    drawing += fmt::format(
        R"(<rect x="{}" y="{:.1f}" width="10" height="{:.1f}" fill="{}"/>)", svg::kWidth + 8,
        svg::kHeight * step / kMapColours, svg::kHeight / kMapColours + 0.5,
        css_colour(interpolated(scale.stops(), 1 - middle_of(step, kMapColours))));
  }
  const svg::Scale axis{
      scale.kind == ColourScale::Kind::log ? Axis::Scale::log : Axis::Scale::linear,
      {scale.low, scale.high}};
  for (const svg::Tick& tick : svg::flipped(axis.ticks()))
    drawing += svg::text_at(svg::kWidth + 22, svg::kHeight * tick.share, "start", tick.label);
  return drawing;
}

}  // namespace

std::string svg_figure(const Map& map) {
  if (!map.placeholder.empty() || map.values.empty()) return {};
  std::string legend = html_escaped(map.legend);
  if (!map.ribbon.empty()) legend += "<br>" + svg::legend(ribbon_legend(map.ribbon));
  return svg::figure(map.title, legend,
                     svg::ribbon(map.ribbon, x_scale(map)) + map_cells(map) + map_hatching(map) +
                         map_cell_labels(map) + svg::x_axis(column_ticks(map), map.x_label) +
                         svg::y_axis(cell_ticks(map.rows, map.row_label), map.y_label) +
                         (map.shows_scale ? colour_bar(map.scale) : ""));
}

}  // namespace kvlens
