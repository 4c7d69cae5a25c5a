#include "core/preset/preset_edits.h"

#include <algorithm>
#include <iterator>

#include "core/preset/plan.h"

namespace kvlens {
namespace {

std::vector<int> without(std::span<const int> layers, std::span<const int> removed) {
  std::vector<int> rest;
  std::ranges::set_difference(layers, removed, std::back_inserter(rest));
  return rest;
}

void append(LayerList& list, std::span<const int> layers) {
  std::ranges::move(layer_list_of(layers), std::back_inserter(list));
}

template <typename Test>
void end_overrides(Preset& preset, Side side, Test test) {
  for (Override& override : preset.overrides) {
    if (test(override)) override.codecs[side].reset();
  }
  std::erase_if(preset.overrides, [](const Override& override) {
    return !override.codecs.key && !override.codecs.value;
  });
}

}  // namespace

Preset with_ignored(Preset preset, const ModelShape& shape, std::span<const int> layers,
                    bool ignored) {
  if (ignored) {
    append(preset.ignore, without(layers, matches(preset.ignore, shape)));
    return preset;
  }
  LayerList kept;
  for (const LayerSelector& selector : preset.ignore) {
    const std::vector<int> matched = selector.matches(shape);
    const std::vector<int> rest = without(matched, layers);
    if (rest == matched) {
      kept.push_back(selector);
    } else {
      append(kept, rest);
    }
  }
  preset.ignore = std::move(kept);
  return preset;
}

Preset with_codec(Preset preset, Side side, const Codec& codec) {
  preset.codecs[side] = codec;
  end_overrides(preset, side, [](const Override&) { return true; });
  return preset;
}

Preset with_codec(Preset preset, Side side, const Codec& codec, const ModelShape& shape,
                  std::span<const int> layers) {
  end_overrides(preset, side, [&](const Override& override) {
    const std::vector<int> matched = matches(override.layers, shape);
    return !matched.empty() && std::ranges::includes(layers, matched);
  });
  const std::vector<int> having_it = layers_where(
      resolve(preset, shape), [&](const LayerPlan& layer) { return layer.codecs[side] == codec; });
  if (std::ranges::includes(having_it, layers)) return preset;

  if (preset.overrides.empty() ||
      !std::ranges::equal(matches(preset.overrides.back().layers, shape), layers)) {
    preset.overrides.push_back({layer_list_of(layers), {}});
  }
  preset.overrides.back().codecs[side] = codec;
  return preset;
}

}  // namespace kvlens
