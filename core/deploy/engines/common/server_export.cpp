#include "core/deploy/engines/common/server_export.h"

#include <algorithm>

#include "core/base/files.h"
#include "core/base/text.h"
#include "core/deploy/engines/common/heading.h"
#include "core/deploy/engines/common/rewriting.h"
#include "core/deploy/engines/common/server_editing.h"
#include "core/deploy/engines/common/server_import.h"
#include "core/deploy/launch/splices.h"

namespace kvlens::exporting {
namespace {

using launch::Format;
using launch::shell_quoted;
using Changes = std::vector<SettingChange>;
using Role = ServerOption::Role;
using Source = ServerSetting::Source;

std::vector<const Engine*> with_first(const Engine& engine, Engines engines) {
  std::vector<const Engine*> ordered{&engine};
  std::ranges::remove_copy(engines, std::back_inserter(ordered), &engine);
  return ordered;
}

/// The sizes of a new file. A default `Deployment` has no context, and then states only its GPUs.
ServerSizes new_sizes(const ServerSyntax& syntax, const ExportOptions& options) {
  const Deployment& deployment = options.deployment;
  if (deployment.context == 0)
    return options.chosen.or_else(
        {.gpus = deployment.gpus > 1 ? std::optional(deployment.gpus) : std::nullopt});
  return {deployment.context, syntax.shares_context ? deployment.batch : options.chosen.batch,
          deployment.gpus, deployment.utilization};
}

/// For each of `wanted` that differs from `now`.
Changes size_changes(const Engine& engine, ServerSizes wanted, const ServerSizes& now) {
  const ServerSyntax& syntax = engine.syntax();
  std::optional<int64_t> context_now = now.context;
  if (syntax.shares_context) {
    const ServerSizes both = wanted.or_else(now);
    if (both.context) wanted.context = *both.context * both.batch.value_or(1);
    if (now.context) context_now = *now.context * now.batch.value_or(1);
  }
  Changes changes;
  const auto add = [&](Role role, const auto& value, const auto& old) {
    const ServerOption* option = syntax.option_for(role);
    if (option != nullptr && value && value != old)
      changes.push_back({name_of(*option), {fmt::format("{}", *value)}});
  };
  add(Role::gpus, wanted.gpus, now.gpus);
  add(Role::context, wanted.context, context_now);
  add(Role::batch, wanted.batch, now.batch);
  add(Role::utilization, wanted.utilization, now.utilization);
  return changes;
}

/// "NAME=value " for each setting that is only a variable.
std::string variables_text(const ServerSyntax& syntax, const Changes& settings) {
  std::string text;
  for (const SettingChange& setting : settings) {
    if (is_variable_name(setting.name) && arguments_for(syntax, setting).empty())
      text += fmt::format("{}={} ", setting.name, shell_quoted(joined(setting.values, " ")));
  }
  return text;
}

/// `model` is shell text. It goes where the server takes it, unless it is among the settings.
std::string command_text(const ServerSyntax& syntax, const Changes& settings,
                         const std::string& model) {
  std::string text = variables_text(syntax, settings) + std::string(syntax.command);
  if (syntax.takes_model_first) text += " " + model;
  for (const SettingChange& setting : settings) {
    for (const std::string& word : arguments_for(syntax, setting)) text += " " + shell_quoted(word);
  }
  return text;
}

std::string yaml_text(const ServerSyntax& syntax, const Changes& settings) {
  std::map<std::string, std::string> sections;
  for (const SettingChange& setting : settings) {
    const std::string key = spelling_in(syntax, setting.name, Source::key);
    const size_t dot = key.find('.');
    if (key.empty()) continue;
    sections[dot == std::string::npos ? "" : key.substr(0, dot) + ":\n"] +=
        fmt::format("{}{}: {}\n", dot == std::string::npos ? "" : "  ", key.substr(dot + 1),
                    yaml_value(syntax, setting));
  }
  std::string text;
  for (const auto& [header, lines] : sections) text += header + lines;
  return text;
}

/// The file to edit. An imported one is the pattern only for a new file of its own kind.
const SourceFile* pattern_for(const ExportOptions& options, const Engine& engine,
                              const std::filesystem::path& output) {
  const SourceFile* kept = file_to_keep(options, engine);
  return kept == nullptr || options.replaced ||
                 launch::format_of(kept->path, kept->text) == new_format(engine, output)
             ? kept
             : nullptr;
}

std::vector<size_t> targets_among(std::span<const Server> servers, const std::vector<size_t>& own,
                                  const ExportOptions& options) {
  const bool is_as_imported =
      options.server.empty() && is_source(options, servers[0].file->source.path);
  return chosen_servers(servers, own, is_as_imported ? options.source->server : options.server,
                        options.model, true);
}

class ServerWriter {
 public:
  ServerWriter(const ExportJob& job, const Engine& engine, const ServerContext& context)
      : job_(job),
        engine_(engine),
        syntax_(engine.syntax()),
        context_(context),
        engines_(with_first(engine, context.engines)),
        result_{{{job.output, {}, &engine}}} {}

