#pragma once

// Results go to stdout; progress and warnings go to stderr.

#include <nlohmann/json_fwd.hpp>

#include <span>
#include <string>
#include <vector>

#include "core/base/progress.h"

namespace kvlens::cli {

/// Rewrites one line on a terminal, and is silent elsewhere.
Progress console_progress();
void clear_progress();

void print_warnings(std::span<const std::string> warnings);
void print_line(const std::string& line);
void print_json(const nlohmann::ordered_json& value);

/// The first row is the heading. The first `text_columns` are set left, the rest right.
void print_table(const std::vector<std::vector<std::string>>& rows, size_t text_columns);

}  // namespace kvlens::cli
