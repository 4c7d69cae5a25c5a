#include "core/deploy/engines/common/server_editing.h"

#include <algorithm>

#include "core/base/text.h"
#include "core/deploy/launch/splices.h"

namespace kvlens::editing {
namespace {

using launch::Doubt;
using launch::Span;
using Source = ServerSetting::Source;
using Takes = ServerOption::Takes;
using Texts = std::vector<std::optional<std::string>>;
using Values = std::vector<std::string>;

constexpr size_t kMostPlacesTried = 6;
constexpr size_t kMostRepeats = 16;

std::string double_quoted(std::string_view text) {
  YAML::Emitter out;
  out << YAML::DoubleQuoted << std::string(text);
  return out.c_str();
}

/// The ways to write a value under unknown quoting, the likeliest first.
Values spellings_of(const std::string& value) {
  const std::string quoted = launch::shell_quoted(value);
  return quoted == value ? Values{value} : Values{quoted, double_quoted(value), value};
}

/// Outside the cache and the sizes, "1" and "on" are one value.
bool has_values(const ServerSetting* setting, const Values& wanted) {
  if (setting == nullptr || setting->doubt() > Doubt::is_default) return false;
  const bool may_be_switch =
      setting->option == nullptr || setting->has_role(ServerOption::Role::other);
  const std::optional<bool> state = may_be_switch ? switch_state(setting->text()) : std::nullopt;
  return setting->texts() == wanted ||
         (state && wanted.size() == 1 && state == switch_state(wanted[0]));
}

size_t count_of(const Server& server, const std::string& name) {
  return std::ranges::count(server.settings, name, &ServerSetting::name);
}

/// What the server gets, by name. Of variables that mean nothing to it, only the names count.
std::map<std::string, std::vector<Values>> contents_of(const Server& server) {
  std::map<std::string, std::vector<Values>> contents{{" image", {{server.launch.image}}}};
  for (const launch::Word& word : std::span(server.launch.words).first(server.first_flag))
    contents[" program"].push_back({word.value.text});
  for (const ServerSetting& setting : server.settings) {
    const bool is_foreign = setting.source == Source::variable && setting.option == nullptr;
    contents[setting.name].push_back(is_foreign ? Values() : setting.texts());
  }
  return contents;
}

/// The last cache setting from this source, after which a new one reads best.
const ServerSetting* sibling_in(const Server& server, Source source) {
  const auto found =
      std::find_if(server.settings.rbegin(), server.settings.rend(), [&](const ServerSetting& one) {
        return one.source == source && one.has_role(ServerOption::Role::cache);
      });
  return found != server.settings.rend() ? &*found : nullptr;
}

bool is_short(const ServerSetting* setting) {
  constexpr size_t kLongestAlias = 4;
  return setting != nullptr && setting->entry.name.size() <= kLongestAlias;
}

Texts with_new_value(const Server& server, const ServerSetting& setting,
                     const SettingChange& change) {
  const std::string& text = server.file->source.text;
  const launch::Entry& entry = setting.entry;
  Texts ways;
  if (entry.is_inherited) return ways;
  Values spellings = change.values.size() == 1 && entry.values.size() == 1
                         ? spellings_of(change.values[0])
                         : Values();
  if (setting.source == Source::key && spellings.size() > 1) spellings.clear();
  for (std::string& spelling : spellings) {
    const launch::Traced& old = entry.values[0];
    const Span defined = old.span(&launch::Origin::at);
    const Span used = old.span();
    // A list of arguments holds strings.
    if (setting.words.size() > 1 && setting.words[1].place.layout != launch::Layout::text &&
        used.begin > 0 && text[used.begin - 1] == ' ' && launch::needs_yaml_quotes(spelling) &&
        !launch::needs_yaml_quotes(old.text))
      spelling = double_quoted(spelling);
    if (old.doubt() <= Doubt::is_default && defined.end - defined.begin == std::ssize(old.text))
      ways.push_back(launch::replaced(text, defined, spelling));
    if (used.is_set() && text.find('\n', used.begin) >= static_cast<size_t>(used.end))
      ways.push_back(launch::replaced(text, used, spelling));
  }
  const bool is_empty = entry.written.begin == entry.written.end;
  ways.push_back(launch::replaced(text, entry.written,
                                  (is_empty ? " " : "") + yaml_value(server.syntax(), change)));
  return ways;
}

Texts with_new_key(const Server& server, const SettingChange& change) {
  const std::string& text = server.file->source.text;
  const ServerSetting* sibling = sibling_in(server, Source::key);
  std::string key = spelling_in(server.syntax(), change.name, Source::key, is_short(sibling));
  const std::map<std::string, launch::Slot>& slots = server.launch.key_slots;
  if (key.empty() || !slots.contains("")) return {};
  std::string section = key.substr(0, key.find('.') + 1);
  for (const auto& [spelled, ignored] : slots) {  // additional_config is additional-config
    if (setting_name(spelled) == setting_name(section) && spelled.size() == section.size())
      section = spelled;
  }
  launch::Slot slot = slots.at(slots.contains(section) ? section : "");
  const bool is_json = slot.between.starts_with('"');
  const bool is_ini = server.file->format == launch::Format::ini;
  std::string value =
      is_ini ? joined(change.values, " ") : yaml_value(server.syntax(), change, is_json);
  key.erase(0, section.size());
  if (!slots.contains(section)) {
    const bool is_block =
        slot.before.starts_with('\n') && slot.comma < 0 && slot.after.empty() && !is_json;
    value = is_block ? fmt::format("{}  {}: {}", slot.before, key, value)
                     : fmt::format("{{{}: {}}}", is_json ? double_quoted(key) : key, value);
    if (is_block) slot.between = ":";
    key = section.substr(0, section.size() - 1);
    // A section with nothing in it is read as a key with no value.
    const auto empty = std::ranges::find(server.settings, setting_name(key), &ServerSetting::name);
    if (empty != server.settings.end() && empty->entry.values.empty())
      return {launch::replaced(text, empty->entry.written, (is_block ? "" : " ") + value)};
  } else if (section.empty() && sibling != nullptr &&
             sibling->entry.name.find('.') == std::string::npos &&
             sibling->entry.places.size() == 1 &&
             sibling->entry.places[0].layout == launch::Layout::member) {
    slot.at = slot_after(text, sibling->entry.places[0], 0).at;
  }
  return {with_entry(text, slot, key, value)};
}

Texts with_new_variable(const Server& server, const SettingChange& change) {
  const std::string name = spelling_in(server.syntax(), change.name, Source::variable);
  const std::vector<launch::Slot>& slots = server.launch.environment.slots;
  Texts ways;
  for (auto slot = slots.rbegin(); slot != slots.rend() && !name.empty(); ++slot) {
    for (const std::string& value : spellings_of(joined(change.values, " ")))
      ways.emplace_back(with_entry(server.file->source.text, *slot, name, value));
  }
  return ways;
}

/// The flags after which another can stand, as their first and last words, the best first.
std::vector<std::pair<launch::Word, launch::Word>> places_for_flag(const Server& server) {
  std::vector<std::pair<launch::Word, launch::Word>> places;
  if (const ServerSetting* sibling = sibling_in(server, Source::flag))
    places.emplace_back(sibling->words.front(), sibling->words.back());
  bool is_before_more = false;
  for (auto flag = server.settings.rbegin(); flag != server.settings.rend(); ++flag) {
    if (flag->words.empty()) continue;
    // In `--port "$@"`, the value is yet to come.
    const bool may_await_value =
        is_before_more && flag->words.size() == 1 && flag->option == nullptr;
    if (!flag->name.empty() && !may_await_value && places.size() < kMostPlacesTried &&
        flag->words[0].value.substr(0, 1).doubt() == Doubt::none)
      places.emplace_back(flag->words.front(), flag->words.back());
    is_before_more = flag->is_opaque;
  }
  const std::vector<launch::Word>& words = server.launch.words;
  const bool awaits_model =
      server.syntax().takes_model_first && server.with_role(ServerOption::Role::model).empty();
  if (server.first_flag > 0 && !awaits_model)
    places.emplace_back(words[server.first_flag - 1], words[server.first_flag - 1]);
  if (!words.empty()) places.emplace_back(words.back(), words.back());
  return places;
}

Texts with_new_flag(const Server& server, const SettingChange& change) {
  const Values arguments =
      arguments_for(server.syntax(), change, is_short(sibling_in(server, Source::flag)));
  Texts ways;
  if (arguments.empty()) return ways;
  for (const auto& [head, last] : places_for_flag(server)) {
    const bool has_equals =
        head.value.text.starts_with("--") && head.value.text.find('=') != std::string::npos;
    for (const std::string& value : spellings_of(arguments.back())) {
      Values words = arguments;
      words.back() = value;
      if (has_equals && words.size() == 2) words = {words[0] + "=" + value};
      for (std::string& way : with_words(server.file->source.text, head, last, words))
        ways.emplace_back(std::move(way));
    }
  }
  return ways;
}

Texts with_new_setting(const Server& server, const SettingChange& change) {
  if (!server.launch.key_slots.empty()) return with_new_key(server, change);
  // Where a setting can be a flag or a variable, the new one is what the others are.
  const auto count = [&](Source source, bool is_cache) {
    return std::ranges::count_if(server.settings, [&](const ServerSetting& one) {
      return one.source == source && one.option != nullptr &&
             one.option->spellings[0].starts_with('-') &&
             one.has_role(ServerOption::Role::cache) == is_cache;
    });
  };
  Texts first = with_new_flag(server, change);
  Texts second = with_new_variable(server, change);
  if (std::pair(count(Source::variable, true), count(Source::variable, false)) >
      std::pair(count(Source::flag, true), count(Source::flag, false)))
    first.swap(second);
  std::ranges::move(second, std::back_inserter(first));
  return first;
}

class Editor {
 public:
  Editor(std::vector<Server> servers, std::span<const size_t> targets,
         std::span<const SettingChange> changes, Engines engines)
      : source_(servers.at(0).file->source),
        targets_(targets),
        changes_(changes),
        engines_(engines),
        result_{source_.text, std::move(servers)} {}

