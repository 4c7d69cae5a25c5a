#pragma once

// An export to a server: a new file, or an edit of the one that starts it.

#include "core/deploy/engines/common/server.h"

namespace kvlens {

/// What the floors above know.
struct ServerContext {
  Engines engines{};          ///< all, so that another engine's server is not taken for this one's
  bool is_companion = false;  ///< of another export, whose heading quotes the command
};

/// Throws `InputError` unless the result reads back as the plan.
Export write_server(const ExportJob& job, const Engine& engine, const ServerContext& context = {});

/// A file's servers, and the indices of those that are this engine's. Throws `InputError` if none
/// is.
std::pair<std::vector<Server>, std::vector<size_t>> servers_of(const Engine& engine,
                                                               const SourceFile& file,
                                                               Engines engines);

/// The other flags of the server that an export edits. A new file takes the deployment's.
std::optional<EngineFlags> flags_after_export(const Engine& engine, const ExportOptions& options,
                                              const std::filesystem::path& output, Engines engines);

/// What a new file of this name is.
launch::Format new_format(const Engine& engine, const std::filesystem::path& path);

}  // namespace kvlens
