#include <algorithm>
#include <filesystem>
#include <limits>
#include <set>

#include "core/base/files.h"
#include "core/base/text.h"
#include "core/plan/preset/calibration_yaml.h"
#include "core/plan/preset/codec_yaml.h"
#include "core/plan/preset/model_identity_yaml.h"
#include "core/plan/preset/spellings.h"

namespace kvlens {
namespace {

constexpr int kVersion = 1;

void check_version(const YamlEntry& whole) {
  for (const YamlEntry& entry : whole.node.IsMap() ? whole.members() : std::vector<YamlEntry>()) {
    if (entry.key != "kvlens") continue;
    const int64_t version = entry.integer(1, std::numeric_limits<int>::max());
    if (version == kVersion) return;
    entry.fail(
        fmt::format("this preset has format version {}, but this KV Lens reads up to version {}; "
                    "update KV Lens",
                    version, kVersion));
  }
  whole.fail("not a KV Lens preset: it has no 'kvlens: 1'");
}

Keep read_keep(const YamlEntry& map) {
  Keep keep;
  if (map.node.IsNull()) return keep;
  for (const auto& [key, entry] : map.members({"first", "last"})) {
    (key == "first" ? keep.first : keep.last) = entry.integer(0, kMaxTokens);
  }
  return keep;
}

std::vector<int> read_heads(const YamlEntry& list) {
  std::set<int> heads;
  for (const YamlEntry& item : list.one_or_more())
    heads.insert(static_cast<int>(item.integer(0, kMaxHeads - 1)));
  if (heads.empty()) list.fail("heads: list at least one KV head, or leave out this key for all");
  return {heads.begin(), heads.end()};
}

class Reader {
 public:
  Reader(std::span<const Preset> bases, SourceLines& lines, FitFiles files)
      : bases_(bases), lines_(lines), files_(files) {}

  Preset preset(const YamlEntry& whole) {
    check_version(whole);
    const YamlEntry::Map found =
        whole.members({"kvlens", "name", "description", "tuned_for", "target", "base", "key",
                       "value", "attention", "ignore", "overrides", "keep", "calibration"});
    if (std::ranges::none_of(std::array{"base", "key", "value", "attention", "overrides"},
                             [&](const char* key) { return found.contains(key); })) {
      whole.fail("the preset has no KV settings; add 'base', 'key' or 'value'");
    }
    Preset preset = found.contains("base") ? base(found.at("base")) : Preset();
    preset.name = std::filesystem::path(*whole.origin).stem();
    preset.description.clear();
    for (const auto& [key, entry] : found) {
      if (key == "name") preset.name = entry.one_line();
      if (key == "description" && !entry.node.IsNull()) preset.description = entry.text();
      if (key == "tuned_for") preset.tuned_for = read_model_identity(entry);
      if (key == "target") preset.target = lower_case(entry.one_line());
      if (key == "key") preset.codecs.key = read_codec(entry, Side::key, bases_);
      if (key == "value") preset.codecs.value = read_codec(entry, Side::value, bases_);
      if (key == "attention") preset.arithmetic = read_arithmetic(entry);
      if (key == "ignore") preset.ignore = layers(entry);
      if (key == "overrides") preset.overrides = overrides(entry);
      if (key == "keep") preset.keep = read_keep(entry);
    }
    if (found.contains("calibration"))
      preset.calibrations =
          read_calibrations(found.at("calibration"), preset.codecs, bases_, lines_, files_);
    for (const Side side : kSides) {
      for (const std::string& key :
           {std::string("overrides"), std::string("base"), std::string(name_of(side))}) {
        if (found.contains(key)) lines_.codec[side] = found.at(key).line;
      }
    }
    return preset;
  }

 private:
  Preset base(const YamlEntry& entry) const {
    const auto spelled = std::ranges::find(bases_, our_spelling(entry.text()), &Preset::name);
    if (spelled != bases_.end()) return *spelled;
    std::vector<std::string_view> names;
    for (const Preset& preset : bases_) names.push_back(preset.name);
    return bases_[entry.choice(names)];
  }

  LayerList layers(const YamlEntry& entry) {
    LayerList list;
    for (const YamlEntry& item : entry.one_or_more()) {
      const std::string written = item.text();
      for (LayerSelector& selector : item.at_line([&] { return parse_layer_list(written); })) {
        lines_.selectors.emplace(selector.text(), item.line);
        item.at_line([&] { selectors_.add(selector); });
        list.push_back(std::move(selector));
      }
    }
    return list;
  }

  std::vector<Override> overrides(const YamlEntry& list) {
    std::vector<Override> all;
    for (const YamlEntry& item : list.items()) {
      const YamlEntry::Map found = item.members({"layers", "heads", "key", "value", "attention"});
      if (!found.contains("layers") || found.size() == 1 + found.count("heads")) {
        item.fail("an override needs 'layers', and at least one of 'key', 'value' and 'attention'");
      }
      Override& override = all.emplace_back(Override{layers(found.at("layers")), {}});
      for (const Side side : kSides) {
        const auto entry = found.find(std::string(name_of(side)));
        if (entry != found.end()) override.codecs[side] = read_codec(entry->second, side, bases_);
      }
      if (found.contains("attention")) override.arithmetic = read_arithmetic(found.at("attention"));
      if (found.contains("heads")) override.heads = read_heads(found.at("heads"));
      if (override.arithmetic && !override.heads.empty())
        found.at("attention")
            .fail("'attention' is set for whole layers, so it cannot go with 'heads'");
    }
    return all;
  }

  std::span<const Preset> bases_;
  SourceLines& lines_;
  FitFiles files_;
  SelectorCount selectors_;
};

}  // namespace

FileKind preset_kind() {
  return {"a KV Lens preset", [](const std::filesystem::path& path) {
            const std::string origin = path;
            return YamlEntry::parse(read_text(path), origin).has("kvlens");
          }};
}

Preset parse_preset(const std::string& yaml, const std::string& origin,
                    std::span<const Preset> bases, SourceLines* lines, FitFiles files) {
  SourceLines unwanted;
  return Reader(bases, lines != nullptr ? *lines : unwanted, files)
      .preset(YamlEntry::parse(yaml, origin));
}

}  // namespace kvlens
