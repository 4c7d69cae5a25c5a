#include <yaml-cpp/yaml.h>

#include <algorithm>
#include <filesystem>
#include <limits>
#include <map>

#include "core/base/text.h"
#include "core/codec/codec_table.h"
#include "core/preset/preset_yaml.h"

namespace kvlens {
namespace {

constexpr int kVersion = 1;
constexpr size_t kMaxBytes = size_t{1} << 20;
constexpr size_t kMaxSelectors = 16384;  // aliases could otherwise multiply a short file

/// A value with the line of its key, since an empty value has no line of its own.
struct Entry {
  std::string key;
  YAML::Node node;
  int line;
};
using Entries = std::map<std::string, Entry>;

int line_of(const YAML::Node& node, int fallback) {
  return node.IsNull() || node.Mark().is_null() ? fallback : node.Mark().line + 1;
}

class Reader {
 public:
  Reader(const std::string& origin, std::span<const Preset> bases)
      : origin_(origin), bases_(bases) {}

  Preset preset(const YAML::Node& root) {
    const Entry whole{"the preset", root, line_of(root, 1)};
    check_version(whole);
    const Entries found = entries(whole, {"kvlens", "name", "description", "base", "key", "value",
                                          "ignore", "overrides", "keep"});
    if (!found.contains("base") && !found.contains("key") && !found.contains("value") &&
        !found.contains("overrides")) {
      fail(whole, "the preset has no KV settings; give it a base, a key or a value");
    }
    Preset preset = found.contains("base") ? base(found.at("base")) : Preset();
    preset.name = std::filesystem::path(origin_).stem();
    preset.description.clear();
    for (const auto& [key, entry] : found) {
      if (key == "name") preset.name = one_line(entry);
      if (key == "description" && !entry.node.IsNull()) preset.description = text(entry);
      if (key == "key") preset.codecs.key = codec(entry, Side::key);
      if (key == "value") preset.codecs.value = codec(entry, Side::value);
      if (key == "ignore") preset.ignore = layers(entry);
      if (key == "overrides") preset.overrides = overrides(entry);
      if (key == "keep") preset.keep = keep(entry);
    }
    return preset;
  }

 private:
  [[noreturn]] void fail(const Entry& entry, const std::string& problem) const {
    throw PresetError(origin_, entry.line, problem);
  }

  /// Runs a check that knows nothing of files, and gives its error a line.
  template <typename Check>
  auto at_line(const Entry& entry, Check check) const {
    try {
      return check();
    } catch (const InputError& error) {
      fail(entry, fmt::format("{}: {}", entry.key, error.what()));
    }
  }

  void check_version(const Entry& whole) const {
    if (whole.node.IsMap()) {
      for (const auto& pair : whole.node) {
        if (lower_case(pair.first.Scalar()) != "kvlens") continue;
        const Entry entry{"kvlens", pair.second, line_of(pair.first, whole.line)};
        const int64_t version = integer(entry, 1, std::numeric_limits<int>::max());
        if (version == kVersion) return;
        fail(entry, fmt::format("this preset has format {}; update KV Lens, which reads {}",
                                version, kVersion));
      }
    }
    fail(whole, "not a KV Lens preset: it has no 'kvlens: 1'");
  }

  Entries entries(const Entry& map, const std::vector<std::string>& known) const {
    if (!map.node.IsMap())
      fail(map, fmt::format("{}: expected the keys {}", map.key, joined(known)));
    Entries found;
    for (const auto& pair : map.node) {
      const Entry entry{lower_case(pair.first.Scalar()), pair.second,
                        line_of(pair.first, map.line)};
      if (std::ranges::count(known, entry.key) == 0) {
        fail(entry, fmt::format("unknown key '{}'; {} takes {}", pair.first.Scalar(), map.key,
                                joined(known)));
      }
      if (!found.emplace(entry.key, entry).second) {
        fail(entry, fmt::format("'{}' is given twice", entry.key));
      }
    }
    return found;
  }

  std::vector<Entry> items(const Entry& list) const {
    if (!list.node.IsNull() && !list.node.IsSequence()) fail(list, list.key + ": expected a list");
    std::vector<Entry> found;
    for (const YAML::Node& item : list.node) {
      found.push_back({list.key, item, line_of(item, list.line)});
    }
    return found;
  }

  std::string text(const Entry& entry) const {
    if (!entry.node.IsScalar()) fail(entry, entry.key + ": expected one value");
    return std::string(trimmed(entry.node.Scalar()));
  }

  std::string one_line(const Entry& entry) const {
    std::string line = text(entry);
    if (line.empty() || std::ranges::any_of(line, [](unsigned char c) { return c < ' '; })) {
      fail(entry, entry.key + ": expected one line of text");
    }
    return line;
  }

  int64_t integer(const Entry& entry, int64_t low, int64_t high) const {
    const std::optional<int64_t> value = parse_integer(text(entry));
    if (!value || *value < low || *value > high) {
      fail(entry, fmt::format("{}: expected a whole number from {} to {}, found '{}'", entry.key,
                              low, high, text(entry)));
    }
    return *value;
  }

  bool flag(const Entry& entry) const {
    bool value = false;
    if (!YAML::convert<bool>::decode(entry.node, value)) {
      fail(entry, entry.key + ": expected true or false");
    }
    return value;
  }

