#pragma once

// The interface that each engine's folder implements, and the rules that several engines share.

#include <filesystem>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "core/base/output.h"
#include "core/deploy/deployment/deployment.h"
#include "core/deploy/engines/common/setting.h"
#include "core/plan/preset/plan.h"
#include "core/plan/preset/source_file.h"

namespace kvlens {

struct Engine;
struct ImportJob;
struct MemoryModel;
struct RoundingModel;
struct ServerSyntax;
struct SpeedModel;
struct YamlEntry;

/// The two ways in which FastDeploy has named and stored its scales.
enum class ScaleConvention { activation_scale, activation_quanter };

struct ExportOptions {
  bool vllm_fork = false;
  ScaleConvention convention = ScaleConvention::activation_scale;
  Deployment deployment{};  ///< a new config states all of its sizes
  ServerSizes chosen{};     ///< those that a person gave: only these change in an existing config
  std::string model{};      ///< as a new config names it; may be empty
  std::string server{};     ///< the one to edit, if the output has several servers
  /// The file that the preset was imported from. An export in its format keeps its other settings.
  std::optional<SourceFile> source{};
  /// The file at the output. `export_plan` reads it, and keeps its settings instead of the
  /// source's.
  std::optional<SourceFile> replaced{};
  /// The files that this run reads. None is replaced, except a `source` that is the engine's own.
  Paths inputs{};

  bool operator==(const ExportOptions&) const = default;
};

struct ExportFile {
  std::filesystem::path path;
  std::string content;
  const Engine* config_of = nullptr;    ///< null for a file of scales, or a plan
  std::optional<std::string> before{};  ///< what it holds now, if the export edits it in place
  /// For a file that is no config, and that itself shows whether it may be replaced.
  std::optional<FileKind> kind{};
  /// In place of `content`, for a large file that is not text. It is called only to write that.
  std::function<std::string()> bytes{};

  /// Whether only the heading of its config can tell that an export wrote it.
  bool is_listed() const { return config_of == nullptr && !kind; }
};

/// All that an export consists of.
struct Export {
  std::vector<ExportFile> files;
  std::string command{};             ///< that serves it, with MODEL for a model that has no name
  std::vector<std::string> notes{};  ///< what else the engine needs, or does
  std::string install{};             ///< a command that must run once before, if there is one

  /// Those two, a line each.
  std::string commands() const;
};

/// A setting beside the cache's dtype, without which the engine would lose a saving.
struct MemoryOption {
  std::string name;  ///< as in `EngineFlags`
  std::string value;
  bool is_environment = false;
  std::string reason;  ///< one sentence
};

/// A plan that an engine can serve with `setting`, and where it goes.
struct ExportJob {
  const Plan& plan;
  const EngineSetting& setting;
  const ExportOptions& options;
  std::filesystem::path output;
  std::vector<MemoryOption> memory_options{};  ///< that its server needs beside the setting
  bool may_rename = false;  ///< the user has chosen no name, so the engine may suggest one
  /// Reads an engine's existing config for a file beside the output, and throws `InputError` if it
  /// must not be replaced. Unset in a preview.
  std::function<std::optional<SourceFile>(const Engine&, const std::filesystem::path&)>
      read_companion{};
};

/// All that is known of one engine. A server has `syntax`, and any other tool has `write`. The
/// other members with a default are optional.
struct Engine {
  std::string_view name;  ///< as `--to` takes it
  std::string_view title;
  std::string_view file_name;  ///< the default name of its config

  /// What it can do on this model. Where that is too much to list, what is near the plan.
  std::vector<EngineSetting> (*settings)(const Plan&, const ExportOptions&);
  /// Why a layer cannot have a setting; empty if it can.
  std::string (*why_unsupported)(const Plan&, const LayerPlan&, const EngineSetting&,
                                 const ExportOptions&);
  /// Its config comes first. Throws `InputError` if a setting cannot be kept.
  Export (*write)(const ExportJob&) = nullptr;

  /// Imports a file. False, with nothing changed, if the file has none of its KV settings.
  bool (*read)(const ImportJob&) = nullptr;
  /// 0 if a YAML or JSON file is not its config, and else higher the more of the file it knows.
  /// A file belongs to the engines with the highest score.
  int (*recognize)(const YamlEntry& root, std::string_view text) = nullptr;
  /// Throws `InputError` for a name under which the engine would not read its config.
  void (*check_name)(const std::filesystem::path&) = nullptr;
  /// Throws `InputError` for an existing file that `write` could not update without loss.
  void (*check_existing)(const SourceFile&) = nullptr;
  /// The names of its files of scales in a model's folder.
  std::span<const std::string_view> scale_files{};
  /// For a server: how a command line, an environment or its config gives its settings.
  const ServerSyntax& (*syntax)() = nullptr;

  // How it serves a plan. Each is null where that is not known.
  const MemoryModel* memory = nullptr;
  const RoundingModel* rounding = nullptr;
  const SpeedModel* speed = nullptr;

  /// For KV Lens's plugin: the server that it runs in, whose files and flags it shares.
  const Engine* host = nullptr;

  /// Whether it loads a plan as it is, with any mix of codecs, and is not limited to `settings`.
  bool loads_plans() const { return host != nullptr; }
  /// The engine whose files it is configured in.
  const Engine& server() const { return host != nullptr ? *host : *this; }
};

void require_yaml_name(const std::filesystem::path& path, const Engine& engine);

}  // namespace kvlens
