#include "core/deploy/engines/common/server_import.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "core/base/text.h"

namespace kvlens {
namespace {

using ServerRole = ServerOption::Role;

/// "llama318binstruct" for "meta-llama/Llama-3.1-8B-Instruct" and for its GGUF file.
std::string bare_model_name(std::string_view path) {
  while (path.ends_with('/')) path.remove_suffix(1);
  std::string name = lower_case(path.substr(path.rfind('/') + 1));
  if (name.ends_with(".gguf")) name.resize(name.size() - 5);
  std::erase_if(name, [](unsigned char letter) { return std::isalnum(letter) == 0; });
  return name;
}

/// 2 for the same name, and 1 if the server's goes on, as with the type of its weights.
int model_likeness(const Server& server, const std::string& model) {
  const bool has_size = model.find_first_of("0123456789") != std::string::npos;
  int best = 0;
  for (const std::string& own :
       {bare_model_name(server.model()), bare_model_name(server.launch.name)})
    best = std::max(best, own == model ? 2 : has_size && own.starts_with(model) ? 1 : 0);
  return model.empty() ? 0 : best;
}

std::string cache_summary(const Server& server) {
  std::vector<std::string> parts;
  for (const ServerSetting* setting : server.with_role(ServerRole::cache))
    parts.push_back(fmt::format("{} {}", setting->name, lower_case(setting->text())));
  return fmt::format("{}, {}", server.engine->title,
                     parts.empty() ? "its default cache" : joined(parts));
}

/// As the file spells it where the setting is used.
std::string reference_in(const Server& server, const ServerSetting& setting) {
  for (const launch::Traced& value : setting.entry.values) {
    const launch::Span span = value.span();
    const std::string& text = server.file->source.text;
    const std::string written =
        span.is_set() ? text.substr(span.begin, span.end - span.begin) : value.text;
    if (value.doubt() > launch::Doubt::none &&
        (value.doubt() == launch::Doubt::unknown || written.find('$') != std::string::npos))
      return written.substr(0, std::min(written.find('\n'), size_t{80}));
  }
  return "a variable";
}

std::string why_in_doubt(const Server& server, const ServerSetting& setting) {
  return fmt::format(
      "{} depends on {}, which this file {}", setting.entry.name, reference_in(server, setting),
      setting.doubt() == launch::Doubt::unknown ? "does not define" : "sets under a condition");
}

Diagnostic finding_at(const Server& server, int offset, std::string text) {
  return {server.file->source.path, server.file->line_at(offset), std::move(text)};
}

/// The eye does not see these.
std::string_view likely_cause(const std::string& text) {
  if (text.find("\u00A0") != std::string::npos) return "; the text has no-break spaces";
  if (text.find("\\ \n") != std::string::npos) return "; a space follows a line's backslash";
  return text.find("\u2013") != std::string::npos || text.find("\u2014") != std::string::npos
             ? "; the text has typographic dashes"
             : "";
}

/// A cache setting that the server lacks, and that stands in the file but in none of its servers.
std::optional<Diagnostic> stray_setting(const Server& server, std::span<const Server> all) {
  std::vector<std::string> spellings{"(*FAIL)"};
  for (const ServerOption& option : server.syntax().options) {
    if (option.role != ServerRole::cache || server.find(name_of(option)) != nullptr) continue;
    for (const std::string_view spelling : option.spellings) {
      const size_t dashes = spelling.find_first_not_of('-');
      spellings.push_back((dashes > 0 ? "[-\u2013\u2014]+" : "") +
                          replace_all(replace_all(spelling.substr(dashes), "_", "-"), "-", "[-_]"));
    }
  }
  const Regex mention(
      fmt::format(R"((?m)(^[ \t]*;|(?<!\S)#).*(*SKIP)(*FAIL)|(?<![\w-])({})(?![\w-]))",
                  joined(spellings, "|")));
  std::set<int> lines;
  for (const Server& other : all) {
    for (const ServerSetting& setting : other.settings) {
      if (setting.has_role(ServerRole::cache)) lines.insert(other.place(setting).line);
    }
  }
  const std::string& text = server.file->source.text;
  for (const std::string_view found : mention.find_all(text)) {
    const auto offset = static_cast<int>(found.data() - text.data());
    if (lines.contains(server.file->line_at(offset))) continue;
    return finding_at(
        server, offset,
        fmt::format("KV Lens cannot tell whether this {} reaches the server at line {}{}", found,
                    server.place().line, likely_cause(text)));
  }
  return std::nullopt;
}

std::optional<double> number_in(std::string_view text, const ServerSyntax& syntax) {
  const size_t digits = std::min(text.find_first_not_of("-.0123456789"), text.size());
  const auto suffix = syntax.count_suffixes.find(text.substr(digits));
  double value = 0;
  if (!YAML::convert<double>::decode(YAML::Node(std::string(text.substr(0, digits))), value) ||
      (digits < text.size() && suffix == syntax.count_suffixes.end()))
    return std::nullopt;
  return digits < text.size() ? std::floor(value * static_cast<double>(suffix->second)) : value;
}

class SetupReader {
 public:
  SetupReader(const Server& server, std::vector<Diagnostic>* findings)
      : server_(server), findings_(findings) {}

