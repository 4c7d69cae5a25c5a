#pragma once

#include <filesystem>

#include "core/base/yaml_entry.h"
#include "core/deploy/engines/common/imported.h"

namespace kvlens {

/// A file that is being imported, and the result so far.
struct ImportJob {
  /// What takes work for each layer, and so is limited.
  struct Counts {
    SelectorCount selectors;
    int module_patterns = 0;
  };
  static constexpr size_t kMaxDiagnostics = 4096;

  const YamlEntry& root;
  const ModelShape& shape;
  Imported& result;
  Counts& counts;

  Preset& preset() const { return result.preset; }
  /// A file in the same folder.
  std::filesystem::path beside(std::string_view name) const {
    return std::filesystem::path(*root.origin).parent_path() / name;
  }
  void warn(const YamlEntry& at, std::string text,
            Diagnostic::Kind kind = Diagnostic::Kind::warning) const {
    if (result.diagnostics.size() == kMaxDiagnostics)
      at.fail(fmt::format("this file has too many findings; the limit is {}", kMaxDiagnostics));
    result.diagnostics.push_back({*at.origin, at.line, std::move(text), kind});
  }
  void set_codecs(const YamlEntry& at, const BySide<Codec>& codecs) const {
    preset().codecs = codecs;
    result.lines.codec = {at.line, at.line};
  }
  /// Holds the list to the limits of a preset, so that it opens again once it is saved.
  void add_to(LayerList& list, const YamlEntry& at, const LayerSelector& selector) const {
    at.at_line([&] { counts.selectors.add(selector); });
    list.push_back(selector);
  }
  void ignore(const YamlEntry& at, const LayerSelector& selector) const {
    add_to(preset().ignore, at, selector);
    if (*at.origin == *root.origin) result.lines.selectors.emplace(selector.text(), at.line);
  }
};

}  // namespace kvlens
