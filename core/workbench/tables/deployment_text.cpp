#include "core/workbench/tables/deployment_text.h"

#include <fmt/core.h>

#include <algorithm>

#include "core/base/text.h"
#include "core/deploy/engines/rounding.h"
#include "core/deploy/engines/served.h"

namespace kvlens {

std::string target_title(const Target& target) {
  if (target.engine != nullptr) return std::string(target.engine->title);
  return target.follows_presets ? "each preset's own engine" : "no engine";
}

std::string deployment_text(const Deployment& deployment) {
  return fmt::format("{} on {} × {}, with {} sequence{} of {} tokens",
                     target_title(deployment.target), deployment.gpus, deployment.gpu.title,
                     deployment.batch, deployment.batch == 1 ? "" : "s", deployment.context);
}

std::string arithmetic_sentence(const Plan& plan) {
  const Engine* engine = engine_of(plan);
  if (engine == nullptr) return "The error is that of the codecs alone, with no engine.";
  const auto any_layer = [&](auto test) {
    return std::ranges::any_of(plan.layers, [&](const LayerPlan& layer) {
      return layer.quantized() && test(layer.rounding);
    });
  };
  std::vector<std::string> effects;
  if (any_layer([](const EngineRounding& own) { return own.queries.is_lossy(); }))
    effects.emplace_back("its rounded queries");
  if (any_layer([](const EngineRounding& own) { return own.pairs_key_channels; }))
    effects.emplace_back("its order of key channels");
  return fmt::format("The error is simulated for {}{}{}.", engine->title,
                     effects.empty() ? "" : ", with ", joined(effects, " and "));
}

std::vector<std::vector<std::string>> simulation_notes(std::span<const Plan> plans,
                                                       const Deployment& deployment) {
  std::vector<std::vector<std::string>> notes;
  notes.reserve(plans.size());
  for (const Plan& plan : plans) notes.push_back(rounding_notes(plan, deployment));
  return notes;
}

std::string allocation_text(const Plan& plan, const Allocation& size) {
  return (size.is_engines ? fmt::format("as {} allocates it", engine_of(plan)->title)
                          : "as encoded") +
         (plan.is_assumed ? " (assumed, as the model's type is unknown)" : "");
}

}  // namespace kvlens
