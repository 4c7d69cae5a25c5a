#pragma once

#include "core/workbench/display/table.h"

namespace kvlens {

/// The title, the caption, the rows in aligned columns, and the notes. It has no final line end.
std::string terminal_text(const Table& table);
/// With a blank line between two tables.
std::string terminal_text(std::span<const Table> tables);

}  // namespace kvlens
