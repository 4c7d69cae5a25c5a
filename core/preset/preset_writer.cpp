#include <yaml-cpp/yaml.h>

#include "core/base/text.h"
#include "core/preset/preset_yaml.h"

namespace kvlens {
namespace {

/// Quotes whatever another YAML reader could take for a number, a date, a flag or null.
void write_text(YAML::Emitter& out, const std::string& text) {
  static const Regex plain(R"((?!(?i:y|n|yes|no|on|off|true|false|null)\z)[A-Za-z][\w .,()-]*\z)");
  if (first_invalid_utf8(text) != std::string::npos || !plain.matches_start(text)) {
    out << YAML::DoubleQuoted;
  }
  out << text;
}

void write_codec(YAML::Emitter& out, Side side, const Codec& codec) {
  out << YAML::Key << std::string(name_of(side)) << YAML::Value;
  if (!codec.is_lossy()) {
    out << "none";
    return;
  }
  out << YAML::BeginMap << "code" << std::string(name_of(codec.code)) << "bits" << codec.bits
      << "scale" << std::string(name_of(codec.scale));
  if (codec.rotation != Rotation::none) out << "rotation" << std::string(name_of(codec.rotation));
  if (codec.sign_seed) out << "sign_seed" << *codec.sign_seed;
  if (codec.norm_correction) out << "norm_correction" << true;
  out << YAML::EndMap;
}

void write_layers(YAML::Emitter& out, const char* key, const LayerList& layers) {
  out << key << YAML::Flow << YAML::BeginSeq;
  for (const LayerSelector& selector : layers) {
    if (selector.is_pattern()) out << YAML::SingleQuoted;  // keeps backslashes as they are
    out << selector.text();
  }
  out << YAML::EndSeq;
}

}  // namespace

std::string to_yaml(const Preset& preset) {
  YAML::Emitter out;
  out << YAML::BeginMap << "kvlens" << 1 << "name";
  write_text(out, preset.name);
  if (!preset.description.empty()) write_text(out << "description", preset.description);
  for (const Side side : kSides) write_codec(out, side, preset.codecs[side]);
  write_layers(out, "ignore", preset.ignore);
  if (!preset.overrides.empty()) {
    out << "overrides" << YAML::BeginSeq;
    for (const Override& override : preset.overrides) {
      write_layers(out << YAML::BeginMap, "layers", override.layers);
      for (const Side side : kSides) {
        if (const auto& codec = override.codecs[side]) write_codec(out, side, *codec);
      }
      out << YAML::EndMap;
    }
    out << YAML::EndSeq;
  }
  out << "keep" << YAML::Flow << YAML::BeginMap << "first" << preset.keep.first << "last"
      << preset.keep.last << YAML::EndMap << YAML::EndMap;
  return std::string(out.c_str()) + "\n";
}

}  // namespace kvlens
