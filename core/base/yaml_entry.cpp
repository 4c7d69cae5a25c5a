#include "core/base/yaml_entry.h"

#include <algorithm>
#include <cmath>

#include "core/base/regex.h"
#include "core/base/text.h"

namespace kvlens {

int YamlEntry::line_of(const YAML::Node& node, int fallback) {
  return node.IsNull() || node.Mark().is_null() ? fallback : node.Mark().line + 1;
}

std::vector<YamlEntry> YamlEntry::members() const {
  if (!node.IsMap()) fail(key + ": expected a mapping of keys to values");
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
      entry.fail(
          fmt::format("unknown key '{}'; {} accepts the keys {}", entry.key, key, joined(known)));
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
    if (member.key != "<<") {
      add(member, true);
      continue;
    }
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
  if (text() == "Infinity") return INFINITY;
  if (text() == "-Infinity") return -INFINITY;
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
