#include "core/deploy/engines/plan_warnings.h"

#include <fmt/core.h>

#include <algorithm>

#include "core/base/text.h"
#include "core/deploy/engines/common/static_scales.h"
#include "core/deploy/engines/compatibility.h"
#include "core/plan/preset/footprint.h"

namespace kvlens {
namespace {

/// A remark on the layers in which the codec of either side passes a test.
struct Caution {
  const char* words;  // {} stands for the layers
  bool (*applies)(const Codec&, int dim, Side);
  bool is_moot_with_plugin = false;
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
    {"No engine serves the codecs of {}.",
     [](const Codec& codec, int, Side) {
       return !codec.transforms.has_only<UndoRope, Split, Rotate>() ||
              codec.scale == ScaleRule::best_fit || codec.scale == ScaleRule::unbiased ||
              is_kvarn(codec.scale) || is_trellis(codec.code) || codec.code == Code::uniform ||
              codec.clip < 100;
     },
     true},
});

std::string why_nothing_is_quantized(const Plan& plan, int64_t length) {
  if (std::ranges::none_of(plan.layers, &LayerPlan::is_lossy)) return "no layer has a codec";
  if (std::ranges::none_of(plan.layers, &LayerPlan::quantized)) return "every layer is ignored";
  if (plan.keep.quantized(length).size() == 0)
    return fmt::format("keep.first and keep.last cover all {} tokens", length);
  return fmt::format("all {} tokens are still buffered, because of token_group, batch or delay",
                     length);
}

/// Where the figures are not for the checkpoint's own scales.
std::optional<std::string> scales_warning(const Plan& plan) {
  if (!has_kv_scales(plan)) return std::nullopt;
  const Engine* engine = engine_of(plan);
  const auto has_layer = [&](const auto& test) {
    return std::ranges::any_of(
        plan.layers, [&](const LayerPlan& layer) { return !layer.ignored && test(layer); });
  };
  if (has_layer([](const LayerPlan& layer) { return layer.codecs == on_both_sides("fp8"); })) {
    if (engine != nullptr && engine != &kLlmCompressor) {
      return fmt::format("{} does not load this checkpoint's KV scales, so FP8 has a scale of 1.",
                         engine->title);
    }
    return "This plan uses FP8's default scale of 1, but the checkpoint has its own KV scales. "
           "Load them with `calibrate --from-checkpoint`, or in the Scales tab.";
  }
  const auto lacks_scales = [](const LayerPlan& layer) {
    return layer.codecs.key.observes_range() && !layer.calibrations.key;
  };
  if (engine == nullptr || !plan.checkpoint.scales.empty() || !has_layer(lacks_scales) ||
      !check_compatibility(plan, *engine).setting.loads_scales)
    return std::nullopt;
  return fmt::format(
      "{} uses this checkpoint's own KV scales, which are among its weights. Without those, KV "
      "Lens measures errors with substitute scales that it calibrates.",
      engine->title);
}

/// With no deployment, only what holds for every GPU.
Compatibility compatibility_with(const Plan& plan, const Engine& engine,
                                 const Deployment* deployment) {
  ExportOptions options;
  options.deployment = deployment != nullptr ? *deployment : Deployment{.gpu = {}};
  Compatibility found = check_compatibility(plan, engine, options);
  if (deployment != nullptr || found.can_serve()) return found;
  options.deployment.gpu.is_amd = true;
  Compatibility on_amd = check_compatibility(plan, engine, options);
  return on_amd.can_serve() ? on_amd : found;
}

std::vector<std::string> serving_warnings(const Plan& plan, const Deployment* deployment) {
  const Engine* target = engine_of(plan);
  if (target != nullptr && (target->memory == nullptr || target == &kLlmCompressor)) return {};
  const Engine& engine = target != nullptr ? *target : kVllm;
  const Compatibility found =
      compatibility_with(plan, engine, target != nullptr ? deployment : nullptr);
  // With no target, a plan is meant for vLLM if it has one of its formats. Scales go another way.
  const Codec& codec = found.setting.codecs.key;
  const bool needs_scales =
      codec.observes_range() || (codec.has_fixed_scale() && has_kv_scales(plan));
  if (target == nullptr && (!found.uses_setting || needs_scales)) return {};
  std::vector<std::string> warnings;
  warnings.reserve(found.differences.size());
  for (const std::string& difference : found.differences)
    warnings.push_back(fmt::format("{} cannot serve this plan: {}.", engine.title, difference));
  return warnings;
}

}  // namespace

std::vector<std::string> plan_warnings(const Plan& plan, int64_t length,
                                       const Deployment* deployment) {
  std::vector<std::string> warnings = plan.fit_errors;
  warnings.insert(warnings.end(), plan.warnings.begin(), plan.warnings.end());
  if (footprint(plan, length).quantized_values == 0 &&
      std::ranges::none_of(plan.layers, &LayerPlan::rounds_operands)) {
    warnings.push_back(fmt::format("In this plan nothing was quantized: {}.",
                                   why_nothing_is_quantized(plan, length)));
  }
  for (const Caution& caution : kCautions) {
    const std::vector<LayerIndex> layers = layers_where(plan, [&](const LayerPlan& layer) {
      bool applies = false;
      for_each_codec(layer, [&](Side side, const Codec& codec, const SharedCalibration&) {
        applies |= caution.applies(codec, layer.shape.dim[side], side);
      });
      return applies && !layer.ignored &&
             !(caution.is_moot_with_plugin && plugin::can_serve(plan, layer));
    });
    if (!layers.empty())
      warnings.push_back(fmt::format(fmt::runtime(caution.words), layer_list(layers)));
  }
  if (const auto warning = scales_warning(plan)) warnings.push_back(*warning);
  std::ranges::move(serving_warnings(plan, deployment), std::back_inserter(warnings));
  return warnings;
}

}  // namespace kvlens