  EditedFile run() {
    for (const size_t target : targets_) {
      target_ = target;
      for (const SettingChange& change : changes_) set(change);
      // One removal can free another, as an alias does its anchor.
      for (std::string before; before != result_.text;) {
        before = result_.text;
        for (const ServerOption& option : server().syntax().options) {
          if (option.role == ServerOption::Role::cache) drop_conflicts(option);
        }
      }
    }
    return std::move(result_);
  }

 private:
  const Server& server() const { return result_.servers[target_]; }

  const SettingChange* change_of(const std::string& name) const {
    const auto found = std::ranges::find(changes_, name, &SettingChange::name);
    return found != changes_.end() ? &*found : nullptr;
  }

  /// Whether each server is as before, but for the targets' `name` and their steps toward the goal.
  bool keeps_the_rest(std::span<const Server> after, const std::string& name) const {
    if (after.size() != result_.servers.size()) return false;
    for (size_t index = 0; index < after.size(); ++index) {
      const Server& before = result_.servers[index];
      auto was = contents_of(before);
      auto is = contents_of(after[index]);
      if (std::ranges::count(targets_, index) > 0) {
        is[name] = was[name];
        for (const SettingChange& change : changes_) {
          if (has_values(after[index].find(change.name), change.values))
            is[change.name] = was[change.name];
        }
      }
      if (is != was || after[index].engine != before.engine) return false;
    }
    return true;
  }

