#pragma once

// The errors of several presets, with an analysis for each of the focus's labels. Ignored layers
// count as they really are: 16 bits and no error.

#include "core/measure/errors/attention_weights.h"
#include "core/workbench/charts/by_layer.h"

namespace kvlens {

/// The selected metric in each head, on one colour scale.
std::vector<Map> comparison_maps(const Focus& focus, std::span<const Analysis> analyses);
/// One preset's errors minus another's.
Map difference_map(const Focus& focus, std::span<const Analysis> analyses, int first, int second);

Chart layer_error_chart(const Focus& focus, std::span<const Analysis> analyses);
Chart rate_distortion_chart(const Focus& focus, std::span<const Analysis> analyses);
/// `weights` are for the selected query, and absent if the layer has no queries.
Chart attention_weight_chart(const Focus& focus, const std::optional<AttentionWeights>& weights);

}  // namespace kvlens