  template <typename Choice, size_t Count>
  Choice choice(const Entry& entry, const std::array<Choice, Count>& choices) const {
    std::vector<std::string> names;
    for (const Choice option : choices) {
      if (name_of(option) == lower_case(text(entry))) return option;
      names.emplace_back(name_of(option));
    }
    fail(entry, fmt::format("unknown {} '{}'; choose {}", entry.key, text(entry), joined(names)));
  }

  const Preset* find_base(const Entry& entry) const {
    const auto found = std::ranges::find(bases_, lower_case(text(entry)), &Preset::name);
    return found == bases_.end() ? nullptr : &*found;
  }

  Preset base(const Entry& entry) const {
    if (const Preset* found = find_base(entry)) return *found;
    std::vector<std::string> names;
    for (const Preset& preset : bases_) names.push_back(preset.name);
    fail(entry, fmt::format("unknown base '{}'; choose {}", text(entry), joined(names)));
  }

  Codec codec(const Entry& entry, Side side) const {
    if (entry.node.IsMap()) return spelled_codec(entry);
    if (const auto named = find_codec(lower_case(text(entry)))) return *named;
    if (const Preset* preset = find_base(entry)) return preset->codecs[side];
    fail(entry, fmt::format("unknown codec '{}'; choose none, fp8, fp8_absmax, intN_minmax, "
                            "intN_absmax, lloydN or lloydN_nc, with the bits for N",
                            text(entry)));
  }

  Codec spelled_codec(const Entry& map) const {
    const Entries found =
        entries(map, {"code", "bits", "scale", "rotation", "sign_seed", "norm_correction"});
    if (!found.contains("code")) fail(map, map.key + ": 'code' is missing");
    Codec codec{.code = choice(found.at("code"), kCodes)};
    const CodeTraits traits = traits_of(codec.code);
    if (traits.min_bits < traits.max_bits && !found.contains("bits")) {
      fail(map, map.key + ": 'bits' is missing");
    }
    codec.bits = traits.min_bits;
    codec.scale = traits.scales.front();
    for (const auto& [key, entry] : found) {
      if (key == "bits")
        codec.bits = static_cast<int>(integer(entry, traits.min_bits, traits.max_bits));
      if (key == "scale") codec.scale = choice(entry, kScaleRules);
      if (key == "rotation") codec.rotation = choice(entry, kRotations);
      if (key == "norm_correction") codec.norm_correction = flag(entry);
      if (key == "sign_seed" && !entry.node.IsNull()) {
        codec.sign_seed = static_cast<uint32_t>(integer(entry, 0, kMaxSignSeed));
      }
    }
    at_line(map, [&] { validate(codec); });
    return codec;
  }

  LayerList layers(const Entry& entry) {
    LayerList list;
    for (const Entry& item : entry.node.IsScalar() ? std::vector{entry} : items(entry)) {
      const std::string written = text(item);
      for (LayerSelector& selector : at_line(item, [&] { return parse_layer_list(written); })) {
        list.push_back(std::move(selector));
        if (++selectors_ > kMaxSelectors) {
          fail(item, fmt::format("a preset may name layers {} times at most", kMaxSelectors));
        }
      }
    }
    return list;
  }

  std::vector<Override> overrides(const Entry& list) {
    std::vector<Override> all;
    for (const Entry& item : items(list)) {
      const Entries found = entries(item, {"layers", "key", "value"});
      if (!found.contains("layers") || found.size() == 1) {
        fail(item, "an override needs layers, and a key or a value");
      }
      Override& override = all.emplace_back(Override{layers(found.at("layers")), {}});
      for (const Side side : kSides) {
        const auto entry = found.find(std::string(name_of(side)));
        if (entry != found.end()) override.codecs[side] = codec(entry->second, side);
      }
    }
    return all;
  }

  Keep keep(const Entry& map) const {
    Keep keep;
    if (map.node.IsNull()) return keep;
    for (const auto& [key, entry] : entries(map, {"first", "last"})) {
      (key == "first" ? keep.first : keep.last) = integer(entry, 0, kMaxTokens);
    }
    return keep;
  }

  const std::string& origin_;
  std::span<const Preset> bases_;
  size_t selectors_ = 0;
};

/// The parser's words do not name these, and the eye does not see them.
std::string_view likely_cause(const std::string& yaml, const std::string& message) {
  if (message.starts_with("unknown escape")) return "; put patterns in single quotes";
  if (yaml.find("\n\t") != std::string::npos) return "; indent with spaces, not tabs";
  if (yaml.find("\u00A0") != std::string::npos) return "; the text has no-break spaces";
  return "";
}

}  // namespace

Preset parse_preset(const std::string& yaml, const std::string& origin,
                    std::span<const Preset> bases) {
  if (yaml.size() > kMaxBytes) throw PresetError(origin, 1, "a preset may hold 1 MiB at most");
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
  if (first == documents.end()) throw PresetError(origin, 1, "the preset is empty");
  if (const auto second = std::find_if(first + 1, documents.end(), is_filled);
      second != documents.end()) {
    throw PresetError(origin, line_of(*second, 1),
                      "a second document starts; a file holds one preset");
  }
  return Reader(origin, bases).preset(*first);
}

}  // namespace kvlens
