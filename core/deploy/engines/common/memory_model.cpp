#include "core/deploy/engines/common/memory_model.h"

#include <fmt/core.h>

#include <algorithm>

#include "core/base/text.h"
#include "core/deploy/engines/common/server_syntax.h"
#include "core/plan/preset/footprint.h"

namespace kvlens {

std::string_view MemoryJob::text(const std::string& flag) const {
  const auto found = flags.find(flag);
  return found != flags.end() ? found->second : std::string_view();
}

std::optional<bool> MemoryJob::is_on(const std::string& flag) const {
  if (flags.contains(flag)) return switch_state(text(flag)).value_or(true);
  if (!flags.contains("no-" + flag)) return std::nullopt;
  return !switch_state(text("no-" + flag)).value_or(true);
}

std::optional<int> MemoryJob::dtype_bytes(const std::string& flag) const {
  const std::string_view dtype = text(flag);
  if (dtype == "float32") return 4;
  if (dtype == "float16" || dtype == "bfloat16") return 2;
  return dtype == "int8" || dtype.starts_with("fp8") ? std::optional(1) : std::nullopt;
}

std::optional<int64_t> MemoryJob::count(const std::string& flag) const {
  const std::optional<int64_t> value = parse_count(text(flag));
  return value && *value >= 1 && *value <= kMaxTokens ? value : std::nullopt;
}

int64_t token_bytes(const LayerShape& shape, const BySide<Codec>& codecs) {
  return int64_t{shape.kv_heads} * slot_bytes(codecs, shape.dim);
}

int64_t served_indexer_bytes(const LayerShape& shape) {
  const int dim = shape.sparse ? shape.sparse->indexer_dim : 0;
  return shape.mla ? dim + dim / 128 * 4 : 2 * dim;
}

int64_t ds_mla_bytes(const LayerShape& shape) {
  return shape.dim.key + shape.dim.key / 128 * 4 + 2 * shape.dim.value;
}

void TokenBytes::add(const LayerShape& layer, int64_t bytes) {
  (layer.attention.window > 0 ? sliding : full) += static_cast<double>(bytes);
  window = std::max(window, layer.attention.window);
}

std::optional<std::string> excess_text(const MemoryJob& job, const CacheBytes& bytes) {
  const double ratio =
      bytes(job.context, 1) / static_cast<double>(footprint(job.plan, job.context).bytes);
  if (ratio < kNotableExcess) return std::nullopt;
  return fmt::format("{:.2f} times the encoded size", ratio);
}

}  // namespace kvlens
