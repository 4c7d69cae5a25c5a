#pragma once

// What presets do to the model's output.

#include "core/workbench/charts/by_layer.h"
#include "core/workbench/tables/quality_tables.h"

namespace kvlens {

/// A smaller KL is rounding.
constexpr double kSmallestKl = 1e-7;

/// The active preset's KL at each token, and each preset's means. A null result is left out.
Chart kl_by_position_chart(const Focus& focus, std::span<const SharedQuality> qualities);
/// The proof that the active preset acted, layer by layer. Its result may be null.
Chart quantized_values_chart(const Focus& focus, const Quality* quality);

inline constexpr const char* kGreyNeedleCells =
    "In grey cells the unquantized model fails too, so they are no evidence about a preset.";
/// The share of needles found at each length and depth. `score` counts the unquantized model's
/// first.
Map needle_map(const NeedleResult& result, size_t score, Labels labels);

}  // namespace kvlens