  ServerSetup run() {
    ServerSetup setup{.model = server_.model(), .engine = std::string(server_.engine->name)};
    ServerSizes& sizes = setup.sizes;
    sizes.context = size<int64_t>(ServerRole::context, INT32_MAX);
    sizes.batch = size<int>(ServerRole::batch, kMaxBatch);
    sizes.gpus = size<int>(ServerRole::gpus, kMaxRanks);
    sizes.utilization = size<double>(ServerRole::utilization, 1);
    if (server_.syntax().shares_context && sizes.context) {
      const std::vector<const ServerSetting*> slots = server_.with_role(ServerRole::batch);
      sizes.context = std::max<int64_t>(*sizes.context / sizes.batch.value_or(1), 1);
      if (!slots.empty() && slots[0]->doubt() > launch::Doubt::is_default) sizes.context.reset();
    }
    if (sizes.context > kMaxTokens) {
      note(*server_.with_role(ServerRole::context)[0],
           fmt::format("The context is over the limit of {} tokens, so it was not read.",
                       kMaxTokens));
      sizes.context.reset();
    }
    if (sizes.batch)
      setup.flags[name_of(*server_.syntax().option_for(ServerRole::batch))] =
          std::to_string(*sizes.batch);
    for (const ServerSetting& setting : server_.settings) {
      if (setting.has_role(ServerRole::secret)) setup.flags[name_of(*setting.option)] = "set";
      if (setting.has_role(ServerRole::other) && !setting.entry.values.empty() &&
          is_settled(setting))
        setup.flags[setting.name] = flag_value(setting);
    }
    // A preset cannot say that a side has more than 16 bits.
    for (const ServerSetting* setting : server_.with_role(ServerRole::cache)) {
      if (setting->text() == "f32") setup.flags[setting->name] = "f32";
    }
    if (const auto stages = setup.flags.extract("pipeline-parallel-size");
        stages && stages.mapped() != "1")
      note(*server_.find(stages.key()),
           "KV Lens does not model pipeline parallelism. Its figures put all layers on each GPU.");
    return setup;
  }

 private:
  void note(const ServerSetting& setting, std::string text) const {
    if (findings_ != nullptr && findings_->size() < ImportJob::kMaxDiagnostics)
      findings_->push_back(finding_at(server_, setting.entry.offset, std::move(text)));
  }

  bool is_settled(const ServerSetting& setting) const {
    if (setting.doubt() <= launch::Doubt::is_default) return true;
    note(setting, why_in_doubt(server_, setting) + ", so it was not read.");
    return false;
  }

  std::string flag_value(const ServerSetting& setting) const {
    const std::string text = setting.text();
    if (setting.option->takes == ServerOption::Takes::nothing)
      return switch_state(text).value_or(true) ? "true" : "false";
    const std::optional<double> count = number_in(text, server_.syntax());
    return count && std::isalpha(static_cast<unsigned char>(text.back())) != 0
               ? fmt::format("{:.0f}", *count)
               : text;
  }

  /// Servers take 0, -1 or "auto" for a size that they choose.
  template <typename Number>
  std::optional<Number> size(ServerRole role, double most) const {
    const std::vector<const ServerSetting*> given = server_.with_role(role);
    if (given.empty() || !is_settled(*given[0])) return std::nullopt;
    const std::string text = given[0]->text();
    const std::optional<double> value = number_in(text, server_.syntax());
    if (value == 0 || value == -1 || text.empty() || lower_case(text) == "auto")
      return std::nullopt;
    if (!value || *value < 0 || *value > most || *value != static_cast<Number>(*value)) {
      note(*given[0],
           fmt::format("{} is '{}', which is not {} up to {:.0f}, so it was not read.",
                       given[0]->entry.name, text,
                       std::is_integral_v<Number> ? "a whole number" : "a fraction", most));
      return std::nullopt;
    }
    return static_cast<Number>(*value);
  }