  Export run() {
    const SourceFile* kept = pattern_for(job_.options, engine_, job_.output);
    result_.notes = job_.setting.notes;
    for (const MemoryOption& option : job_.memory_options)
      result_.notes.push_back(
          fmt::format("The server needs {}={}. {}", option.name, option.value, option.reason));
    EditedFile file = kept != nullptr ? edited(*kept) : created();
    const Server& server = file.servers.at(target_);
    check_reading(server);
    for (const SettingChange& change : file.left_out) {
      result_.notes.push_back(
          fmt::format("This file cannot hold {}={}, so give that to the server when you start it.",
                      change.name, joined(change.values, " ")));
    }
    result_.command = command_of(server, file.left_out);
    Export heading = result_;
    if (server.file->format == Format::script) heading.command = usage_of(server);
    // The plan's path makes the flags too long to type.
    const bool shows_file = engine_.loads_plans() && server.file->format == Format::config;
    if (shows_file) heading.command = command_with_file(server, file.left_out, "FILE");
    result_.files[0].content =
        with_heading(file.text, heading_of(job_.plan, heading),
                     kept == nullptr || std::ranges::any_of(result_.files, &ExportFile::is_listed));
    // Flags alone would lose the file's other settings.
    if (shows_file || (kept != nullptr && !context_.is_companion))
      result_.command = command_with_file(server, file.left_out, job_.output);
    std::ranges::move(file.notes, std::back_inserter(result_.notes));
    if (job_.options.chosen.gpus > 1 && syntax_.option_for(Role::gpus) == nullptr)
      result_.notes.push_back(fmt::format(
          "The number of GPUs was not written, as {} spreads a model over those that it finds.",
          engine_.title));
    return std::move(result_);
  }

 private:
  /// Whether this is one of `name_model`'s ways to load a model, and not only to call it something.
  bool loads_model(const SettingChange& setting) const {
    const ServerOption* option = syntax_.option_named(setting.name);
    return syntax_.name_model != nullptr && option != nullptr && option->role == Role::model;
  }

  /// All but the model and the sizes.
  Changes cache_changes(const Server* existing) {
    Changes changes = syntax_.changes(job_, existing, result_);
    const auto add = [&](const SettingChange& change) {
      if (std::ranges::count(changes, change.name, &SettingChange::name) == 0)
        changes.push_back(change);
    };
    for (const auto& [name, value] : job_.setting.needs)
      add({name, {value.empty() ? "true" : value}});
    for (const MemoryOption& option : job_.memory_options)
      add({option.name, {option.value}, option.is_environment});

    for (const SettingChange& change : changes) changed_.push_back(change.name);
    return changes;
  }

  EditedFile edited(const SourceFile& file) {
    auto [servers, own] = servers_of(engine_, file, engines_);
    const ExportOptions& options = job_.options;
    const std::vector<size_t> targets = targets_among(servers, own, options);
    if (constexpr size_t kMostTargets = 32; targets.size() > kMostTargets)
      throw InputError("{}: this file has more than {} such servers; choose one with --server NAME",
                       file.path, kMostTargets);
    target_ = targets[0];
    std::vector<std::string> notes;
    std::vector<std::string> names(targets.size());
    std::ranges::transform(targets, names.begin(),
                           [&all = servers](size_t target) { return all[target].name; });
    if (targets.size() < own.size())
      notes.push_back(
          fmt::format("Of the servers in this file, the export edits only {}.", joined(names)));
    for (const size_t target : targets) {
      for (const Diagnostic& finding : check_settled(servers[target], servers))
        notes.push_back(finding.located());
    }
    Changes changes = cache_changes(&servers[target_]);
    const ServerSizes now = setup_of(servers[target_]).sizes;
    const bool have_same_sizes = std::ranges::all_of(
        targets, [&, &all = servers](size_t target) { return setup_of(all[target]).sizes == now; });
    if (!have_same_sizes && options.chosen != ServerSizes()) {
      servers[target_].place().fail(
          "this file's servers have different sizes; choose one with --server NAME");
    }
    std::ranges::move(size_changes(engine_, options.chosen, now), std::back_inserter(changes));
    EditedFile result = edit_servers(std::move(servers), targets, changes, engines_);
    result.notes.insert(result.notes.begin(), notes.begin(), notes.end());
    return result;
  }

