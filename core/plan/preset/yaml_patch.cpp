#include "core/plan/preset/yaml_patch.h"

#include <map>
#include <sstream>
#include <utility>

#include "core/base/text.h"
#include "core/plan/preset/preset_yaml.h"

namespace kvlens {
namespace {

struct Line {
  std::string text;
  std::string key;  // the top-level key that it belongs to; empty for comments and blank lines
};

std::vector<Line> lines_of(const std::string& yaml) {
  static const Regex top_level_key(R"(^\w+(?=\s*:))");
  std::vector<Line> lines;
  std::string key;
  std::istringstream stream(yaml);
  for (std::string text; std::getline(stream, text);) {
    if (const auto found = top_level_key.find_all(text); !found.empty()) key = lower_case(found[0]);
    const bool is_content = !trimmed(text).empty() && !trimmed(text).starts_with('#');
    lines.push_back({text + "\n", is_content ? key : ""});
  }
  return lines;
}

std::map<std::string, std::string> sections_of(const Preset& preset) {
  std::map<std::string, std::string> sections;
  for (const Line& line : lines_of(to_yaml(preset))) sections[line.key] += line.text;
  return sections;
}

std::string patch(const std::string& yaml, const Preset& before, const Preset& after) {
  std::map<std::string, std::string> changes = sections_of(after);
  for (const auto& [key, section] : sections_of(before)) {
    if (changes[key] == section)
      changes.erase(key);  // else it now stands for the new text, or none
  }
  std::string patched;
  for (const Line& line : lines_of(yaml)) {
    const auto change = changes.find(line.key);
    patched += change == changes.end() ? line.text
                                       : comment_in(line.text) + std::exchange(change->second, "");
  }
  for (const auto& [key, section] : changes) patched += section;
  return patched;
}

}  // namespace

// A quote opens a string only at the start of a value, and # opens a comment only after a space.
std::string comment_in(const std::string& line) {
  static const Regex comment(
      R"(^(?:(?:^|[-:,\[{])\s*+(?:'(?:[^']++|'')*+'|"(?:[^"\\]++|\\.)*+")|[^#]|(?<=\S)#)*+\K#.*)");
  if (line.find('#') == std::string::npos) return "";
  const std::vector<std::string_view> found = comment.find_all(line);
  return found.empty() ? "" : std::string(found[0]) + "\n";
}

size_t start_of_long_calibration(const std::string& yaml, const Preset& preset) {
  constexpr std::string_view kKey = "\ncalibration:\n";
  constexpr size_t kLongText = 16384;
  const size_t key = yaml.find(kKey);
  if (key == std::string::npos || yaml.size() - key < kLongText) return yaml.size();
  // As we write it: every line is indented, and each entry spells out its codec.
  size_t codecs = 0;
  for (size_t end = key + kKey.size() - 1; end < yaml.size() - 1; end = yaml.find('\n', end + 1)) {
    const std::string_view line = std::string_view(yaml).substr(end + 1);
    if (!line.starts_with("  ")) return yaml.size();
    codecs += line.starts_with("    codec: {") ? 1 : 0;
  }
  return codecs == preset.calibrations.size() && yaml.find('*', key) == std::string::npos
             ? key + 1
             : yaml.size();
}

std::string with_section(const std::string& yaml, const std::string& other,
                         const std::string& key) {
  std::string section;
  for (const Line& line : lines_of(other)) section += line.key == key ? line.text : "";
  std::string patched;
  for (const Line& line : lines_of(yaml))
    patched += line.key == key ? comment_in(line.text) + std::exchange(section, "") : line.text;
  return section.empty() ? patched : other;
}

std::string patched_yaml(const std::string& yaml, const Preset& before, const Preset& after,
                         std::span<const Preset> bases) {
  if (const size_t tail = start_of_long_calibration(yaml, before);
      tail < yaml.size() && before.calibrations == after.calibrations) {
    Preset bare_before = before;
    Preset bare_after = after;
    bare_before.calibrations = bare_after.calibrations = {};
    return patched_yaml(yaml.substr(0, tail), bare_before, bare_after, bases) + yaml.substr(tail);
  }
  try {
    std::string patched = patch(yaml, before, after);
    if (parse_preset(patched, before.name + ".yaml", bases) == after) return patched;
  } catch (const InputError&) {  // an anchor went with its section, say
  }
  return to_yaml(after);
}

}  // namespace kvlens
