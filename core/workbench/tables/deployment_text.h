#pragma once

// The words by which every figure names its deployment.

#include "core/deploy/deployment/deployment.h"
#include "core/deploy/engines/allocation.h"
#include "core/plan/preset/plan.h"

namespace kvlens {

/// "vLLM", "each preset's own engine" or "no engine"
std::string target_title(const Target& target);
/// "vLLM on 2 × NVIDIA H100 SXM 80 GB, with 4 sequences of 32768 tokens"
std::string deployment_text(const Deployment& deployment);

/// For errors and KL: "The error is simulated for vLLM, with its rounded queries."
std::string arithmetic_sentence(const Plan& plan);
/// Each plan's `rounding_notes`, for `Table::add_row_notes`.
std::vector<std::vector<std::string>> simulation_notes(std::span<const Plan> plans,
                                                       const Deployment& deployment);
/// For sizes: "as vLLM allocates it" or "as encoded". It also says if they are assumed.
std::string allocation_text(const Plan& plan, const Allocation& size);

}  // namespace kvlens
