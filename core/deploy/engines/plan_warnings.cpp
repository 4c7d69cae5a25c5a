#include "core/deploy/engines/plan_warnings.h"

#include <fmt/core.h>

#include <algorithm>

#include "core/base/text.h"
#include "core/deploy/engines/compatibility.h"
#include "core/plan/preset/footprint.h"

namespace kvlens {
namespace {

/// A remark on the layers in which the codec of either side passes a test.
struct Caution {
  const char* words;  // {} stands for the layers
  bool (*applies)(const Codec&, int dim, Side);
};

constexpr auto kCautions = std::to_array<Caution>({
    {"The head size of {} is not a power of two, so the Hadamard rotation mixes channels only "
     "within smaller blocks.",
     [](const Codec& codec, int dim, Side side) {
       return rotation_of(codec) == Rotation::hadamard &&
              codec.transforms.get<Rotate>().block(dim, side) != dim;
     }},
    {"The head size of {} is not a multiple of 64, so there is no rotation, as in llama.cpp.",
     [](const Codec& codec, int dim, Side side) {
       return rotation_of(codec) == Rotation::ggml &&
              codec.transforms.get<Rotate>().block(dim, side) == 1;
     }},
    {"The head size of {} is not a multiple of 32. llama.cpp refuses that. KV Lens pads the last "
     "block.",
     [](const Codec& codec, int dim, Side) {
       return storage_of(codec.scale).ggml_blocks && dim % kGgmlBlock != 0;
     }},
    {"No engine serves the codecs of {}: only KV Lens implements them.",
     [](const Codec& codec, int, Side) {
       return !codec.transforms.has_only<UndoRope, Split, Rotate>() ||
              codec.scale == ScaleRule::best_fit || codec.code == Code::trellis;
     }},
});

std::string why_nothing_is_quantized(const Plan& plan, int64_t length) {
  if (std::ranges::none_of(plan.layers, &LayerPlan::is_lossy)) return "no layer has a codec";
  if (std::ranges::none_of(plan.layers, &LayerPlan::quantized)) return "every layer is ignored";
  if (plan.keep.quantized(length).size() == 0)
    return fmt::format("keep.first and keep.last cover all {} tokens", length);
  return fmt::format("all {} tokens are still buffered, because of token_group, batch or delay",
                     length);
}

}  // namespace

std::vector<std::string> plan_warnings(const Plan& plan, int64_t length) {
  std::vector<std::string> warnings = plan.fit_errors;
  warnings.insert(warnings.end(), plan.warnings.begin(), plan.warnings.end());
  if (footprint(plan, length).quantized_values == 0 &&
      std::ranges::none_of(plan.layers, &LayerPlan::rounds_operands)) {
    warnings.push_back(fmt::format("In this plan nothing was quantized: {}.",
                                   why_nothing_is_quantized(plan, length)));
  }
  for (const Caution& caution : kCautions) {
    const std::vector<LayerIndex> layers = layers_where(plan, [&](const LayerPlan& layer) {
      return !layer.ignored && std::ranges::any_of(kSides, [&](Side side) {
        return caution.applies(layer.codecs[side], layer.shape.dim[side], side);
      });
    });
    if (!layers.empty())
      warnings.push_back(fmt::format(fmt::runtime(caution.words), layer_list(layers)));
  }
  // A plan that uses none of vLLM's formats is not meant for it, and static scales go another way.
  if (const Compatibility vllm = check_compatibility(plan, kVllm);
      vllm.uses_setting && !vllm.setting.codecs.key.has_static_scale()) {
    for (const std::string& difference : vllm.differences) {
      warnings.push_back(fmt::format("vLLM cannot serve this plan: {}.", difference));
    }
  }
  return warnings;
}

}  // namespace kvlens