  const Server& server_;
  std::vector<Diagnostic>* findings_;
};

}  // namespace

std::vector<size_t> chosen_servers(std::span<const Server> servers, std::vector<size_t> candidates,
                                   std::string_view name, std::string_view model,
                                   bool needs_one_model) {
  const auto is_bare = [&](size_t index) { return servers[index].is_bare(); };

  if (!std::ranges::all_of(candidates, is_bare))
    std::erase_if(candidates,
                  [&](size_t index) { return is_bare(index) && servers[index].name != name; });
  std::vector<std::string> names;
  std::string listing;
  for (const size_t index : candidates) {
    const Server& server = servers[index];
    names.push_back(server.name);
    listing += fmt::format("\n- {} (line {}): {}", server.name, server.place().line,
                           cache_summary(server));
  }
  const Server& first = servers[candidates[0]];
  const std::string& path = first.file->source.path;
  const std::string bare = bare_model_name(model);
  const auto fit = [&](size_t index) {
    const Server& server = servers[index];
    if (name.empty()) return model_likeness(server, bare);
    return server.name == name ? 2 : server.launch.name == name || server.model() == name ? 1 : 0;
  };
  const int best = fit(std::ranges::max(candidates, {}, fit));
  if (best == 0 && !name.empty() && (candidates.size() > 1 || !first.launch.name.empty()))
    throw SeveralServers(
        fmt::format("{}: this file has no such server as '{}'; it has:{}", path, name, listing),
        names);
  std::erase_if(candidates, [&](size_t index) { return fit(index) < best; });
  const auto identity = [&](size_t index) {
    const Server& server = servers[index];
    const std::string own = server.model().empty() ? server.launch.name : server.model();
    return cache_summary(server) + (needs_one_model ? own : "");
  };
  if (std::ranges::all_of(candidates,
                          [&](size_t index) { return identity(index) == identity(candidates[0]); }))
    return candidates;
  throw SeveralServers(
      fmt::format("{}: this file has several servers; choose one with --server NAME:{}", path,
                  listing),
      names);
}

std::vector<Diagnostic> check_settled(const Server& server, std::span<const Server> all) {
  std::vector<Diagnostic> findings;
  const std::vector<const ServerSetting*> cache = server.with_role(ServerRole::cache);
  for (const ServerSetting* setting : cache) {
    if (setting->doubt() > launch::Doubt::is_default)
      server.place(*setting).fail(why_in_doubt(server, *setting) + "; give it one plain value");
    if (setting->doubt() == launch::Doubt::none) continue;
    findings.push_back(finding_at(
        server, setting->entry.offset,
        fmt::format(
            "The value of {} is only a default. The environment or an argument can replace it.",
            setting->entry.name)));
  }
  const std::vector<const ServerSetting*> config = server.with_role(ServerRole::config);
  for (const launch::Elsewhere& unseen : server.unseen) {
    if (cache.empty() && !config.empty() && config[0]->text() == unseen.name) {
      server.place(*config[0])
          .fail(fmt::format("the server's settings are in {}; use that file instead", unseen.name));
    }
    findings.push_back(finding_at(
        server, unseen.offset,
        fmt::format("More settings may come from {}, which KV Lens could not read.", unseen.name)));
  }
  if (auto stray = server.file->format != launch::Format::config ? stray_setting(server, all)
                                                                 : std::nullopt) {
    if (cache.empty()) throw YamlError(stray->file, stray->line, stray->text);
    stray->text += ".";
    findings.push_back(std::move(*stray));
  }
  if (server.is_guessed) {
    findings.push_back(finding_at(
        server, server.launch.offset,
        fmt::format("KV Lens does not know this program, and takes it for {} by its settings.",
                    server.engine->title)));
  }
  return findings;
}

ServerSetup setup_of(const Server& server, std::vector<Diagnostic>* findings) {
  return SetupReader(server, findings).run();
}

Imported imported_from(const Server& server, const ModelShape& shape) {
  Imported result;
  result.server = setup_of(server, &result.diagnostics);
  ImportJob::Counts counts;
  server.syntax().read({server.place(), shape, result, counts}, server);
  if (!result.names_plan) result.preset.target = server.engine->name;
  return result;
}

void adopt_preset(const ImportJob& job, const YamlEntry& at, const std::function<Preset()>& make) {
  Preset preset = at.at_line(make);
  preset.name = job.preset().name;
  preset.description.clear();
  job.preset() = std::move(preset);
  job.result.lines.codec = job.result.lines.calibration = {at.line, at.line};
}

}  // namespace kvlens