  /// Takes the first text that keeps the rest, and whose target passes the test.
  bool take(const Texts& ways, const std::string& name,
            const std::function<bool(const Server&)>& test) {
    for (const std::optional<std::string>& text : ways) {
      if (!text) continue;
      try {
        std::vector<Server> after = servers_in({source_.path, *text}, engines_);
        if (!keeps_the_rest(after, name) || !test(after[target_]) ||
            after[target_].file->format != server().file->format)
          continue;
        result_.text = *text;
        result_.servers = std::move(after);
        return true;
      } catch (const InputError&) {  // this way broke the file's syntax
      }
    }
    return false;
  }

  bool remove(const ServerSetting& setting) {
    if (setting.entry.is_inherited) return false;
    const std::string name = setting.name;
    const size_t count = count_of(server(), name);
    // A comment between its words stays.
    std::vector<launch::Place> places = setting.entry.places;
    const Span whole = places.empty() ? Span() : places[0].span;
    if (!setting.words.empty() && whole.is_set() &&
        result_.text.find('#', whole.begin) < static_cast<size_t>(whole.end)) {
      places.resize(setting.words.size());
      std::ranges::transform(setting.words, places.begin(), &launch::Word::place);
    }
    return take({without(result_.text, places)}, name,
                [&](const Server& after) { return count_of(after, name) < count; });
  }

  void unset(const std::string& name) {
    while (const ServerSetting* left = server().find(name)) {
      if (!remove(ServerSetting(*left))) fail_to_remove(*left);
    }
  }

  [[noreturn]] void fail_to_remove(const ServerSetting& setting) const {
    server().place(setting).fail(
        fmt::format("{} conflicts with the plan, but KV Lens found no sure way to remove it",
                    setting.entry.name));
  }

