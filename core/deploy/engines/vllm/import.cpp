// What vLLM makes of its cache settings.

#include <set>

#include "core/base/text.h"
#include "core/deploy/engines/common/server_import.h"
#include "core/deploy/engines/vllm/plugin_flags.h"
#include "core/deploy/engines/vllm/settings.h"
#include "core/deploy/engines/vllm/vllm.h"

namespace kvlens::vllm {
namespace {

/// Each layer has its own dtype in vLLM, also one that reads another layer's cache.
void check_readers(const ImportJob& job, const YamlEntry& list, const std::set<int64_t>& skipped) {
  for (const LayerShape& layer : job.shape.layers) {
    std::vector<LayerIndex> others;
    for (const CacheReader& reader : layer.readers) {
      if (skipped.contains(to_int(reader.index)) != skipped.contains(to_int(layer.index)))
        others.push_back(reader.index);
    }
    if (others.empty()) continue;
    job.warn(list,
             fmt::format("Layer {}'s KV cache is shared with {}, which vLLM would have read it in "
                         "another dtype. Skip all of them or none.",
                         layer.index, layer_list(others)),
             Diagnostic::Kind::about_ignoring);
  }
}

/// vLLM compares each entry, as text, with each layer's index.
void import_skipped(const ImportJob& job, const Server& server, const ServerSetting& list) {
  const std::vector<LayerIndex> implied = matches(job.preset().ignore, job.shape);
  std::set<int64_t> skipped;
  for (const LayerIndex layer : implied) skipped.insert(to_int(layer));
  for (const launch::Traced& value : list.entry.values) {
    const YamlEntry item = server.place(list, value);
    const std::string entry = lower_case(item.text());
    const std::optional<int64_t> index = parse_integer(entry);
    if (entry != "sliding_window" && (!index || *index < 0)) {
      job.warn(item,
               fmt::format("'{}' matches no layer in vLLM, so it skips none. Each entry must be "
                           "one index from 0, not a range, a pattern or a list.",
                           item.text()),
               Diagnostic::Kind::about_ignoring);
      continue;
    }
    const bool is_reader =
        index && *index < job.shape.layer_count &&
        job.shape.mixer_of(static_cast<LayerIndex>(*index)) == Mixer::shared_attention;
    if (!index || (skipped.insert(*index).second && !is_reader))
      job.ignore(item, LayerSelector(index ? std::to_string(*index) : entry));
  }
  check_readers(job, server.place(list), skipped);
}

}  // namespace

void read(const ImportJob& job, const Server& server) {
  if (const ServerSetting* scales = server.find("quantization-param-path")) {
    server.place(*scales).fail(
        "quantization-param-path is not supported: vLLM no longer reads a file of scales");
  }
  if (const YamlEntry calculates = server.value_or("calculate-kv-scales", "false");
      switch_state(calculates.text()) != false) {
    calculates.fail(
        "calculate-kv-scales is not supported: its scales depend on the first batch that is "
        "served");
  }
  const YamlEntry dtype = server.value_or("kv-cache-dtype", "auto");
  if (dtype.text() == kPluginDtype) return read_plugin_plan(job, server);
  adopt_preset(job, dtype, [&] { return preset_of(dtype.text(), job.shape); });
  const ServerSetting* skipped = server.find("kv-cache-dtype-skip-layers");
  if (skipped == nullptr) return;
  import_skipped(job, server, *skipped);
  if (!job.preset().codecs.key.is_lossy())
    job.warn(server.place(*skipped), "The cache is not quantized, so this list does nothing.");
}

}  // namespace kvlens::vllm
