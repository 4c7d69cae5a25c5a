#pragma once

#include <vector>

namespace kvlens {

/// The converged Lloyd-Max centroids, ascending, for one coordinate of a uniformly random unit
/// vector: its density is proportional to (1 − x²)^((dim − 3) / 2). No bits give the one centroid
/// 0. Solved once; the reference stays valid for the life of the program.
const std::vector<float>& beta_centroids(int bits, int dim);

}  // namespace kvlens
