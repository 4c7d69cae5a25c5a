#pragma once

// Results go to stdout; progress and warnings go to stderr.

#include <nlohmann/json_fwd.hpp>

#include <span>
#include <string>
#include <vector>

#include "core/base/progress.h"
#include "core/workbench/display/terminal.h"
#include "core/workbench/preset_options.h"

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

void print_table(const Table& table);
void print_tables(std::span<const Table> tables);

/// What tables call each preset: an edited built-in is named as such.
std::vector<std::string> labels_of(std::span<const ResolvedPreset> presets,
                                   const ModelShape& shape);

}  // namespace kvlens::cli
