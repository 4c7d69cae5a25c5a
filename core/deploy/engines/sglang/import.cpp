// What SGLang makes of its cache settings, and its file of scales.

#include <algorithm>

#include "core/base/files.h"
#include "core/deploy/engines/common/server_import.h"
#include "core/deploy/engines/sglang/settings.h"
#include "core/deploy/engines/sglang/sglang.h"

namespace kvlens::sglang {
namespace {

/// {"kv_cache": {"scaling_factor": {RANK: {LAYER: SCALE}}}}
std::optional<YamlEntry> ranks_in(const YamlEntry& root) {
  const std::optional<YamlEntry> cache = root.find("kv_cache");
  return cache ? cache->find("scaling_factor") : std::nullopt;
}

/// Keys and values share each layer's scale.
void import_scales(const ImportJob& job, const YamlEntry& root, const YamlEntry& ranks) {
  constexpr int64_t kMaxIndex = 65535;
  if (const YamlEntry dtype = root.at("kv_cache").at("dtype"); dtype.text() != "float8_e4m3fn")
    dtype.fail(fmt::format("SGLang loads only scales for float8_e4m3fn, not for {}", dtype.text()));
  const BySide<Codec> codecs = on_both_sides("fp8_tensor");
  Calibration scales{.codec = codecs.key, .source = std::filesystem::path(*root.origin).filename()};
  SourceLines& lines = job.result.lines;
  bool ranks_differ = false;
  for (const YamlEntry& rank : ranks.members()) {
    for (const YamlEntry& layer : rank.members()) {
      const YamlEntry key{layer.origin, "a layer's index", YAML::Node(layer.key), layer.line};
      const LayerIndex index{static_cast<int>(key.integer(0, kMaxIndex))};
      const auto scale = static_cast<float>(std::clamp(layer.real(), -1e38, 1e38));
      std::vector<float>& kept = scales.layers[index].scale;
      ranks_differ = ranks_differ || (!kept.empty() && kept[0] != scale);
      kept.resize(1, scale);
      kept[0] = std::max(kept[0], scale);
      for (const Side side : kSides) lines.scales[side].emplace(index, layer.line);
    }
  }
  if (ranks_differ)
    job.warn(ranks,
             "The GPUs have different scales. KV Lens uses the largest of each layer for all its "
             "heads.");
  job.preset().codecs = codecs;
  job.preset().calibrations.clear();
  for (const Side side : kSides) {
    scales.side = side;
    job.preset().calibrations.emplace_back(scales);
  }
  lines.calibration = {ranks.line, ranks.line};
  lines.scales_file = *root.origin;
}

void load_scales(const ImportJob& job, const YamlEntry& at) {
  const std::string path = job.beside(at.text());
  if (std::error_code error; std::filesystem::file_size(path, error) == 0 || error) {
    return job.warn(at, fmt::format("The scale file {} is not here, so KV Lens uses a scale of 1, "
                                    "as SGLang does without it.",
                                    at.text()));
  }
  const YamlEntry root = YamlEntry::parse(read_text(path), path);
  const std::optional<YamlEntry> ranks = ranks_in(root);
  if (!ranks) root.fail("this is not a scale file of SGLang: it has no kv_cache.scaling_factor");
  const int gpus = job.result.server.value().sizes.gpus.value_or(1);
  if (std::ssize(ranks->members()) == gpus) return import_scales(job, root, *ranks);
  job.warn(at, fmt::format("The scales are for a tp-size of {}, but the server's is {}. SGLang "
                           "then uses a scale of 1.",
                           ranks->members().size(), gpus));
}

}  // namespace

void read(const ImportJob& job, const Server& server) {
  const YamlEntry dtype = server.value_or("kv-cache-dtype", "auto");
  adopt_preset(job, dtype, [&] { return preset_of(dtype.text(), job.shape); });
  const ServerSetting* scales = server.find("quantization-param-path");
  if (scales == nullptr) return;
  if (dtype.text() == "fp8_e4m3") return load_scales(job, server.place(*scales));
  job.warn(server.place(*scales),
           "The cache is not fp8_e4m3, so KV Lens does not use these scales.");
}

bool read_scale_file(const ImportJob& job) {
  const std::optional<YamlEntry> ranks = ranks_in(job.root);
  if (!ranks) return false;
  import_scales(job, job.root, *ranks);
  job.result.lines.codec = job.result.lines.calibration;
  const auto gpus = static_cast<int>(std::clamp<size_t>(ranks->members().size(), 1, kMaxRanks));
  job.result.server = {.sizes = {.gpus = gpus}, .engine = std::string(kSglang.name)};
  return true;
}

}  // namespace kvlens::sglang
