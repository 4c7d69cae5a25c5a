#include "core/workbench/display/label_placement.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <numbers>

namespace kvlens {
namespace {

constexpr double kLabelGap = 2;
constexpr double kLabelRingStep = 9;
constexpr int kLabelRings = 9;
/// In sixteenths of a turn, the best first: beside the point, above and below it, and then between.
constexpr std::array kLabelDirections{0, 8, 12, 4, 14, 2, 10, 6, 15, 1, 9, 7, 13, 3, 11, 5};

// What a flaw costs, in rings of distance.
constexpr double kCostOfCoveringLine = 2.5;
constexpr double kCostOfCrossing = 3;
constexpr double kCostOfAmbiguity = 3;

Pixel nearest_in(const PixelBox& box, Pixel to) {
  return {std::clamp(to.x, box.left, box.right), std::clamp(to.y, box.top, box.bottom)};
}

double pixels_between(Pixel a, Pixel b) { return std::hypot(a.x - b.x, a.y - b.y); }

bool is_at_point_of(const WantedLabel& label, const PixelBox& marker) {
  return pixels_between(marker.centre(), label.marker.centre()) <= kLabelGap;
}

bool lines_cross(const PixelLine& a, const PixelLine& b) {
  const auto separates = [](const PixelLine& line, const PixelLine& other) {
    const auto side = [&](Pixel p) {
      return (line.to.x - line.from.x) * (p.y - line.from.y) -
             (line.to.y - line.from.y) * (p.x - line.from.x);
    };
    return side(other.from) * side(other.to) < 0;
  };
  return separates(a, b) && separates(b, a);
}

PlacedLabel label_towards(const WantedLabel& label, int direction, int ring) {
  const double angle = direction * std::numbers::pi / 8;
  const Pixel way{std::cos(angle), std::sin(angle)};
  const Pixel point = label.marker.centre();
  const double radius = label.marker.width() / 2;
  // The same way, but ending on a square, so that the label clears the marker's corners too.
  const double longer = std::max(std::abs(way.x), std::abs(way.y));
  const double reach = (radius + kLabelGap) / longer + ring * kLabelRingStep;
  const PixelBox box = PixelBox::around({point.x + way.x * (reach + label.width / 2 / longer),
                                         point.y + way.y * (reach + label.height / 2 / longer)},
                                        label.width, label.height);
  if (ring == 0) return {label.text, box};
  const Pixel end = nearest_in(box, point);
  const double share = radius / pixels_between(point, end);
  return {label.text, box,
          PixelLine{{std::lerp(point.x, end.x, share), std::lerp(point.y, end.y, share)}, end}};
}

class LabelPlacer {
 public:
  explicit LabelPlacer(const LabelObstacles& obstacles) : obstacles_(obstacles) {}

  void place(const WantedLabel& label, int first_ring) {
    std::optional<PlacedLabel> best;
    double least = INFINITY;
    for (int ring = first_ring; ring < kLabelRings && ring < least; ++ring) {
      for (const int direction : kLabelDirections) {
        PlacedLabel place = label_towards(label, direction, ring);
        if (!is_free(place)) continue;
        const bool is_ambiguous = is_next_to_another_marker(place, label);
        if (is_ambiguous && !place.leader) continue;
        const double cost = ring + flaws_of(place, label) + (is_ambiguous ? kCostOfAmbiguity : 0);
        if (cost >= least) continue;
        least = cost;
        best = std::move(place);
      }
    }
    if (best) placed_.push_back(std::move(*best));
  }

  const std::vector<PlacedLabel>& placed() const { return placed_; }

 private:
  bool is_free(const PlacedLabel& place) const {
    const PixelBox room = place.box.grown(kLabelGap / 2);
    const auto is_covered = [&](const PixelBox& marker) { return room.overlaps(marker); };
    // Two names side by side need a space between them.
    const PixelBox apart{room.left - 2 * kLabelGap, room.top, room.right + 2 * kLabelGap,
                         room.bottom};
    const auto collides = [&](const PlacedLabel& other) {
      return apart.overlaps(other.box) || (other.leader && room.is_crossed_by(*other.leader)) ||
             (place.leader && other.box.is_crossed_by(*place.leader));
    };
    return obstacles_.frame.contains(room) &&
           std::ranges::none_of(obstacles_.markers, is_covered) &&
           std::ranges::none_of(placed_, collides);
  }

  /// Such a label may be taken for that marker's.
  bool is_next_to_another_marker(const PlacedLabel& place, const WantedLabel& label) const {
    return std::ranges::any_of(obstacles_.markers, [&](const PixelBox& marker) {
      return place.box.grown(2.5 * kLabelGap).overlaps(marker) && !is_at_point_of(label, marker);
    });
  }

  double flaws_of(const PlacedLabel& place, const WantedLabel& label) const {
    const bool covers_line = std::ranges::any_of(
        obstacles_.lines, [&](const PixelLine& line) { return place.box.is_crossed_by(line); });
    double cost = covers_line ? kCostOfCoveringLine : 0;
    if (!place.leader) return cost;
    for (const PixelBox& marker : obstacles_.markers) {
      if (marker.is_crossed_by(*place.leader) && !is_at_point_of(label, marker))
        cost += kCostOfCrossing;
    }
    for (const PlacedLabel& other : placed_) {
      if (other.leader && lines_cross(*other.leader, *place.leader)) cost += kCostOfCrossing;
    }
    return cost;
  }

  const LabelObstacles& obstacles_;
  std::vector<PlacedLabel> placed_;
};

}  // namespace

PixelBox PixelBox::around(Pixel centre, double width, double height) {
  return {centre.x - width / 2, centre.y - height / 2, centre.x + width / 2, centre.y + height / 2};
}

bool PixelBox::contains(const PixelBox& other) const {
  return left <= other.left && other.right <= right && top <= other.top && other.bottom <= bottom;
}

bool PixelBox::overlaps(const PixelBox& other) const {
  return left < other.right && other.left < right && top < other.bottom && other.top < bottom;
}

bool PixelBox::is_crossed_by(const PixelLine& line) const {
  // A line that enters the box either ends in it or crosses one of its diagonals.
  return overlaps(around(line.from, 0, 0)) || overlaps(around(line.to, 0, 0)) ||
         lines_cross(line, {{left, top}, {right, bottom}}) ||
         lines_cross(line, {{left, bottom}, {right, top}});
}

std::vector<PlacedLabel> place_labels(std::span<const WantedLabel> labels,
                                      const LabelObstacles& obstacles) {
  // Points in a crowd have the fewest places to choose from, so they choose first.
  std::vector<std::pair<std::ptrdiff_t, size_t>> order;
  order.reserve(labels.size());
  for (size_t i = 0; i < labels.size(); ++i) {
    const PixelBox near = labels[i].marker.grown(2 * kLabelRingStep);
    order.emplace_back(
        std::ranges::count_if(obstacles.markers,
                              [&](const PixelBox& marker) { return near.overlaps(marker); }),
        i);
  }
  std::ranges::stable_sort(order, std::greater(), [](const auto& one) { return one.first; });
  // The first labels of a crowd can wall in the other points. Further out, more of them fit around
  // it.
  std::vector<PlacedLabel> best;
  for (int ring = 0; ring < kLabelRings && best.size() < labels.size(); ring += 2) {
    LabelPlacer placer(obstacles);
    for (const auto& [markers, i] : order) placer.place(labels[i], markers > 1 ? ring : 0);
    if (placer.placed().size() > best.size()) best = placer.placed();
  }
  return best;
}

}  // namespace kvlens
