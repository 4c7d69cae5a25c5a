#pragma once

// For the tests of import and export.

#include "core/deploy/engines/export.h"
#include "core/deploy/import/audit.h"
#include "tests/support/fixtures.h"

namespace kvlens::test {

ModelShape llama(int layers);

Imported imported(const std::string& text, const ModelShape& shape = llama(32),
                  const std::string& name = "in.yaml");
Plan plan_of(const std::string& text, const ModelShape& shape = llama(32),
             const std::string& name = "in.yaml");
/// The audit's lines, each with its place.
std::vector<std::string> diagnostics(const std::string& text, const ModelShape& shape = llama(32));
std::string refusal(const std::string& text);

/// Throws if the layer has none.
const Fit& fit_in(const LayerPlan& layer, Side side);
std::vector<int> unquantized(const Plan& plan);
/// What each layer's cache goes through, however the plan came to it.
std::vector<BySide<Codec>> codecs_in_effect(const Plan& plan);

/// A recipe with one modifier. `arguments` begin at line 4, and `scheme` is on the last.
std::string recipe(const std::string& arguments = "",
                   const std::string& scheme = "num_bits: 8, type: float, observer: static_minmax");

}  // namespace kvlens::test
