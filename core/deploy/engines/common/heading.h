#pragma once

// The comment that starts an exported file. It marks the file as ours, and each export replaces it.

#include "core/deploy/engines/common/engine.h"

namespace kvlens {

constexpr std::string_view kExportMark = "# Written by KV Lens";

/// The mark, the command, the notes, and the checksum of each file of scales.
std::string heading_of(const Plan& plan, const Export& prepared);

/// `text` with `heading` in place of its own. If it has none, it gets one only if that `is_needed`.
std::string with_heading(const std::string& text, const std::string& heading, bool is_needed);

/// The comments of a YAML text other than a heading, each on a line of its own.
std::string user_comments(const std::string& yaml);

/// `yaml` under a heading with its checksum, so that an edit of it shows.
std::string sealed(const Plan& plan, const std::string& yaml);
/// Such a file, if nobody has edited it.
FileKind sealed_kind();

/// JSON cannot hold a mark, so the heading of its config says which file of scales we wrote.
bool heading_lists(std::string_view config, std::string_view scales);

}  // namespace kvlens
