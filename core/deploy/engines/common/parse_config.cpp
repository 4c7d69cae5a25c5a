#include "core/deploy/engines/common/parse_config.h"

#include "core/base/regex.h"
#include "core/base/text.h"

namespace kvlens {
namespace {

/// JSON escapes an emoji as two UTF-16 surrogates, and YAML as one code point.
std::string with_yaml_escapes(std::string_view json) {
  static const Regex escape(
      R"(\\(?:u[dD][89abAB][[:xdigit:]]{2}\\u[dD][c-fC-F][[:xdigit:]]{2}|\\))");
  std::string yaml;
  auto rest = json.begin();
  for (const std::string_view pair : escape.find_all(json)) {
    if (pair == R"(\\)") continue;
    const auto bits = [&](size_t at) {
      return std::stoi(std::string(pair.substr(at, 4)), nullptr, 16) & 0x3FF;
    };
    yaml.append(rest, pair.begin()) +=
        fmt::format(R"(\U{:08X})", 0x10000 + (bits(2) << 10) + bits(8));
    rest = pair.end();
  }
  return yaml.append(rest, json.end());
}

}  // namespace

YamlEntry parse_config(const SourceFile& file) {
  const bool has_json_escapes =
      trimmed(file.text).starts_with('{') && file.text.find("\\u") != std::string::npos;
  try {
    return YamlEntry::parse(has_json_escapes ? with_yaml_escapes(file.text) : file.text, file.path);
  } catch (const YamlError& error) {
    // A no-break space after a key makes the rest of the text look like another document.
    if (!error.problem.starts_with("a second document") ||
        file.text.find(":\u00A0") == std::string::npos)
      throw;
    throw YamlError(file.path, error.line, "not valid YAML: the text has no-break spaces");
  }
}

}  // namespace kvlens