  EditedFile created() {
    const Format format = new_format(engine_, job_.output);
    const std::string& model = job_.options.model;
    Changes cache = cache_changes(nullptr);
    // The plan's figures are for a server with these. Not every switch has a flag for "off".
    for (const auto& [name, value] : job_.options.deployment.flags.value_or(EngineFlags())) {
      const ServerOption* option = syntax_.option_named(name.substr(0, name.find('.')));
      if (option != nullptr && option->role == Role::other && !name.ends_with("parallel-size") &&
          std::ranges::count(changed_, name) == 0 && (value != "false" || format == Format::config))
        cache.push_back({name, {value}, true});
    }
    Changes settings = size_changes(engine_, new_sizes(syntax_, job_.options), {});
    settings.insert(format == Format::script ? settings.begin() : settings.end(), cache.begin(),
                    cache.end());
    const ServerOption* model_option = syntax_.option_for(Role::model);
    const bool has_flag = model_option != nullptr && model_option->spellings[0].starts_with('-');
    if (!model.empty() && has_flag && (format != Format::script || !syntax_.takes_model_first)) {
      settings.insert(format == Format::script ? settings.end() : settings.begin(),
                      syntax_.name_model != nullptr
                          ? syntax_.name_model(model)
                          : SettingChange{name_of(*model_option), {model}});
    }
    // The editor adds what is missing, or finds that this kind of file cannot hold it.
    const SourceFile file{job_.output, new_text(format, settings)};
    return edit_servers(servers_of(engine_, file, engines_).first, std::array{target_}, cache,
                        engines_);
  }

  std::string new_text(Format format, const Changes& settings) const {
    const std::string& model = job_.options.model;
    if (format == Format::config) return yaml_text(syntax_, settings);
    if (format == Format::script) {
      const bool awaits_model = model.empty() && syntax_.takes_model_first;
      return fmt::format(
          "#!/bin/sh\n{}{}\n",
          command_text(syntax_, settings, awaits_model ? "\"$@\"" : shell_quoted(model)),
          awaits_model ? "" : " \"$@\"");
    }
    std::string text = format == Format::unit  ? "[Service]\n"
                       : format == Format::ini ? "[*]\n"
                                               : "";
    for (const SettingChange& setting : settings) {
      const std::string name = spelling_in(syntax_, setting.name,
                                           format == Format::ini ? Source::key : Source::variable);
      const std::string value = joined(setting.values, " ");
      // [*] is for all models, and these files have no quoting that all their readers share.
      const bool is_plain = format != Format::ini && loads_model(setting)
                                ? shell_quoted(value) == value
                                : parse_integer(value).has_value();
      const bool is_left_out = std::ranges::count(changed_, setting.name) == 0 && !is_plain;
      if (name.empty() || is_left_out) continue;
      text += format == Format::unit  ? fmt::format("Environment=\"{}={}\"\n", name, value)
              : format == Format::ini ? fmt::format("{} = {}\n", name, value)
                                      : fmt::format("{}={}\n", name, value);
    }
    return text;
  }

  /// The server's cache settings and sizes as a command line.
  std::string command_of(const Server& server, Changes settings) const {
    const std::string name = !server.model().empty() || syntax_.name_model != nullptr
                                 ? server.model()
                                 : job_.options.model;
    const std::string model = name.empty() ? "MODEL" : shell_quoted(name);
    if (server.file->format == Format::config && !syntax_.config_command.empty())
      return variables_text(syntax_, settings) +
             replace_all(syntax_.config_command, "MODEL", model);
    std::vector<std::string> names = changed_;
    for (const Role role : {Role::gpus, Role::context, Role::batch, Role::utilization}) {
      if (const ServerOption* option = syntax_.option_for(role)) names.push_back(name_of(*option));
    }
    for (const std::string& one : names) {
      const ServerSetting* setting = server.find(one);
      if (setting != nullptr && setting->doubt() <= launch::Doubt::is_default)
        settings.push_back({one, setting->texts()});
    }
    const std::vector<const ServerSetting*> given = server.with_role(Role::model);
    if (given.empty() && syntax_.name_model != nullptr) {
      if (SettingChange open = syntax_.name_model(job_.options.model); loads_model(open)) {
        settings.push_back(std::move(open));
        return command_text(syntax_, settings, model);
      }
    }
    // llama.cpp takes a repository and a file in it apart.
    if (const ServerSetting* file = given.size() > 1 ? server.find("hf-file") : nullptr)
      settings.push_back({file->name, file->texts()});
    std::string command = command_text(syntax_, settings, model);
    const ServerOption* option = given.empty() ? syntax_.option_for(Role::model) : given[0]->option;
    if (syntax_.takes_model_first || option == nullptr) return command;
    return fmt::format("{} {} {}", command,
                       spelling_in(syntax_, name_of(*option), Source::flag, true), model);
  }

