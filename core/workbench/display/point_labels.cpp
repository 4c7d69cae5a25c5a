#include "core/workbench/display/point_labels.h"

#include <algorithm>
#include <cmath>

namespace kvlens {

std::vector<PlacedLabel> place_point_labels(const Chart& chart, const ChartGeometry& geometry) {
  constexpr double kOverflowSize = 10;
  if (std::ranges::all_of(chart.series, [](const Series& one) { return one.point_labels.empty(); }))
    return {};
  const PixelBox& frame = geometry.frame;
  LabelObstacles obstacles{frame};
  std::vector<WantedLabel> wanted;
  for (const Series& series : chart.series) {
    for (size_t i = 0; i < series.x.size(); ++i) {
      if (std::isnan(series.y[i])) continue;
      const bool overflows = std::isinf(series.y[i]);
      Pixel point = geometry.pixel_of(series.x[i], series.y[i]);
      if (overflows) {
        point.y = frame.top + kOverflowInset;
      } else if (!series.has_markers() && i > 0 && std::isfinite(series.y[i - 1])) {
        obstacles.lines.push_back({geometry.pixel_of(series.x[i - 1], series.y[i - 1]), point});
      }
      const double size = overflows ? kOverflowSize : series.marker_size(i);
      const PixelBox marker = PixelBox::around(point, size + 1, size + 1);  // with its outline
      if (size > 0) obstacles.markers.push_back(marker);
      if (i >= series.point_labels.size() || series.point_labels[i].empty()) continue;
      if (!frame.grown(1).contains(PixelBox::around(point, 0, 0))) continue;
      const std::string& text = series.point_labels[i];
      wanted.push_back({text, marker, geometry.text_width(text), geometry.text_height});
    }
  }
  for (const VerticalLines& lines : chart.lines) {
    for (const double x : lines.x) {
      const double at = geometry.pixel_of(x, 1).x;
      obstacles.lines.push_back({{at, frame.top}, {at, frame.bottom}});
    }
  }
  return place_labels(wanted, obstacles);
}

}  // namespace kvlens
