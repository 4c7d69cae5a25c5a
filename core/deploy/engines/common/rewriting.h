#pragma once

// For writing a user's config anew, with only its KV settings changed.

#include "core/base/yaml_entry.h"
#include "core/deploy/engines/common/engine.h"

namespace kvlens {

/// Whether the preset was imported from this file.
bool is_source(const ExportOptions& options, const std::filesystem::path& path);
/// The file whose other settings an export keeps: the one that it replaces, or else the preset's
/// source, if that is the engine's. Null if there is none.
const SourceFile* file_to_keep(const ExportOptions& options, const Engine& engine);

/// The config of `engine` that is already at `path`, beside the job's output.
std::optional<SourceFile> existing_companion(const ExportJob& job, const Engine& engine,
                                             const std::filesystem::path& path);

/// Nothing for null. Throws `InputError` if `write_as_read` would change what the file means.
std::optional<YamlEntry> settings_in(const SourceFile* file);

/// Writes a value so that it means what it did, with anchors and Python's tags resolved.
void write_as_read(YAML::Emitter& out, const YamlEntry& entry);

/// The heading, and then the user's comments from `kept`.
std::string comments_for(const Plan& plan, const Export& prepared, const SourceFile* kept);

/// `kept` with the flags in `own`, one on each line, and without the others in `replaced`. All its
/// other bytes stay. Throws `InputError` if its layout does not allow that.
std::string flag_file(const Plan& plan, const Export& prepared, const SourceFile* kept,
                      std::span<const std::string_view> replaced, const std::string& own);

}  // namespace kvlens