  /// Empty for a file that starts the server itself.
  std::string command_with_file(const Server& server, const Changes& left_out,
                                const std::string& path) const {
    if (server.file->format != Format::config) return {};
    std::string command(syntax_.config_command);
    if (command.empty()) command = fmt::format("{} MODEL --config FILE", syntax_.command);
    command.replace(command.rfind("FILE"), 4, shell_quoted(path));
    const std::string model = server.model().empty() ? job_.options.model : server.model();
    if (!model.empty()) command.replace(command.find("MODEL"), 5, shell_quoted(model));
    return variables_text(syntax_, left_out) + command;
  }

  std::string usage_of(const Server& server) const {
    const ServerOption* option = syntax_.option_for(Role::model);
    if (option == nullptr || !server.with_role(Role::model).empty()) return "sh FILE";
    return syntax_.takes_model_first
               ? "sh FILE MODEL"
               : fmt::format("sh FILE {} MODEL",
                             spelling_in(syntax_, name_of(*option), Source::flag, true));
  }

  /// Static scales come from a checkpoint or a file that may not exist yet, so there it is enough
  /// that the same layers are quantized.
  void check_reading(const Server& server) const {
    if (engine_.loads_plans()) return;  // the file holds only the plan's path
    const Plan& plan = job_.plan;
    ModelShape shape{.name = "",
                     .layer_count = plan.layer_count,
                     .layers = {},
                     .type = plan.model.type,
                     .kv_scheme = plan.kv_scheme,
                     .is_hybrid = plan.is_hybrid,
                     .checkpoint = plan.checkpoint};
    for (const LayerPlan& layer : plan.layers) shape.layers.push_back(layer.shape);
    if (job_.setting.shares_scales) return;
    const Plan read = resolve(imported_from(server, shape).preset, shape);
    for (const CacheSlot slot : plan.layers.indices()) {
      const BySide<Codec> wanted = plan.layers[slot].codecs_in_use();
      if (wanted.key.has_static_scale() ? read.layers[slot].is_coded()
                                        : read.layers[slot].codecs_in_use() == wanted)
        continue;
      server.place().fail(fmt::format(
          "in layer {}, this file would not do what the plan says, so it was not written",
          plan.layers[slot].shape.index));
    }
  }

  const ExportJob& job_;
  const Engine& engine_;
  const ServerSyntax& syntax_;
  const ServerContext& context_;
  std::vector<const Engine*> engines_;
  Export result_;
  std::vector<std::string> changed_;  ///< the names of `cache_changes`
  size_t target_ = 0;
};

}  // namespace
}  // namespace kvlens::exporting

namespace kvlens {

Export write_server(const ExportJob& job, const Engine& engine, const ServerContext& context) {
  return exporting::ServerWriter(job, engine, context).run();
}

std::pair<std::vector<Server>, std::vector<size_t>> servers_of(const Engine& engine,
                                                               const SourceFile& file,
                                                               Engines engines) {
  std::vector<Server> servers = servers_in(file, exporting::with_first(engine, engines));
  std::vector<size_t> own;
  for (size_t index = 0; index < servers.size(); ++index) {
    if (servers[index].engine == &engine) own.push_back(index);
  }
  if (!own.empty()) return {std::move(servers), std::move(own)};
  if (!servers.empty())
    servers[0].place().fail(fmt::format("these are settings for {}, not for {}",
                                        servers[0].engine->title, engine.server().title));
  throw InputError("{}: this is {}, and KV Lens finds no {} server in it", file.path,
                   name_of(launch::format_of(file.path, file.text)), engine.server().title);
}

std::optional<EngineFlags> flags_after_export(const Engine& engine, const ExportOptions& options,
                                              const std::filesystem::path& output,
                                              Engines engines) {
  const SourceFile* kept = exporting::pattern_for(options, engine, output);
  if (kept == nullptr) return options.deployment.flags;
  const auto [servers, own] = servers_of(engine, *kept, engines);
  return setup_of(servers[exporting::targets_among(servers, own, options)[0]]).flags;
}

launch::Format new_format(const Engine& engine, const std::filesystem::path& path) {
  const ServerSyntax& syntax = engine.syntax();
  const std::string ending = path.filename() == ".env" ? ".env" : ending_of(path);
  if (syntax.has_yaml_config)
    return ending == ".sh" ? launch::Format::script : launch::Format::config;
  if (ending == ".ini" && syntax.has_ini_presets) return launch::Format::ini;
  return ending == ".env"    ? launch::Format::env
         : ending == ".conf" ? launch::Format::unit
                             : launch::Format::script;
}

}  // namespace kvlens
