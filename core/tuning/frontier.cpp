#include "core/tuning/frontier.h"

#include <algorithm>
#include <cmath>

#include "core/preset/footprint.h"

namespace kvlens {
namespace {

constexpr size_t kMostPoints = 4096;

/// A plan for the layers so far.
struct Partial {
  int64_t bytes;
  double cost;
  size_t previous;  // among those for one layer fewer
  uint16_t option;
};

template <typename Point>
void keep_unbeaten(std::vector<Point>& points) {
  std::ranges::stable_sort(points, {},
                           [](const Point& point) { return std::pair(point.bytes, point.cost); });
  std::vector<Point> kept;
  for (Point& point : points) {
    if (std::isfinite(point.cost) && (kept.empty() || point.cost < kept.back().cost))
      kept.push_back(std::move(point));
  }
  points = std::move(kept);
}

/// Both ends stay.
void thin(std::vector<Partial>& points) {
  if (points.size() <= kMostPoints) return;
  for (size_t i = 0; i < kMostPoints; ++i)
    points[i] = points[i * (points.size() - 1) / (kMostPoints - 1)];
  points.resize(kMostPoints);
}

}  // namespace

Frontier frontier_of(const SearchSpace& space, size_t menu, int64_t context, const CostOf& cost) {
  const SearchSpace::Menu& layers = space.menus()[menu];
  std::vector<std::vector<Partial>> steps{{Partial{}}};
  for (size_t layer = 0; layer < layers.size(); ++layer) {
    std::vector<Partial> options;
    for (const BySide<Codec>& codecs : layers[layer]) {
      options.push_back(
          {footprint({space.shape().layers[layer], codecs}, space.keep(), context).bytes,
           cost({layer, Side::key, codecs.key}) + cost({layer, Side::value, codecs.value}), 0,
           static_cast<uint16_t>(options.size())});
    }
    keep_unbeaten(options);
    std::vector<Partial> next;
    for (const Partial& option : options) {
      for (size_t i = 0; i < steps.back().size(); ++i) {
        const Partial& before = steps.back()[i];
        next.push_back({before.bytes + option.bytes, before.cost + option.cost, i, option.option});
      }
    }
    keep_unbeaten(next);
    thin(next);
    next.shrink_to_fit();
    steps.push_back(std::move(next));
  }

  Frontier frontier;
  for (const Partial& end : steps.back()) {
    FrontierPoint point{end.bytes, end.cost, {menu, std::vector<uint16_t>(layers.size())}};
    const Partial* at = &end;
    for (size_t layer = layers.size(); layer-- > 0; at = &steps[layer][at->previous])
      point.pick.options[layer] = at->option;
    frontier.push_back(std::move(point));
  }
  return frontier;
}

Frontier frontier_of(const SearchSpace& space, int64_t context, const CostOf& cost) {
  Frontier all;
  for (size_t menu = 0; menu < space.menus().size(); ++menu)
    std::ranges::move(frontier_of(space, menu, context, cost), std::back_inserter(all));
  keep_unbeaten(all);
  return all;
}

const FrontierPoint* best_within(const Frontier& frontier, int64_t bytes) {
  const auto beyond = std::ranges::upper_bound(frontier, bytes, {}, &FrontierPoint::bytes);
  return beyond == frontier.begin() ? nullptr : &*std::prev(beyond);
}

}  // namespace kvlens
