#include "core/preset/plan.h"

#include <fmt/core.h>

#include <algorithm>

#include "core/base/text.h"

namespace kvlens {
namespace {

/// Applies `change` to each layer that the list names, and warns of doubtful entries.
template <typename Change>
void apply(const LayerList& list, std::string_view role, const ModelShape& shape, Plan& plan,
           Change change) {
  for (const LayerSelector& selector : list) {
    const std::vector<int> matched = selector.matches(shape);
    for (LayerPlan& layer : plan.layers) {
      if (std::ranges::binary_search(matched, layer.shape.index)) change(layer);
    }
    if (matched.empty()) {
      plan.warnings.push_back(fmt::format(
          "{}: '{}' matches no layer of this model{}.", role, selector.text(),
          selector.is_pattern() ? ", whose names are like " + shape.layers[0].module_name : ""));
    } else if (const auto exact = selector.narrowed(shape)) {
      plan.warnings.push_back(
          fmt::format("{}: '{}' matches {} layers: {}. For {} alone, write '{}'.", role,
                      selector.text(), matched.size(), joined(as_ranges(matched)),
                      layer_list(exact->matches(shape)), exact->text()));
    }
  }
}

}  // namespace

Plan resolve(const Preset& preset, const ModelShape& shape) {
  Plan plan{preset.name, shape.layer_count, preset.keep, {}, {}};
  for (const LayerShape& layer : shape.layers) plan.layers.push_back({layer, preset.codecs});
  for (const Override& override : preset.overrides) {
    apply(override.layers, "overrides", shape, plan, [&](LayerPlan& layer) {
      for (const Side side : kSides) {
        layer.codecs[side] = override.codecs[side].value_or(layer.codecs[side]);
      }
    });
  }
  apply(preset.ignore, "ignore", shape, plan, [](LayerPlan& layer) { layer.ignored = true; });
  return plan;
}

}  // namespace kvlens
