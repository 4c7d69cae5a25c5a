// llama.cpp's converter reorders some models' channels, and its dot products are in integers.

#include <algorithm>

#include "core/deploy/engines/common/rounding_model.h"
#include "core/deploy/engines/llama_cpp/llama_cpp.h"
#include "core/deploy/engines/llama_cpp/settings.h"
#include "core/runtime/codec/codec_table.h"

namespace kvlens::llama_cpp {
namespace kernels {
namespace {

/// The model types whose cache holds RoPE's pairs side by side in llama.cpp and apart in
/// transformers. For DeepSeek-V3 it is transformers that reorders them.
constexpr auto kPairedTypes = std::to_array<std::string_view>(
    {"llama", "mistral", "ministral", "ministral3", "mixtral", "smollm3", "arcee", "granite",
     "granitemoe", "granitemoeshared", "olmo", "internlm2", "internlm3", "minicpm", "deepseek",
     "deepseek_v3", "kimi_k2"});

/// Those of the CUDA kernel for one or two tokens. The others convert the cache to float16.
constexpr std::array kIntegerHeadSizes{64, 128, 256};

bool is_cache_type(const Codec& codec) {
  static const std::vector<EngineSetting> all = kLlamaCpp.settings({}, {});
  return codec == find_codec("fp8_tensor") ||
         std::ranges::any_of(all,
                             [&](const EngineSetting& one) { return one.codecs.key == codec; });
}

LayerRounding of_layer(const Plan& plan, const LayerPlan& layer, const Deployment& /*deployment*/) {
  const LayerShape& shape = layer.shape;
  const Codec& keys = layer.codecs.key;
  if (!is_cache_type(keys) || !is_cache_type(layer.codecs.value)) return {};
  LayerRounding result;
  if (plan.checkpoint.quant_method != "gguf")
    result.left_out.emplace_back("a GGUF file's quantized weights");
  if (has_blocks(layer.codecs[shape.rotated_side()])) {
    result.simulated.pairs_key_channels = std::ranges::count(kPairedTypes, plan.model.type) > 0;
    if (plan.model.type.empty())
      result.left_out.emplace_back("llama.cpp's order of key channels, as the model is not known");
  }
  // No CUDA kernel takes iq4_nl, and the CPU's rounds the queries at any head size.
  if (has_blocks(keys) && !shape.mla &&
      (std::ranges::count(kIntegerHeadSizes, shape.dim.key) > 0 || keys.code == Code::iq4_nl)) {
    result.simulated.queries = with_rotation(find_codec("q8_0").value(), rotation_of(keys));
    result.simulated.prefill.rounds_queries = false;
    result.assumed =
        "Attention runs on llama.cpp's kernel for single tokens, which rounds the queries to 8 "
        "bits.";
  }
  return result;
}

}  // namespace
}  // namespace kernels

const RoundingModel kRounding{kernels::of_layer};

}  // namespace kvlens::llama_cpp
