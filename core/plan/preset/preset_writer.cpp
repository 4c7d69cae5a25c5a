#include "core/plan/preset/calibration_yaml.h"
#include "core/plan/preset/codec_yaml.h"
#include "core/plan/preset/model_identity_yaml.h"

namespace kvlens {
namespace {

void write_layers(YAML::Emitter& out, const char* key, const LayerList& layers) {
  out << key << YAML::Flow << YAML::BeginSeq;
  for (const LayerSelector& selector : layers) {
    if (selector.is_pattern()) out << YAML::SingleQuoted;  // keeps backslashes as they are
    out << selector.text();
  }
  out << YAML::EndSeq;
}

}  // namespace

std::string to_yaml(const Preset& preset, const std::string& fit_file) {
  YAML::Emitter out;
  out << YAML::BeginMap << "kvlens" << 1 << "name";
  write_text(out, preset.name);
  if (!preset.description.empty()) write_text(out << "description", preset.description);
  if (preset.tuned_for) write_model_identity(out << "tuned_for", *preset.tuned_for);
  if (!preset.target.empty()) write_text(out << "target", preset.target);
  for (const Side side : kSides)
    write_codec(out << std::string(name_of(side)), preset.codecs[side]);
  if (preset.arithmetic.is_lossy()) write_arithmetic(out << "attention", preset.arithmetic);
  write_layers(out, "ignore", preset.ignore);
  if (!preset.overrides.empty()) {
    out << "overrides" << YAML::BeginSeq;
    for (const Override& override : preset.overrides) {
      write_layers(out << YAML::BeginMap, "layers", override.layers);
      if (!override.heads.empty()) out << "heads" << YAML::Flow << override.heads;
      for (const Side side : kSides) {
        if (const auto& codec = override.codecs[side])
          write_codec(out << std::string(name_of(side)), *codec);
      }
      if (override.arithmetic) write_arithmetic(out << "attention", *override.arithmetic);
      out << YAML::EndMap;
    }
    out << YAML::EndSeq;
  }
  out << "keep" << YAML::Flow << YAML::BeginMap << "first" << preset.keep.first << "last"
      << preset.keep.last << YAML::EndMap;
  if (!preset.calibrations.empty())
    write_calibrations(out << "calibration", preset.calibrations, fit_file);
  out << YAML::EndMap;
  return std::string(out.c_str()) + "\n";
}

}  // namespace kvlens
