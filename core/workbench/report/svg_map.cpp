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

Rgb cell_colour(const ColourScale& scale, double value) {
  if (std::isinf(value)) return Colour::error().rgb();
  return interpolated(scale.stops(), std::round(scale.share_of(value) * kMapColours) / kMapColours);
}

std::string map_cells(const Map& map) {
  std::map<Rgb, std::string> paths;
  for (int column = 0; column < map.columns(); ++column) {
    for (int row = 0; row < map.rows; ++row) {
      if (const double value = map.at(column, row); !map.scale.is_blank(value))
        paths[cell_colour(map.scale, value)] += fmt::format("M{} {}h1v1h-1z", column, row);
    }
  }
  std::string drawing = fmt::format(
      R"svg(<g shape-rendering="crispEdges" transform="scale({} {})"><rect width="{}" height="{}" fill="#888" opacity=".13"/>)svg",
      svg::kWidth / map.columns(), svg::kHeight / map.rows, map.columns(), map.rows);
  for (const auto& [colour, path] : paths)
    drawing += fmt::format(R"(<path fill="{}" d="{}"/>)", css_colour(colour), path);
  return drawing + "</g>";
}

std::string map_hatching(const Map& map) {
  constexpr int kSpacing = 8;
  const double width = svg::kWidth / map.columns();
  std::string path;
  for (int column = 0; column < map.columns(); ++column) {
    for (int y = kSpacing; map.is_hatched(column) && y <= svg::kHeight; y += kSpacing)
      path += fmt::format("M{:.1f} {}l{:.1f} -{}", column * width, y, width, kSpacing);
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
        svg::text_at(svg::kWidth * middle_of(cell / map.rows, map.columns()),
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
  return svg::figure(map.title, html_escaped(map.legend),
                     map_cells(map) + map_hatching(map) + map_cell_labels(map) +
                         svg::x_axis(cell_ticks(map.columns(), map.column_label), map.x_label) +
                         svg::y_axis(cell_ticks(map.rows, map.row_label), map.y_label) +
                         (map.shows_scale ? colour_bar(map.scale) : ""));
}

}  // namespace kvlens
