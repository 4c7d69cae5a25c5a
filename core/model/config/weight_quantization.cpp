#include "core/model/config/weight_quantization.h"

#include <fmt/core.h>

#include <algorithm>

#include "core/model/config/config.h"
#include "core/model/config/weight_formats.h"

namespace kvlens {
namespace {

/// Such a checkpoint has the model's own weights, and scales beside them.
bool quantizes_only_the_cache(const TextConfig& config) {
  if (kv_scheme_of(config.file) == KvScheme::none) return false;
  const Json quantization = quantization_of(config.file);
  const auto is_empty = [&](const char* key) {
    return !quantization[key].is_set() || quantization[key].members().empty();
  };
  const std::optional<WeightFormats> formats = WeightFormats::of(config);
  return formats && formats->is_plain() &&
         std::ranges::all_of(std::array{"config_groups", "sparsity_config", "transform_config"},
                             is_empty);
}

}  // namespace

WeightQuantization read_weight_quantization(const TextConfig& config) {
  WeightQuantization read;
  const Json quantization = quantization_of(config.file);
  const std::string method = quant_method_of(quantization);
  if (const Json block = quantization["weight_block_size"]; method == "fp8" && block.is_set()) {
    read.fp8_block = {block[0].integer(1, kMaxWidth), block[1].integer(1, kMaxWidth)};
  } else if (quantization.is_set() && !quantizes_only_the_cache(config) &&
             (method != "mxfp4" || config.family->routing != Routing::gpt_oss)) {
    quantization.fail(fmt::format(
        "the only supported quantized weights are block-wise FP8 and gpt-oss's MXFP4; {}",
        kCaptureScriptAdvice));
  }
  return read;
}

}  // namespace kvlens
