#pragma once

// For writing a person's own file anew, with only its KV settings changed.

#include "core/base/yaml_entry.h"
#include "core/deploy/engines/engine.h"

namespace kvlens {

/// The file whose other settings an export keeps: the one that it replaces, or else the preset's
/// source, if that is the engine's. Null if there is none.
const SourceFile* file_to_keep(const ExportOptions& options, const Engine& engine);

/// Its one document if that is a map or a list, and else nothing.
std::optional<YamlEntry> settings_in(const SourceFile* file);

/// Writes a value so that it means what it did, with anchors and Python's tags resolved.
void write_as_read(YAML::Emitter& out, const YamlEntry& entry);

/// The person's comments, each on a line of its own; those of an earlier export are left out.
std::string comments_in(const SourceFile* file);

/// A flat file of flags: the heading, the job's notes, what was there apart from `replaced`, and
/// then `own`.
std::string flag_file(const ExportJob& job, const SourceFile* kept, const Export& prepared,
                      std::span<const std::string_view> replaced, const std::string& own);

}  // namespace kvlens
