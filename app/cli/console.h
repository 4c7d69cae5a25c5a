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

void print_warnings(std::span<const std::string> warnings);
/// Each with the name of the preset that it is about.
void print_warnings(const std::string& preset, std::vector<std::string> warnings);
/// News of long work, which stays on the screen.
void print_status(const std::string& line);
void print_line(const std::string& line);
void print_json(const nlohmann::ordered_json& value);

using Table = std::vector<std::vector<std::string>>;
/// The first row is the heading. The first `text_columns` are set left, the rest right.
void print_table(const Table& rows, size_t text_columns);

}  // namespace kvlens::cli
