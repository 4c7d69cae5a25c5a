#pragma once

// What a server declares of its command line, its environment and its config. One reader and one
// editor serve them all.

#include "core/base/regex.h"
#include "core/deploy/engines/common/engine.h"

namespace kvlens {

struct Server;

/// One setting, and the ways to give it.
struct ServerOption {
  enum class Role {
    model,
    context,
    batch,
    gpus,
    utilization,
    cache,   ///< an export sets it or removes it
    other,   ///< it changes memory, rounding or speed, and so goes into `ServerSetup::flags`
    secret,  ///< the same, but its value may hold secrets and is left out
    config,  ///< names a file of more settings
  };
  enum class Takes { one, many, nothing, one_or_none };

  Role role;
  /// Flags with their dashes, VARIABLES, and keys of the config. With no key among them, the flags
  /// are keys too. The first gives the setting its name.
  std::vector<std::string_view> spellings;
  Takes takes = Takes::one;
};

/// A value that an export gives a setting.
struct SettingChange {
  std::string name;                 ///< as in `EngineFlags`
  std::vector<std::string> values;  ///< with none, the setting is removed
  bool is_optional = false;         ///< it may go into the command, if the file cannot hold it
};

struct ServerSyntax {
  /// For a word's last part and the word after it. What it matches is no argument.
  Regex program;
  Regex image;
  std::string_view command;            ///< as a script starts it
  std::string_view config_command{};   ///< with its YAML config; empty if the flags are shown
  std::string_view variable_prefix{};  ///< marks a file of variables as its own
  bool has_yaml_config = false;
  bool has_ini_presets = false;
  bool takes_model_first = false;   ///< as its first argument
  bool shares_context = false;      ///< its context size is that of all sequences together
  bool shares_free_memory = false;  ///< its utilization is of the memory that the weights leave
  std::map<std::string_view, int64_t> count_suffixes{};
  std::vector<ServerOption> options;

  /// Sets the job's preset. Each cache setting that the server has is certain.
  void (*read)(const ImportJob&, const Server&);
  /// The cache settings for a plan. `existing` is null for a new file. It may add notes and files.
  std::vector<SettingChange> (*changes)(const ExportJob&, const Server* existing, Export&);
  /// How a new file names its model, if not by the first option of that role.
  SettingChange (*name_model)(const std::string&) = nullptr;

  /// Null if it has none.
  const ServerOption* option_named(std::string_view name) const;
  const ServerOption* option_for(ServerOption::Role role) const;
};

/// A variable's own spelling. Otherwise in lower case, with dashes for underscores, none in front.
std::string setting_name(std::string_view spelling);
inline std::string name_of(const ServerOption& option) { return setting_name(option.spellings[0]); }
bool is_variable_name(std::string_view spelling);

/// Nothing if the text is neither, as "auto".
std::optional<bool> switch_state(std::string_view text);

}  // namespace kvlens
