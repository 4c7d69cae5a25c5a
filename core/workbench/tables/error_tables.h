#pragma once

// Errors that are measured on a capture.

#include "core/deploy/deployment/deployment.h"
#include "core/deploy/engines/allocation.h"
#include "core/measure/errors/rotation_effect.h"
#include "core/workbench/display/focus.h"
#include "core/workbench/tables/columns.h"

namespace kvlens {

inline constexpr const char* kLogitBiasExplanation =
    "How much quantization scales the attention logits; below zero, they shrink";
inline constexpr const char* kLogitVarianceExplanation =
    "The variance of the noise that quantization adds to the attention logits";

/// Of one sequence under each plan. Laying a plan out takes long, so a table does it once.
std::vector<Allocation> allocations_of(std::span<const Analysis> analyses,
                                       const Deployment& deployment);
/// A row for each preset: its size and its mean errors. An analysis with no device counts as not
/// measured.
Table error_table(std::span<const Analysis> analyses, std::span<const Allocation> sizes,
                  Labels labels, const Deployment& deployment);
/// The same with the logit bias and variance.
Table comparison_table(std::span<const Analysis> analyses, Labels labels,
                       const Deployment& deployment);

/// A row for each layer of one preset. `label` replaces the plan's name.
Table layer_error_table(const Analysis& analysis, const std::string& model,
                        const Deployment& deployment, const std::string& label = {});

/// The selected side's scales in each layer: where they come from, and what they clip and flush.
Table scale_table(const Focus& focus, const Analysis& analysis);

std::string rotation_title(RotationChoice choice);
/// How heavy the selected head's outliers are, before and after the rotation.
Table outlier_table(const Focus& focus, const RotationEffect& effect);
/// The selected head's errors under each rotation.
Table rotation_error_table(const Focus& focus, const RotationTrials& trials);

}  // namespace kvlens
