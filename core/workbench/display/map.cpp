#include "core/workbench/display/map.h"

#include <algorithm>
#include <cmath>

namespace kvlens {

std::span<const Rgb> ColourScale::stops() const {
  return kind == Kind::diverging ? std::span<const Rgb>(kBlueToRed) : kViridis;
}

double ColourScale::share_of(double value) const {
  const double share = kind == Kind::log ? std::log(value / low) / std::log(high / low)
                                         : (value - low) / (high - low);
  return share > 0 ? std::min(share, 1.0) : 0;
}

bool ColourScale::is_blank(double value) const {
  return std::isnan(value) || (kind == Kind::log && value == 0);
}

AxisRange Map::x_range() const {
  return {range_of(0).low, range_of(std::max(columns(), 1) - 1).high};
}

int Map::column_at(double x) const {
  const int64_t column = layout.empty()
                             ? std::llround(x)
                             : std::ranges::upper_bound(layout, x, {}, [](const MapColumn& one) {
                                 return one.range.high;
                               }) - layout.begin();
  return static_cast<int>(std::clamp<int64_t>(column, 0, columns() - 1));
}

std::vector<int> Map::labelled_columns(double spacing) const {
  std::vector<int> labelled;
  for (const MapColumn::Role role : {MapColumn::Role::major, MapColumn::Role::minor}) {
    for (int column = 0; column < columns(); ++column) {
      const auto is_near = [&](int other) {
        return std::abs(range_of(other).middle() - range_of(column).middle()) < spacing;
      };
      if (role_of(column) == role && std::ranges::none_of(labelled, is_near))
        labelled.push_back(column);
    }
  }
  std::ranges::sort(labelled);
  return labelled;
}

void share_scale(std::span<Map> maps, ColourScale::Kind kind) {
  // So many cells share a log scale's darkest colour, or a few tiny ones would wash out the rest.
  constexpr int kDarkestPercent = 3;
  std::vector<double> magnitudes;
  for (const Map& map : maps) {
    for (const double value : map.values) {
      if (std::isfinite(value) && value != 0) magnitudes.push_back(std::abs(value));
    }
  }
  if (magnitudes.empty()) magnitudes = {1};
  const double high = std::ranges::max(magnitudes);
  const auto darkest = magnitudes.begin() + std::ssize(magnitudes) * kDarkestPercent / 100;
  std::ranges::nth_element(magnitudes, darkest);
  const double low = kind == ColourScale::Kind::log      ? std::min(*darkest, high / 1.05)
                     : kind == ColourScale::Kind::linear ? 0
                                                         : -high;
  for (Map& map : maps) map.scale = {kind, low, high};
}

Map scaled(Map map, ColourScale::Kind kind) {
  share_scale(std::span(&map, 1), kind);
  return map;
}

}  // namespace kvlens
