// The file of `vllm serve --config`.

#include "core/deploy/engines/vllm.h"

#include <algorithm>
#include <set>

#include "core/base/text.h"
#include "core/deploy/import/importers.h"
#include "core/plan/preset/preset_library.h"

namespace kvlens {
namespace {

std::optional<YamlEntry> flag_named(const YamlEntry& root, const std::string& name) {
  std::optional<YamlEntry> found;
  for (const YamlEntry& member : root.last_members()) {
    if (replace_all(member.key, "_", "-") == name && !member.node.IsNull()) found.emplace(member);
  }
  return found;
}

void import_dtype(const Import& import, const YamlEntry& at, std::string dtype) {
  const Plan model = resolve({}, import.shape);
  if (dtype == "fp8_e4m3" || (dtype == "auto" && model.kv_scheme != KvScheme::none)) dtype = "fp8";
  if (dtype == "auto" || dtype == "float16" || dtype == "bfloat16") return;
  if (std::ranges::count(kVllmDtypes, dtype) == 0) {
    at.fail(fmt::format("kv-cache-dtype '{}' cannot be represented; these can: auto, {}", at.text(),
                        joined(std::vector<std::string>(kVllmDtypes.begin(), kVllmDtypes.end()))));
  }
  const Preset& builtin = *find_builtin(dtype, import.shape);
  import.set_codecs(
      at, dtype == "fp8" ? BySide<Codec>{served_fp8(model), served_fp8(model)} : builtin.codecs);
  import.preset().ignore = builtin.ignore;
  if (import.preset().codecs.key.has_static_scale()) {
    import.warn(at,
                "vLLM will use this checkpoint's own scales. Load them, or stand-ins are "
                "calibrated on the capture.");
  }
}

/// vLLM compares each entry, as text, with each layer's index.
void import_skipped(const Import& import, const YamlEntry& list) {
  const std::vector<int> implied = matches(import.preset().ignore, import.shape);
  std::set<int64_t> skipped(implied.begin(), implied.end());
  for (const YamlEntry& item : list.one_or_more()) {
    const std::string entry = lower_case(item.text());
    const std::optional<int64_t> index = parse_integer(entry);
    if (entry != "sliding_window" && (!index || *index < 0)) {
      import.warn(item,
                  fmt::format("'{}' matches no layer in vLLM, which takes no ranges, patterns, "
                              "negative indices or lists in one entry. So it skips none here.",
                              item.text()),
                  Finding::Kind::about_ignoring);
      continue;
    }
    if (!index || skipped.insert(*index).second)
      import.ignore(item, LayerSelector(index ? std::to_string(*index) : entry));
  }
}

}  // namespace

bool import_vllm(const Import& import) {
  const std::optional<YamlEntry> dtype = flag_named(import.root, "kv-cache-dtype");
  const std::optional<YamlEntry> skipped = flag_named(import.root, "kv-cache-dtype-skip-layers");
  if (!dtype && !skipped) return false;
  if (const auto scales = flag_named(import.root, "quantization-param-path")) {
    scales->fail(
        "quantization-param-path cannot be represented: SGLang's file of scales is only written, "
        "not read");
  }
  if (const auto calculates = flag_named(import.root, "calculate-kv-scales");
      calculates && calculates->flag()) {
    calculates->fail(
        "calculate-kv-scales cannot be represented: its scales depend on the first batch that is "
        "served");
  }
  import_dtype(import, dtype.value_or(import.root), dtype ? lower_case(dtype->text()) : "auto");
  if (skipped) import_skipped(import, *skipped);
  if (skipped && !import.preset().codecs.key.is_lossy())
    import.warn(*skipped, "The cache is not quantized, so this list does nothing.");
  return true;
}

}  // namespace kvlens
