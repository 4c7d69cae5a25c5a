#pragma once

// From presets and a person's choices to a deployment, and to plans as its engine serves them.

#include <span>

#include "core/deploy/engines/registry.h"

namespace kvlens {

/// `--target`'s name for the codecs alone.
constexpr std::string_view kNoEngine = "none";

/// The choice wins, then its imported config, and then the defaults: one H100,
/// and one sequence of the model's whole context.
Deployment deployment_for(const DeploymentChoice& choice, std::span<const Preset> presets,
                          const ModelShape& shape);

/// `resolve`, and then the target with its scales and its rounding.
Plan resolve_served(
    const Preset& preset, const ModelShape& shape, const Deployment& deployment,
    const std::function<Plan(const Preset&, const ModelShape&)>& resolver = resolve);
/// Gives a plan that was resolved by other means this target, which may be null, and its rounding.
Plan served_by(Plan plan, const Engine* engine, const Deployment& deployment);

/// The engine that the preset's figures are for; null for the codecs alone.
const Engine* engine_for(const Preset& preset, const ModelShape& shape,
                         const Deployment& deployment);

}  // namespace kvlens
