#include <algorithm>
#include <stdexcept>

#include "gpu/kernels/launch.h"

namespace kvlens::gpu {

DeviceCodec device_codec(const FittedCodec& codec, const CodebookTables* uploaded) {
  DeviceCodec result{};
  result.format = codec.format();
  result.tables = uploaded;
  if (codec.codebook != nullptr) {
    result.grid_cells = static_cast<int>(codec.codebook->grid.boundary.size());
    result.grid_gain = codec.codebook->grid.gain;
  }
  result.has_signs = !codec.signs().empty();
  for (size_t channel = 0; channel < codec.signs().size(); ++channel) {
    if (codec.signs()[channel] < 0) result.negated[channel / 8] |= 1U << (channel % 8);
  }
  return result;
}

CodebookTables codebook_tables(const Codebook& codebook) {
  if (codebook.grid.boundary.size() > kMaxGridCells) {
    throw std::invalid_argument("the codebook's centroids lie too close for the GPU's lookup");
  }
  CodebookTables tables{};
  std::ranges::copy(codebook.centroids, tables.centroid);
  std::ranges::copy(codebook.grid.boundary, tables.boundary);
  std::ranges::copy(codebook.grid.level, tables.level);
  std::ranges::copy(codebook.grid.code, tables.code);
  return tables;
}

}  // namespace kvlens::gpu
