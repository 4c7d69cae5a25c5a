#pragma once

// As RFC 4180 has it, with unrounded numbers that have a decimal point in any locale. A spreadsheet
// never takes a text for a formula. A last column holds `source` in the first row under the
// heading.

#include "core/workbench/display/chart.h"
#include "core/workbench/display/map.h"
#include "core/workbench/display/table.h"

namespace kvlens {

std::string csv_text(const Table& table, const std::string& source);
/// A row for each point.
std::string csv_text(const Chart& chart, const std::string& source);
/// A row for each cell.
std::string csv_text(const Map& map, const std::string& source);

}  // namespace kvlens
