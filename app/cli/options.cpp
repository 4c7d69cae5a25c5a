#include "app/cli/options.h"

#include <algorithm>

#include "app/cli/console.h"
#include "core/deploy/import/named_model.h"

namespace kvlens::cli {
namespace {

DeploymentChoice with_first_server(DeploymentChoice choice, std::span<const Imported> presets) {
  for (const Imported& preset : presets) {
    if (!choice.server) choice.server = preset.server;
  }
  return choice;
}

/// The model's name may pick one of a file's servers.
std::vector<Imported> bound_to(const ModelShape& shape, std::span<const Imported> presets,
                               const PresetOverrides& overrides) {
  std::vector<Imported> bound;
  bound.reserve(presets.size());
  for (const Imported& preset : presets) bound.push_back(overrides.apply(preset, shape));
  return bound;
}

}  // namespace

std::optional<Budget> Options::budget() const {
  if (gibibytes) return Budget{Budget::Kind::gibibytes, *gibibytes};
  if (max_kl) return Budget{Budget::Kind::kl, *max_kl};
  return bits ? std::optional(Budget{Budget::Kind::bits, *bits}) : std::nullopt;
}

void Options::follow_config() {
  if (std::string model = model_behind(input, engine.server); model != input)
    model_config = std::exchange(input, std::move(model));
}

std::vector<Imported> Options::presets() const {
  std::vector<Imported> all;
  all.reserve(preset_names.size());
  for (const std::string& name : preset_names)
    all.push_back(overrides.apply(load_preset(name, {}, engine.server), {}));
  const std::optional<ServerSetup> first = with_first_server(choice, all).server;
  for (const Imported& preset : all) {
    if (preset.server && first &&
        choice.sizes.or_else(preset.server->sizes) != choice.sizes.or_else(first->sizes))
      print_warnings(
          preset.preset.name,
          {"Its sizes differ from those of an earlier config, which are used for all presets."});
  }
  return all;
}

DeploymentChoice Options::choice_with(std::span<const Imported> presets,
                                      const ModelShape& shape) const {
  return with_first_server(choice, bound_to(shape, presets, overrides));
}

Deployment Options::deployment(std::span<const Imported> presets, const ModelShape& shape) const {
  const std::vector<Imported> bound = bound_to(shape, presets, overrides);
  std::vector<Preset> all(bound.size());
  std::ranges::transform(bound, all.begin(), &Imported::preset);
  return deployment_for(with_first_server(choice, bound), all, shape);
}

std::vector<ResolvedPreset> Options::usable(std::span<const Imported> presets,
                                            const ModelShape& shape,
                                            const Deployment& served) const {
  std::vector<ResolvedPreset> all;
  for (const Imported& preset : presets)
    all.emplace_back(overrides.resolve(preset, shape, served)).plan.check_fits();
  return all;
}

ModelRequest Options::model_request() const {
  auto [texts, notes] = read_texts({text_files.begin(), text_files.end()}, tokens);
  print_warnings(notes);
  return {input, std::move(texts), token_ids_file, tokens, queries, dtype, scores_prompts};
}

Paths Options::inputs() const {
  Paths all{input, model_config, token_ids_file.value_or("")};
  for (const auto* files :
       {&preset_names, &candidates, &calibration_files, &text_files, &part_files})
    all.insert(all.end(), files->begin(), files->end());
  for (const std::string& pin : pins) all.emplace_back(pin.substr(pin.rfind('=') + 1));
  return all;
}

Workbench::Shared Options::open_model(ModelOutput reach) const {
  Workbench::Shared workbench =
      Workbench::open_model(make_compute(device), model_request(), reach, console_progress());
  print_warnings(workbench->notes());
  return workbench;
}

Workbench::Shared Options::open_file() const {
  return Workbench::open_file(make_compute(device), input, console_progress());
}

Workbench::Shared Options::open_shape() const {
  return Workbench::open_shape(make_compute(device), input, console_progress());
}

}  // namespace kvlens::cli
