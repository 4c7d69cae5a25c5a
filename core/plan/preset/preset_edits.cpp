#include "core/plan/preset/preset_edits.h"

#include <algorithm>
#include <iterator>

#include "core/plan/preset/plan.h"

namespace kvlens {
namespace {

std::vector<LayerIndex> without(std::span<const LayerIndex> layers,
                                std::span<const LayerIndex> removed) {
  std::vector<LayerIndex> rest;
  std::ranges::set_difference(layers, removed, std::back_inserter(rest));
  return rest;
}

void append(LayerList& list, std::span<const LayerIndex> layers) {
  std::ranges::move(layer_list_of(layers), std::back_inserter(list));
}

// `field` picks the setting that is being edited out of a preset, an override or a layer's plan.
auto codec_field(Side side) {
  return [side](auto& holder) -> auto& { return holder.codecs[side]; };
}
constexpr auto kArithmeticField = [](auto& holder) -> auto& { return holder.arithmetic; };

template <typename Field, typename Test>
void end_overrides(Preset& preset, Field field, Test test) {
  for (Override& override : preset.overrides) {
    if (test(override)) field(override).reset();
  }
  std::erase_if(preset.overrides, [](const Override& override) {
    return !override.codecs.key && !override.codecs.value && !override.arithmetic;
  });
}

template <typename Field, typename Setting>
Preset set_everywhere(Preset preset, Field field, const Setting& setting) {
  field(preset) = setting;
  end_overrides(preset, field, [](const Override&) { return true; });
  return preset;
}

template <typename Field, typename Setting>
Preset set_in_layers(Preset preset, Field field, const Setting& setting, const ModelShape& shape,
                     std::span<const LayerIndex> layers) {
  end_overrides(preset, field, [&](const Override& override) {
    const std::vector<LayerIndex> matched = matches(override.layers, shape);
    return !matched.empty() && std::ranges::includes(layers, matched);
  });
  const std::vector<LayerIndex> having_it =
      layers_where(resolve(preset, shape), [&](const LayerPlan& layer) {
        return field(layer) == setting && !layer.has_head_overrides();
      });
  if (std::ranges::includes(having_it, layers)) return preset;

  if (preset.overrides.empty() || !preset.overrides.back().heads.empty() ||
      !std::ranges::equal(matches(preset.overrides.back().layers, shape), layers)) {
    preset.overrides.push_back({layer_list_of(layers), {}});
  }
  field(preset.overrides.back()) = setting;
  return preset;
}

}  // namespace

Preset with_ignored(Preset preset, const ModelShape& shape, std::span<const LayerIndex> layers,
                    bool ignored) {
  if (ignored) {
    append(preset.ignore, without(layers, matches(preset.ignore, shape)));
    return preset;
  }
  LayerList kept;
  for (const LayerSelector& selector : preset.ignore) {
    const std::vector<LayerIndex> matched = selector.matches(shape);
    const std::vector<LayerIndex> rest = without(matched, layers);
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
  return set_everywhere(std::move(preset), codec_field(side), codec);
}

Preset with_codec(Preset preset, Side side, const Codec& codec, const ModelShape& shape,
                  std::span<const LayerIndex> layers) {
  return set_in_layers(std::move(preset), codec_field(side), codec, shape, layers);
}

Preset with_head_codec(Preset preset, Side side, const Codec& codec, const ModelShape& shape,
                       LayerIndex layer, int kv_head) {
  const auto is_for_the_head = [&](const Override& override) {
    return override.heads == std::vector{kv_head} &&
           matches(override.layers, shape) == std::vector{layer};
  };
  end_overrides(preset, codec_field(side), is_for_the_head);
  const LayerPlan now = resolve(preset, shape).layers[shape.slot_of(layer).value()];
  if (now.of_head(kv_head).codecs[side] == codec) return preset;
  if (preset.overrides.empty() || !is_for_the_head(preset.overrides.back()))
    preset.overrides.push_back({layer_list_of(std::array{layer}), {}, {}, {kv_head}});
  preset.overrides.back().codecs[side] = codec;
  return preset;
}

Preset with_arithmetic(Preset preset, Arithmetic arithmetic) {
  return set_everywhere(std::move(preset), kArithmeticField, arithmetic);
}

Preset with_arithmetic(Preset preset, Arithmetic arithmetic, const ModelShape& shape,
                       std::span<const LayerIndex> layers) {
  return set_in_layers(std::move(preset), kArithmeticField, arithmetic, shape, layers);
}

Preset with_observer(Preset preset, std::optional<Observer> observer,
                     std::optional<double> percentile) {
  const auto set = [&](Codec& codec) {
    codec.observer = observer.value_or(percentile ? Observer::percentile : codec.observer);
    codec.percentile = percentile.value_or(codec.percentile);
    codec = nearest_valid(codec);
  };
  for (const Side side : kSides) {
    set(preset.codecs[side]);
    for (Override& override : preset.overrides) {
      if (std::optional<Codec>& codec = override.codecs[side]) set(*codec);
    }
  }
  return preset;
}

}  // namespace kvlens