  void set(const SettingChange& change) {
    if (change.values.empty()) return unset(change.name);
    const auto is_done = [&](const Server& after) {
      return has_values(after.find(change.name), change.values);
    };
    for (size_t round = 0; round < kMostRepeats && !is_done(server()); ++round) {
      const auto last = std::ranges::find(server().settings.rbegin(), server().settings.rend(),
                                          change.name, &ServerSetting::name);
      if (last == server().settings.rend()) break;
      if (last->doubt() > Doubt::is_default) {
        server().place(*last).fail(
            fmt::format("{} has no plain value here, so KV Lens cannot edit it", last->entry.name));
      }
      if (take(with_new_value(server(), *last, change), change.name, is_done) || !remove(*last))
        break;
    }
    if (is_done(server()) || take(with_new_setting(server(), change), change.name, is_done)) return;
    if (!change.is_optional) {
      server().place().fail(
          fmt::format("KV Lens found no sure way to set {} to {} in {}, so it was left as it is",
                      change.name, joined(change.values, " "), name_of(server().file->format)));
    }
    if (target_ == targets_[0]) result_.left_out.push_back(change);
  }

  /// Removes each setting of this option that says something else than the plan.
  void drop_conflicts(const ServerOption& option) {
    const std::string name = name_of(option);
    const SettingChange* change = change_of(name);
    const auto conflicts = [&](const ServerSetting& setting) {
      if (setting.name != name) return false;
      if (change != nullptr) return !has_values(&setting, change->values);
      return option.takes != Takes::nothing || switch_state(setting.text()) != false;
    };
    for (size_t round = 0; round < kMostRepeats; ++round) {
      const auto found = std::ranges::find_if(server().settings, conflicts);
      if (found == server().settings.end()) return;
      const std::string note =
          fmt::format("The setting {} {} was removed, as it conflicts with the plan.",
                      found->entry.name, found->text());
      if (!remove(ServerSetting(*found))) break;
      result_.notes.push_back(note);
    }
    // One that is overridden does no harm, and a switch can be turned off instead.
    const ServerSetting* left = server().find(name);
    if (left == nullptr || !conflicts(*left)) return;
    if (option.takes == Takes::nothing && left->source == Source::variable)
      return set({name, {"0"}});
    fail_to_remove(*left);
  }

  SourceFile source_;
  std::span<const size_t> targets_;
  std::span<const SettingChange> changes_;
  Engines engines_;
  EditedFile result_;
  size_t target_ = 0;
};

}  // namespace
}  // namespace kvlens::editing

namespace kvlens {

EditedFile edit_servers(std::vector<Server> servers, std::span<const size_t> targets,
                        std::span<const SettingChange> changes, Engines engines) {
  return editing::Editor(std::move(servers), targets, changes, engines).run();
}

std::string spelling_in(const ServerSyntax& syntax, const std::string& name,
                        ServerSetting::Source source, bool prefers_short) {
  using Source = ServerSetting::Source;
  const ServerOption* option = syntax.option_named(name);
  const std::string undeclared = is_variable_name(name) ? name : "--" + name;
  std::map<Source, std::string_view> best;
  for (const std::string_view spelling :
       option != nullptr ? option->spellings : std::vector<std::string_view>{undeclared}) {
    const Source kind = spelling[0] == '-'           ? Source::flag
                        : is_variable_name(spelling) ? Source::variable
                                                     : Source::key;
    const auto [place, is_new] = best.emplace(kind, spelling);
    if (prefers_short && spelling.size() < place->second.size()) place->second = spelling;
  }
  if (const auto flag = best.find(Source::flag); flag != best.end())
    best.emplace(Source::key, flag->second.substr(flag->second.find_first_not_of('-')));
  return std::string(best[source]);
}

std::vector<std::string> arguments_for(const ServerSyntax& syntax, const SettingChange& change,
                                       bool prefers_short) {
  const std::string flag =
      spelling_in(syntax, change.name, ServerSetting::Source::flag, prefers_short);
  if (flag.empty()) return {};
  std::vector<std::string> arguments{flag};
  const ServerOption* option = syntax.option_named(change.name);
  if (change.values == std::vector<std::string>{"true"} &&
      (option == nullptr || option->takes != ServerOption::Takes::one))
    return arguments;
  arguments.insert(arguments.end(), change.values.begin(), change.values.end());
  return arguments;
}

std::string yaml_value(const ServerSyntax& syntax, const SettingChange& change, bool is_json) {
  static const Regex plain(R"([A-Za-z][\w./-]*\z)");
  const ServerOption* option = syntax.option_named(change.name);
  const bool is_text = option != nullptr && option->role == ServerOption::Role::model;
  std::vector<std::string> values = change.values;
  for (std::string& value : values) {
    const bool is_typed = launch::needs_yaml_quotes(printable(value));
    if (is_typed ? is_text : is_json || !plain.matches_start(printable(value)))
      value = editing::double_quoted(value);
  }
  const bool is_list = option != nullptr && option->takes == ServerOption::Takes::many;
  return is_list ? "[" + joined(values) + "]" : joined(values, " ");
}

}  // namespace kvlens
