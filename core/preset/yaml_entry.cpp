#include "core/preset/yaml_entry.h"

#include <algorithm>
#include <cmath>

#include "core/base/text.h"

namespace kvlens {
namespace {

constexpr size_t kMaxMebibytes = 16;
// With aliases followed, which could otherwise multiply a short file, or never end.
constexpr int kMaxDepth = 32;
constexpr int64_t kMaxValues = int64_t{1} << 21;

int line_of(const YAML::Node& node, int fallback) {
  return node.IsNull() || node.Mark().is_null() ? fallback : node.Mark().line + 1;
}

/// The parser's words do not name these, and the eye does not see them.
std::string_view likely_cause(const std::string& yaml, const std::string& message) {
  if (message.starts_with("unknown escape")) return "; put patterns in single quotes";
  if (yaml.starts_with("```")) return "; remove the Markdown fence";
  if (static const Regex slashes(R"((?m)^\s*//)"); !slashes.find_all(yaml).empty())
    return "; comments start with #, not //";
  if (yaml.find("\n\t") != std::string::npos) return "; indent with spaces, not tabs";
  if (yaml.find("\u00A0") != std::string::npos) return "; the text has no-break spaces";
  return "";
}

bool is_within_limits(const YAML::Node& node, int depth, int64_t& values) {
  if (depth > kMaxDepth || ++values > kMaxValues) return false;
  return std::all_of(node.begin(), node.end(), [&](const auto& child) {
    return is_within_limits(node.IsMap() ? child.second : static_cast<const YAML::Node&>(child),
                            depth + 1, values);
  });
}

}  // namespace

YamlEntry YamlEntry::parse(const std::string& yaml, const std::string& origin) {
  if (yaml.size() > kMaxMebibytes << 20) {
    throw PresetError(origin, 1, fmt::format("a preset may hold {} MiB at most", kMaxMebibytes));
  }
  std::vector<YAML::Node> documents;
  try {
    documents = YAML::LoadAll(yaml);
  } catch (const YAML::Exception& error) {
    throw PresetError(
        origin, std::max(error.mark.line + 1, 1),
        fmt::format("not valid YAML: {}{}", error.msg, likely_cause(yaml, error.msg)));
  }
  const auto is_filled = [](const YAML::Node& document) { return !document.IsNull(); };
  const auto first = std::ranges::find_if(documents, is_filled);
  if (first == documents.end())
    throw PresetError(origin, 1, "this file is empty, so it has no KV settings");
  if (const auto second = std::find_if(first + 1, documents.end(), is_filled);
      second != documents.end()) {
    throw PresetError(origin, line_of(*second, 1),
                      "a second document starts; a file holds one preset");
  }
  if (int64_t values = 0; !is_within_limits(*first, 0, values)) {
    throw PresetError(
        origin, 1,
        fmt::format("a file may hold {} values at most, nested {} deep", kMaxValues, kMaxDepth));
  }
  return {&origin, "the preset", *first, line_of(*first, 1)};
}

std::vector<YamlEntry> YamlEntry::members() const {
  if (!node.IsMap()) fail(key + ": expected keys with values");
  std::vector<YamlEntry> found;
  for (const auto& pair : node) {
    found.push_back({origin, lower_case(pair.first.Scalar()), pair.second,
                     line_of(pair.first, line), pair.first.Scalar()});
  }
  return found;
}

YamlEntry::Map YamlEntry::members(const std::vector<std::string>& known) const {
  if (!node.IsMap()) fail(fmt::format("{}: expected the keys {}", key, joined(known)));
  Map found;
  for (const YamlEntry& entry : node["<<"] ? last_members() : members()) {
    if (std::ranges::count(known, entry.key) == 0) {
      entry.fail(fmt::format("unknown key '{}'; {} takes {}", entry.key, key, joined(known)));
    }
    if (!found.emplace(entry.key, entry).second)
      entry.fail(fmt::format("'{}' is given twice", entry.key));
  }
  return found;
}

std::vector<YamlEntry> YamlEntry::last_members() const {
  std::vector<YamlEntry> found;
  std::map<std::string, size_t> places;
  const auto add = [&](const YamlEntry& entry, bool replaces) {
    const auto [place, is_new] = places.emplace(entry.key, found.size());
    if (is_new) found.push_back(entry);
    if (replaces) found[place->second] = entry;
  };
  for (const YamlEntry& member : node.IsMap() ? members() : std::vector<YamlEntry>()) {
    if (member.key != "<<") add(member, true);
    if (member.key != "<<") continue;
    for (const YamlEntry& base : member.node.IsSequence() ? member.items() : std::vector{member}) {
      for (const YamlEntry& inherited : base.last_members()) add(inherited, false);
    }
  }
  return found;
}

bool YamlEntry::has(std::string_view name) const {
  return std::ranges::count(last_members(), name, &YamlEntry::key) > 0;
}

std::optional<YamlEntry> YamlEntry::find(std::string_view name) const {
  for (const YamlEntry& member : last_members()) {
    if (member.key == name && !member.node.IsNull()) return member;
  }
  return std::nullopt;
}

YamlEntry YamlEntry::at(std::string_view name) const {
  if (const std::optional<YamlEntry> found = find(name)) return *found;
  fail(fmt::format("{}: '{}' is missing", key, name));
}

bool YamlEntry::is_one_value() const {
  return node.IsScalar() || (node.IsSequence() && node.size() == 1 && node[0].IsScalar() &&
                             node.Tag().find(":python/object/apply:") != std::string::npos);
}

std::vector<YamlEntry> YamlEntry::items() const {
  if (!node.IsNull() && !node.IsSequence()) fail(key + ": expected a list");
  std::vector<YamlEntry> found;
  for (const YAML::Node& item : node) found.push_back({origin, key, item, line_of(item, line)});
  return found;
}

std::string YamlEntry::text() const {
  if (!is_one_value()) fail(key + ": expected one value");
  return std::string(trimmed(node.IsScalar() ? node.Scalar() : node[0].Scalar()));
}

std::string YamlEntry::one_line() const {
  std::string content = text();
  if (content.empty() || std::ranges::any_of(content, [](unsigned char c) { return c < ' '; })) {
    fail(key + ": expected one line of text");
  }
  return content;
}

int64_t YamlEntry::integer(int64_t low, int64_t high) const {
  const std::optional<int64_t> value = parse_integer(text());
  if (!value || *value < low || *value > high) {
    fail(fmt::format("{}: expected a whole number from {} to {}, found '{}'", key, low, high,
                     text()));
  }
  return *value;
}

double YamlEntry::real() const {
  // Python writes these into JSON.
  if (text() == "NaN") return NAN;
  if (text().ends_with("Infinity")) return INFINITY;
  double value = 0;
  if (!YAML::convert<double>::decode(YAML::Node(text()), value)) {
    fail(fmt::format("{}: expected a number, found '{}'", key, text()));
  }
  return value;
}

bool YamlEntry::flag() const {
  bool value = false;
  if (!YAML::convert<bool>::decode(YAML::Node(lower_case(text())), value))
    fail(key + ": expected true or false");
  return value;
}

int YamlEntry::choice(std::span<const std::string_view> names) const {
  const auto found = std::ranges::find(names, lower_case(text()));
  if (found != names.end()) return static_cast<int>(found - names.begin());
  fail(fmt::format("unknown {} '{}'; choose {}", key, text(),
                   joined(std::vector<std::string>(names.begin(), names.end()))));
}

void write_text(YAML::Emitter& out, const std::string& text) {
  static const Regex plain(R"((?!(?i:y|n|yes|no|on|off|true|false|null)\z)[A-Za-z][\w .,()-]*\z)");
  if (first_invalid_utf8(text) != std::string::npos || !plain.matches_start(text)) {
    out << YAML::DoubleQuoted;
  }
  out << text;
}

}  // namespace kvlens
