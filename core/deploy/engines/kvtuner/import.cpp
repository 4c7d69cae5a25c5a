// KVTuner's file of bit widths by layer.

#include <algorithm>

#include "core/base/text.h"
#include "core/deploy/engines/common/import_job.h"
#include "core/deploy/engines/kvtuner/kvtuner.h"

namespace kvlens::kvtuner {
namespace {

bool has_widths(const YamlEntry& entry) {
  return entry.has("nbits_key") || entry.has("nbits_value");
}

/// A layer's own widths, or those that all its heads share.
BySide<int> widths_in(const YamlEntry& layer) {
  if (has_widths(layer)) {
    layer.members({"nbits_key", "nbits_value"});
    const auto [least, most] = widths_of(Code::integer, ScaleRule::kvtuner);
    return {static_cast<int>(layer.at("nbits_key").integer(least, most)),
            static_cast<int>(layer.at("nbits_value").integer(least, most))};
  }
  const std::vector<YamlEntry> heads = layer.last_members();
  if (heads.empty() || !std::ranges::all_of(heads, has_widths))
    layer.fail(fmt::format("layer {}: expected nbits_key and nbits_value", layer.key));
  for (const YamlEntry& head : heads) {
    if (widths_in(head) != widths_in(heads[0]))
      head.fail(
          "per-head widths are not supported: all heads of a layer must have the same widths");
  }
  return widths_in(heads[0]);
}

/// Whether there is nothing else in a map of layers, or of heads.
bool holds_only_widths(const YamlEntry& map) {
  const std::vector<YamlEntry> members = map.last_members();
  return !members.empty() && std::ranges::all_of(members, [](const YamlEntry& member) {
    return member.key == "nbits_key" || member.key == "nbits_value" ||
           (parse_integer(member.key) && holds_only_widths(member));
  });
}

}  // namespace

int recognize(const YamlEntry& root, std::string_view /*text*/) {
  return !has_widths(root) && holds_only_widths(root) ? 1 : 0;
}

bool read(const ImportJob& job) {
  const std::vector<YamlEntry> layers = job.root.last_members();
  if (layers.empty() || !parse_integer(layers[0].key)) return false;
  if (!has_widths(layers[0]) && std::ranges::none_of(layers[0].last_members(), has_widths))
    return false;

  const bool kivi = names_kivi_mode(*job.root.origin);
  if (!kivi && lower_case(*job.root.origin).find("pertoken") == std::string::npos) {
    job.warn(job.root,
             "KVTuner chooses its quantizer by the file's name. This name does not contain 'kivi', "
             "so the scales are per token.");
  }
  std::map<LayerIndex, const YamlEntry*> by_index;
  for (const YamlEntry& layer : layers) {
    const std::optional<int64_t> index = parse_integer(layer.key);
    if (!index || *index < 0 || *index >= kMaxLayers)
      layer.fail(fmt::format("expected a layer index (0 or more), found '{}'", layer.spelling));
    by_index[static_cast<LayerIndex>(*index)] = &layer;
  }
  std::map<BySide<int>, std::vector<LayerIndex>> by_widths;
  for (const auto& [index, layer] : by_index) by_widths[widths_in(*layer)].push_back(index);
  for (const auto& [widths, indices] : by_widths) {
    const BySide<Codec> codecs = codecs_for(kivi, widths);
    job.preset().overrides.push_back({layer_list_of(indices), {codecs.key, codecs.value}});
  }
  std::vector<LayerIndex> missing;
  for (const LayerShape& layer : job.shape.layers) {
    if (!by_index.contains(layer.index)) missing.push_back(layer.index);
  }
  if (!missing.empty())
    job.warn(
        job.root,
        fmt::format(
            "The file lacks {}, so KVTuner would fail. KV Lens leaves missing layers unquantized.",
            layer_list(missing)));
  if (const auto [last, entry] = *by_index.rbegin(); to_int(last) >= job.shape.layer_count) {
    job.warn(*entry, fmt::format("The file is for {} layers, and this model has {}.",
                                 to_int(last) + 1, job.shape.layer_count));
  }
  return true;
}

}  // namespace kvlens::kvtuner
