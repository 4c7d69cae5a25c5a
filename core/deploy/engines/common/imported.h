#pragma once

#include <optional>

#include "core/base/error.h"
#include "core/deploy/deployment/deployment.h"
#include "core/plan/preset/preset.h"
#include "core/plan/preset/source_file.h"

namespace kvlens {

/// A problem that the audit reports in an imported file.
struct Diagnostic {
  enum class Kind {
    warning,
    about_ignoring,  ///< a warning that another ignore list makes moot
    error,           ///< nothing can be measured or exported
  };

  std::string file;
  int line = 0;  ///< 0 if it has none
  std::string text;
  Kind kind = Kind::warning;

  /// "recipe.yaml:4: ..."
  std::string located() const;
};

/// A file has several servers, and nothing says which of them is meant.
class SeveralServers : public InputError {
 public:
  SeveralServers(const std::string& message, std::vector<std::string> names)
      : InputError("{}", message), names(std::move(names)) {}

  std::vector<std::string> names;  ///< as `SourceFile::server` takes them
};

/// A preset from a file in any format that we read.
struct Imported {
  Preset preset;
  std::optional<SourceFile> source{};  ///< nothing for a built-in
  SourceLines lines{};
  /// Those of its format; `audit` adds those that any preset can have.
  std::vector<Diagnostic> diagnostics{};
  std::optional<ServerSetup> server{};  ///< if the file is a server's config
  bool names_plan = false;  ///< that config only points to a KV Lens plan, for the plugin

  bool is_foreign() const { return source && source->format != "kvlens"; }
};

}  // namespace kvlens
