#pragma once

#include <cstdint>
#include <vector>

namespace kvlens {

/// Finds the nearest centroid with one comparison instead of a search, and exactly.
///
/// The axis is cut into equal cells, so fine that no two boundaries share one. With
/// `cell = cell_of(x)`, the entry for x is `cell + (x >= boundary[cell])`. The table is built with
/// the same monotone `cell_of` that kernels use, so rounding cannot misplace a value.
struct LookupGrid {
  float gain = 0;               ///< maps the outermost boundaries to 0 and 1, less a half
  std::vector<float> boundary;  ///< by cell; infinite where a cell holds none
  std::vector<float> level;     ///< by entry
  std::vector<int32_t> code;    ///< by entry

  int cell_of(float value) const;
};

struct Codebook {
  std::vector<float> centroids;   ///< ascending
  std::vector<float> boundaries;  ///< the midpoints; a value on one takes the centroid above
  LookupGrid grid;
};

/// Of ascending centroids that lie on both sides of zero.
Codebook codebook_of(std::vector<float> centroids);

/// The Lloyd-Max codebook for one coordinate of a rotated unit vector, N(0, 1/dim).
/// Solved once; the reference stays valid for the life of the program.
const Codebook& lloyd_max_codebook(int bits, int dim);

}  // namespace kvlens
