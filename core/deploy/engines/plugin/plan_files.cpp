// The plan as the plugin loads it: a preset that names its layers, its model and its fits.

#include <algorithm>

#include "core/deploy/engines/common/heading.h"
#include "core/deploy/engines/plugin/plugin.h"
#include "core/plan/preset/fit_file.h"
#include "core/plan/preset/preset_yaml.h"

namespace kvlens::plugin {
namespace files {
namespace {

BySide<Codec> commonest_codecs(const Plan& plan) {
  std::map<BySide<Codec>, int> counts{{{}, 0}};
  for (const LayerPlan& layer : plan.layers) {
    if (layer.is_coded()) ++counts[layer.codecs];
  }
  return std::ranges::max_element(counts, {}, [](const auto& one) { return one.second; })->first;
}

/// Those for whole layers come first, as they would undo those for heads.
void add_overrides(const Plan& plan, Side side, Preset& preset) {
  std::map<std::pair<std::vector<int>, Codec>, std::vector<LayerIndex>> places;
  for (const LayerPlan& layer : plan.layers) {
    if (!layer.is_coded()) continue;
    if (layer.codecs[side] != preset.codecs[side])
      places[{{}, layer.codecs[side]}].push_back(layer.shape.index);
    std::map<Codec, std::vector<int>> heads;
    for (const auto& [head, own] : layer.heads[side]) heads[own.codec].push_back(head);
    for (const auto& [codec, some] : heads) places[{some, codec}].push_back(layer.shape.index);
  }
  for (const auto& [place, layers] : places) {
    preset.overrides.push_back(
        {.layers = layer_list_of(layers), .codecs = {}, .heads = place.first});
    preset.overrides.back().codecs[side] = place.second;
  }
}

Preset preset_of(const Plan& plan) {
  Preset preset;
  preset.name = plan.name;
  preset.target = kPlugin.name;
  preset.tuned_for = plan.model;
  preset.keep = plan.keep;
  preset.codecs = commonest_codecs(plan);
  preset.ignore = layer_list_of(layers_where(plan, std::not_fn(&LayerPlan::is_coded)));
  for (const Side side : kSides) add_overrides(plan, side, preset);
  for (const LayerPlan& layer : plan.layers) {
    for_each_codec(layer, [&](Side, const Codec&, const SharedCalibration& saved) {
      if (!layer.ignored && saved && std::ranges::count(preset.calibrations, saved) == 0)
        preset.calibrations.push_back(saved);
    });
  }
  return preset;
}

}  // namespace
}  // namespace files

std::vector<LayerIndex> layers_lacking_fits(const Plan& plan) {
  return layers_where(plan, [](const LayerPlan& layer) {
    bool lacks = false;
    for_each_codec(layer, [&](Side, const Codec& codec, const SharedCalibration& saved) {
      lacks |= codec.needs_fit() && !saved;
    });
    return lacks && !layer.ignored;
  });
}

std::vector<ExportFile> plan_files(const ExportJob& job) {
  Preset preset = files::preset_of(job.plan);
  // A bare config is named after its folder, and the plugin would refuse any other name.
  const bool is_on_hub = !job.options.model.empty() && !job.options.model.starts_with('/');
  if (!is_on_hub && job.plan.model.weights_id.empty())
    preset.tuned_for.emplace(job.plan.model).name = "";
  const std::filesystem::path path =
      job.output.parent_path() / (job.output.stem().string() + ".plan.yaml");
  const bool has_fit_file = needs_fit_file(preset);
  const std::string fit_file = has_fit_file ? fit_file_of(path).filename() : "";
  std::vector<ExportFile> all{{.path = path,
                               .content = sealed(job.plan, to_yaml(preset, fit_file)),
                               .kind = sealed_kind()}};
  if (has_fit_file) {
    all.push_back(
        {.path = fit_file_of(path), .content = {}, .kind = fits_kind(), .bytes = [preset] {
           return fit_file_bytes(preset);
         }});
  }
  return all;
}

}  // namespace kvlens::plugin
