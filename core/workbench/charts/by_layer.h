#pragma once

// What the charts and maps that have layers on their x axis share.

#include "core/workbench/charts/presets.h"
#include "core/workbench/display/chart.h"
#include "core/workbench/display/focus.h"
#include "core/workbench/display/layer_stack.h"
#include "core/workbench/display/map.h"

namespace kvlens {

inline Axis layer_axis() { return {"Layer", Axis::Scale::integer}; }
/// The x of each of the plan's layers: its index in the model.
std::vector<double> layer_positions(const Plan& plan);
/// Over the selected layer, and the others that read its cache.
ShadedRanges selected_layer_shade(const Focus& focus);
/// The chart with a ribbon of the layers' kinds, and hover text for those that have no cache.
Chart with_layer_kinds(Chart chart, const LayerStack& stack);

/// Hover text for the layer nearest the pointer. `text_of` takes a position in the plan's layers.
std::function<std::string(double, double)> layer_hover(
    const Plan& plan, std::function<std::string(CacheSlot)> text_of);

/// A bar for each layer: in the active preset's colour if `is_quantized`, and else as bf16.
std::vector<Series> layer_bars(const Focus& focus, Series::Style style,
                               bool (LayerPlan::*is_quantized)() const,
                               const std::function<double(CacheSlot)>& height_of);

/// A layer × head map, with a column for each layer of the plan's stack. `values_of` gives a
/// layer's numbers, head by head, or none. The selection's metric decides whether the rows are
/// query heads or KV heads. Ignored layers are hatched, and layers with no cache are narrow.
Map layer_head_map(const std::string& title, const Plan& plan, const Selection& selection,
                   const std::function<std::vector<double>(const StackLayer&)>& values_of);

}  // namespace kvlens
