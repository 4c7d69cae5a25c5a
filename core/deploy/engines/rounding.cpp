#include "core/deploy/engines/rounding.h"

#include <fmt/core.h>

#include <algorithm>

#include "core/base/text.h"
#include "core/deploy/engines/common/any_gpu.h"
#include "core/deploy/engines/common/rounding_model.h"
#include "core/deploy/engines/registry.h"

namespace kvlens {
namespace {

LayerRounding layer_rounding(const Plan& plan, const LayerPlan& layer,
                             const Deployment& deployment) {
  const Engine* engine = engine_of(plan);
  if (engine == nullptr || engine->rounding == nullptr || !layer.has_codec() ||
      layer.has_head_overrides() || layer.shape.query_dim() > kMaxHeadDim)
    return {};
  LayerRounding own = engine->rounding->of_layer(plan, layer, deployment);
  if (!layer.arithmetic.queries.is_lossy() || !own.simulated.queries.is_lossy()) return own;
  return {
      {.pairs_key_channels = own.simulated.pairs_key_channels, .prefill = own.simulated.prefill},
      fmt::format("The preset's rounding of the queries replaces that of {}.", engine->title)};
}

}  // namespace

EngineRounding rounding_of(const Plan& plan, const LayerPlan& layer, const Deployment& deployment) {
  return layer_rounding(plan, layer, deployment).simulated;
}

std::vector<std::string> rounding_notes(const Plan& plan, const Deployment& deployment) {
  const Engine* engine = engine_of(plan);
  const std::vector<LayerIndex> coded = layers_where(plan, &LayerPlan::is_coded);
  if (engine == nullptr || coded.empty()) return {};
  if (engine->rounding == nullptr)
    return {fmt::format("Not simulated: the attention kernels of {}.", engine->title)};

  std::map<std::string, std::vector<LayerIndex>> layers_by_sentence;
  std::vector<std::string> left_out{"the kernels' accumulation"};
  for (const LayerPlan& layer : plan.layers) {
    if (!layer.is_coded()) continue;
    const LayerRounding own = layer_rounding(plan, layer, deployment);
    if (!own.assumed.empty()) layers_by_sentence[own.assumed].push_back(layer.shape.index);
    if (const int64_t chunk = own.simulated.prefill.exact_chunk; chunk > 0) {
      layers_by_sentence
          [fmt::format("In chats, prefill reads {} unquantized. Plain text is read as in decoding.",
                       chunk < kMaxTokens
                           ? fmt::format("its current chunk of up to {} tokens", chunk)
                           : "the new prompt")]
              .push_back(layer.shape.index);
    }
    for (const std::string& item : own.left_out) {
      if (std::ranges::count(left_out, item) == 0) left_out.push_back(item);
    }
  }
  std::vector<std::string> notes;
  if (!layers_by_sentence.empty() && is_unknown(deployment.gpu))
    notes.emplace_back("The GPU's architecture is not known, so the H100's is assumed.");
  for (const auto& [sentence, layers] : layers_by_sentence) {
    notes.push_back(layers == coded
                        ? sentence
                        : fmt::format("{} That applies to {}.", sentence, layer_list(layers)));
  }
  notes.push_back(fmt::format("Not simulated: {}.", joined(left_out, "; ")));
  return notes;
}

}  // namespace kvlens
