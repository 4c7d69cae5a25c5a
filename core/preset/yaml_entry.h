#pragma once

#include <yaml-cpp/yaml.h>

#include <map>
#include <span>
#include <string>
#include <vector>

#include "core/preset/preset_yaml.h"

namespace kvlens {

/// A value in a YAML document, with the line of its key, since an empty value has no line of its
/// own. Whatever fails throws `PresetError`.
struct YamlEntry {
  using Map = std::map<std::string, YamlEntry>;

  /// The one document in `yaml`. `origin` must outlive the entries.
  static YamlEntry parse(const std::string& yaml, const std::string& origin);

  /// Keys come in lower case, in the order of the text.
  std::vector<YamlEntry> members() const;
  /// The same by key, each of which must be known.
  Map members(const std::vector<std::string>& known) const;
  std::vector<YamlEntry> items() const;

  std::string text() const;
  std::string one_line() const;
  int64_t integer(int64_t low, int64_t high) const;
  /// May be infinite or NaN.
  double real() const;
  bool flag() const;
  /// The index of the value among `names`.
  int choice(std::span<const std::string_view> names) const;

  [[noreturn]] void fail(const std::string& problem) const {
    throw PresetError(*origin, line, problem);
  }

  /// Runs a check that knows nothing of files, and gives its error a line.
  template <typename Check>
  auto at_line(Check check) const {
    try {
      return check();
    } catch (const InputError& error) {
      fail(fmt::format("{}: {}", key, error.what()));
    }
  }

  const std::string* origin;
  std::string key;
  YAML::Node node;
  int line;
};

/// Quotes whatever another YAML reader could take for a number, a date, a flag or null.
void write_text(YAML::Emitter& out, const std::string& text);

}  // namespace kvlens
