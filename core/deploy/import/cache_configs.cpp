// The short settings of KVTuner, transformers and TensorRT-LLM.

#include <algorithm>

#include "core/base/text.h"
#include "core/deploy/engines/kvtuner.h"
#include "core/deploy/import/importers.h"

namespace kvlens {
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
          "per-head widths cannot be represented: a plan has one codec for each side of a layer");
  }
  return widths_in(heads[0]);
}

}  // namespace

bool import_kvtuner(const Import& import) {
  const std::vector<YamlEntry> layers = import.root.last_members();
  if (layers.empty() || !parse_integer(layers[0].key)) return false;
  if (!has_widths(layers[0]) && std::ranges::none_of(layers[0].last_members(), has_widths))
    return false;

  const bool kivi = names_kivi_mode(*import.root.origin);
  if (!kivi && lower_case(*import.root.origin).find("pertoken") == std::string::npos) {
    import.warn(import.root,
                "KVTuner names its quantizer only in the file's name. This has no 'kivi', so "
                "scales are per token.");
  }
  std::map<int, const YamlEntry*> by_index;
  for (const YamlEntry& layer : layers) {
    const std::optional<int64_t> index = parse_integer(layer.key);
    if (!index || *index < 0 || *index >= kMaxLayers)
      layer.fail(fmt::format("expected a layer's index, from 0, found '{}'", layer.spelling));
    by_index[static_cast<int>(*index)] = &layer;
  }
  std::map<BySide<int>, std::vector<int>> by_widths;
  for (const auto& [index, layer] : by_index) by_widths[widths_in(*layer)].push_back(index);
  for (const auto& [widths, indices] : by_widths) {
    const BySide<Codec> codecs = kvtuner_codecs(kivi, widths);
    import.preset().overrides.push_back({layer_list_of(indices), { codecs.key, codecs.value }});
  }
  std::vector<int> missing;
  for (const LayerShape& layer : import.shape.layers) {
    if (!by_index.contains(layer.index)) missing.push_back(layer.index);
  }
  if (!missing.empty())
    import.warn(
        import.root,
        fmt::format("The file lacks {}, on which KVTuner stops. Here they stay unquantized.",
                    layer_list(missing)));
  if (const auto [last, entry] = *by_index.rbegin(); last >= import.shape.layer_count) {
    import.warn(*entry, fmt::format("The file is for {} layers, and this model has {}.", last + 1,
                                    import.shape.layer_count));
  }
  return true;
}

bool import_transformers(const Import& import) {
  const std::optional<YamlEntry> kind = import.root.find("cache_implementation");
  if (!kind) return false;
  // The other kinds, such as "hybrid" in a model's config, say nothing of quantization.
  if (lower_case(kind->text()) != "quantized") return lower_case(kind->text()) == "dynamic";
  Codec codec = on_both_sides("quanto4").key;
  const std::optional<YamlEntry> config = import.root.find("cache_config");
  for (const YamlEntry& entry : config ? config->last_members() : std::vector<YamlEntry>()) {
    if (entry.key == "nbits")
      codec.bits = entry.choice(std::array<std::string_view, 2>{"2", "4"}) == 0 ? 2 : 4;
    if (entry.key == "q_group_size") codec.group = static_cast<int>(entry.integer(1, kMaxHeadDim));
    if (entry.key == "residual_length")
      codec.batch = static_cast<int>(entry.integer(0, kMaxWaiting));
    if ((entry.key == "backend" && lower_case(entry.text()) != "quanto") ||
        (entry.key.starts_with("axis_") && entry.text() != "0")) {
      entry.fail(fmt::format("{} '{}' cannot be represented; quanto with axis 0 can", entry.key,
                             entry.text()));
    }
  }
  import.set_codecs(*kind, {codec, codec});
  return true;
}

bool import_tensorrt_llm(const Import& import) {
  const std::optional<YamlEntry> cache = import.root.find("kv_cache_config");
  const std::optional<YamlEntry> dtype = cache ? cache->find("dtype") : std::nullopt;
  if (!dtype) return false;
  const std::string name = lower_case(dtype->text());
  if (name != "fp8" && name != "auto")
    dtype->fail(fmt::format("dtype '{}' cannot be represented; auto and fp8 can", dtype->text()));
  const Codec codec = served_fp8(resolve({}, import.shape));
  if (name == "fp8" || codec.has_static_scale()) import.set_codecs(*dtype, {codec, codec});
  return true;
}

}  // namespace kvlens
