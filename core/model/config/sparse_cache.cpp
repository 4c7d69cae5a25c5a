#include "core/model/config/sparse_cache.h"

#include <fmt/core.h>

#include <algorithm>

namespace kvlens {
namespace {

int count_at(const Json& setting, int64_t most, std::optional<int64_t> fallback = {}) {
  return static_cast<int>(setting.integer(1, most, fallback));
}

SparseCache with_indexer(const TextConfig& config, int compress_ratio = 0) {
  return {count_at(config["index_head_dim"], kMaxHeadDim),
          count_at(config["index_topk"], kMaxTokens), compress_ratio};
}

/// From GLM-5.2 on, most layers reuse the tokens that an earlier layer's indexer chose.
bool has_own_indexer(const TextConfig& config, int layer) {
  const Json pattern =
      config[config["indexer_types"].is_set() ? "indexer_types" : "index_topk_pattern"];
  if (!pattern.is_set()) {
    const int64_t offset = config["index_skip_topk_offset"].integer(0, kMaxLayers, 2);
    const int64_t period =
        std::max<int64_t>(config["index_topk_freq"].integer(0, kMaxLayers, 1), 1);
    return std::max<int64_t>(layer - offset + 1, 0) % period == 0;
  }
  if (pattern.is_text() && std::ssize(pattern.text()) < config.layer_count())
    pattern.fail("expected a letter for each layer");
  const std::string type =
      pattern.is_text() ? pattern.text().substr(layer, 1) : pattern[layer].text();
  if (type == "shared" || type == "S") return false;
  if (type != "full" && type != "F") pattern.fail(fmt::format("'{}' is not supported", type));
  return true;
}

/// MiniMax-M3 chooses whole blocks of tokens.
std::optional<SparseCache> block_indexer(const TextConfig& config, int layer) {
  const Json own = config["sparse_attention_config"];
  const Json marks = own["sparse_attention_freq"];
  const bool is_sparse = config["layer_types"].is_set()
                             ? config["layer_types"][layer].text() != "full_attention"
                             : marks.is_set() && marks[layer].integer(0, 1) == 1;
  if (!is_sparse) return std::nullopt;
  const auto size = [&](const char* key, const char* flat_key) {
    return count_at(own[key].is_set() ? own[key] : config[flat_key], kMaxHeadDim);
  };
  return SparseCache{size("sparse_index_dim", "index_head_dim"),
                     size("sparse_topk_blocks", "index_topk_blocks") *
                         size("sparse_block_size", "index_block_size")};
}

/// DeepSeek-V4's lightly compressed layers choose among their entries, and the others read all.
std::optional<SparseCache> compressor(const TextConfig& config, int layer) {
  constexpr const char* kSparse = "compressed_sparse_attention";
  constexpr const char* kHeavy = "heavily_compressed_attention";
  std::string type = layer > 1 && layer % 2 == 1 ? kSparse : kHeavy;
  if (config["layer_types"].is_set()) {
    type = config["layer_types"][layer].text();
  } else if (config["compress_ratios"].is_set()) {
    const Json setting = config["compress_ratios"][layer];
    const int64_t ratio = setting.integer(0, kMaxTokens);
    if (ratio > 1 && ratio != 4 && ratio != 128) setting.fail("only 0, 4 and 128 are supported");
    type = ratio == 4 ? kSparse : ratio == 128 ? kHeavy : "sliding_attention";
  }
  if (type == "sliding_attention") return std::nullopt;
  const auto ratio = [&](const char* old_key, int usual) {
    const Json rate = config[old_key].is_set() ? config[old_key] : config["compress_rates"][type];
    return count_at(rate, kMaxTokens, usual);
  };
  if (type == kSparse) return with_indexer(config, ratio("compress_rate_csa", 4));
  if (type != kHeavy) config["layer_types"][layer].fail(fmt::format("'{}' is not supported", type));
  return SparseCache{.compress_ratio = ratio("compress_rate_hca", 128)};
}

}  // namespace

std::optional<SparseCache> read_sparse_cache(const TextConfig& config, LayerIndex layer) {
  const Heads heads = config.family->heads;
  if (heads == Heads::compressed) return compressor(config, to_int(layer));
  if (heads == Heads::indexed) return block_indexer(config, to_int(layer));
  if (heads != Heads::indexed_latent) return std::nullopt;
  SparseCache sparse = with_indexer(config);
  if (!has_own_indexer(config, to_int(layer))) sparse.indexer_dim = 0;
  return sparse;
}

}  // namespace kvlens
