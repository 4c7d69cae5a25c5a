#pragma once

// All of a fitted codec's tables lie in one array of floats, so that one copy takes them to a GPU.

#include <cstdint>
#include <vector>

namespace kvlens {

/// Where a table starts in that array.
using TableOffset = int32_t;
constexpr TableOffset kNoTable = -1;

/// An empty table gets `kNoTable`.
inline TableOffset append_table(std::vector<float>& tables, const std::vector<float>& table) {
  tables.insert(tables.end(), table.begin(), table.end());
  return table.empty() ? kNoTable : static_cast<TableOffset>(tables.size() - table.size());
}

}  // namespace kvlens
