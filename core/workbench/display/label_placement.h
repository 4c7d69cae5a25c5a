#pragma once

// Finds room for the labels of points. All lengths are in pixels, and y runs downwards.

#include <optional>
#include <span>
#include <string>
#include <vector>

namespace kvlens {

struct Pixel {
  double x = 0;
  double y = 0;
};

struct PixelLine {
  Pixel from;
  Pixel to;
};

struct PixelBox {
  double left = 0;
  double top = 0;
  double right = 0;
  double bottom = 0;

  static PixelBox around(Pixel centre, double width, double height);
  double width() const { return right - left; }
  double height() const { return bottom - top; }
  Pixel centre() const { return {(left + right) / 2, (top + bottom) / 2}; }
  PixelBox grown(double by) const { return {left - by, top - by, right + by, bottom + by}; }
  bool contains(const PixelBox& other) const;
  bool overlaps(const PixelBox& other) const;
  bool is_crossed_by(const PixelLine& line) const;
};

struct WantedLabel {
  std::string text;
  PixelBox marker;  ///< of its point
  double width = 0;
  double height = 0;
};

/// What is already drawn.
struct LabelObstacles {
  PixelBox frame;
  std::vector<PixelBox> markers{};  ///< including those of the labelled points
  std::vector<PixelLine> lines{};   ///< a label covers these only if it has no better place
};

struct PlacedLabel {
  std::string text;
  PixelBox box;
  std::optional<PixelLine> leader{};  ///< from the marker, for a label that is not next to it
};

/// Each label lies inside the frame, and covers no marker, label or leader. One that has no such
/// place is left out.
std::vector<PlacedLabel> place_labels(std::span<const WantedLabel> labels,
                                      const LabelObstacles& obstacles);

}  // namespace kvlens
