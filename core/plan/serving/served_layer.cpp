#include "core/plan/serving/served_layer.h"

#include <algorithm>

#include "core/runtime/codec/staged_layout.h"

namespace kvlens {

std::string why_not_paged(const LayerPlan& layer, Keep keep) {
  if (layer.shape.mla) return "it has multi-head latent attention";
  if (layer.shape.sparse) return "it has sparse attention";
  if (layer.shape.attention.is_chunked) return "it has chunked attention";
  if (layer.ignored) return "";
  if (layer.arithmetic.is_lossy()) return "its attention has 8-bit arithmetic";
  std::string why;
  for_each_codec(layer, [&](Side side, const Codec& codec, const SharedCalibration& /*fit*/) {
    if (layer.stated_bits[side] > 0) why = "its quantizer is not one of KV Lens's";
    if (!codec.is_lossy()) return;
    const Keep own = keep_of(codec, keep);
    if (own.last != keep.last && why.empty())
      why = "its codec has a delay of its own; use keep: {last: N}";
    if (own.group > 1) why = "its codec quantizes several tokens at a time";
  });
  return why;
}

LayerPlan as_served(const LayerPlan& layer, Keep keep) {
  const int64_t window = layer.shape.attention.window;
  const bool reads_codes = layer.is_coded() && (window == 0 || window > keep.last);
  return reads_codes ? layer : LayerPlan{layer.shape, {}};
}

std::vector<HeadRun> head_runs(const LayerPlan& served, int rank, int ranks) {
  const int first = rank * served.shape.kv_heads / ranks;
  const int count = ceil_div(served.shape.kv_heads, ranks);
  std::vector<HeadRun> runs;
  BySide<Codec> previous = served.codecs;
  for (int head = first; head < first + count; ++head) {
    const BySide<Codec> codecs =
        served.has_head_overrides() ? served.of_head(head).codecs : served.codecs;
    if (runs.empty() || codecs != previous) {
      runs.push_back({head, 0, {}});
      for (const Side side : kSides)
        runs.back().row_bytes[side] = block_size(codecs[side], served.shape.dim[side]).bytes;
    }
    ++runs.back().count;
    previous = codecs;
  }
  return runs;
}

TokenSize token_size(const LayerPlan& served, Keep keep, int ranks) {
  TokenSize size;
  for (int rank = 0; rank < (served.has_head_overrides() ? ranks : 1); ++rank) {
    int64_t bytes = 0;
    for (const HeadRun& run : head_runs(served, rank, ranks))
      bytes += int64_t{run.count} * (run.row_bytes.key + run.row_bytes.value);
    size.packed = std::max(size.packed, bytes);
  }
  if (served.has_codec() && keep != Keep())
    size.exact = token_size({served.shape, {}}, {}, ranks).packed;
  return size;
}

}  // namespace kvlens
