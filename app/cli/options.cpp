#include "app/cli/options.h"

#include "core/base/error.h"
#include "core/model/weights/weight_files.h"

namespace kvlens::cli {

namespace fs = std::filesystem;

std::optional<Budget> Options::budget() const {
  if (gibibytes) return Budget{Budget::Kind::gibibytes, *gibibytes};
  if (max_kl) return Budget{Budget::Kind::kl, *max_kl};
  return bits ? std::optional(Budget{Budget::Kind::bits, *bits}) : std::nullopt;
}

std::vector<Imported> Options::presets() const {
  std::vector<Imported> all;
  all.reserve(preset_names.size());
  for (const std::string& name : preset_names) all.push_back(for_model(load_preset(name), {}));
  return all;
}

Imported Options::for_model(const Imported& preset, const ModelShape& shape) const {
  Imported bound = kvlens::for_model(preset, shape);
  Keep& keep = bound.preset.keep;
  keep = {keep_first.value_or(keep.first), keep_last.value_or(keep.last)};
  if (!ignore) return bound;
  try {
    bound.preset.ignore = parse_layer_list(*ignore);
  } catch (const InputError& error) {
    throw InputError("--ignore: {}", error.what());
  }
  std::erase_if(bound.findings, [](const Finding& finding) {
    return finding.kind == Finding::Kind::about_ignoring;
  });
  return bound;
}

void Options::check_output() const {
  const fs::path folder = fs::absolute(output).parent_path();
  if (!fs::is_directory(folder))
    throw InputError("{}: the folder {} does not exist", output, folder.string());
  const fs::path model = input;
  std::vector<fs::path> inputs{model / "config.json", model / kWeightsFile, text_file.value_or(""),
                               token_ids_file.value_or("")};
  if (!fs::is_directory(model))
    inputs.push_back(model);  // an export may go into the model's folder
  inputs.insert(inputs.end(), calibration_files.begin(), calibration_files.end());
  for (const fs::path& file : inputs) check_differs(file);
}

void Options::check_output_file() const {
  check_output();
  if (fs::is_directory(output)) throw InputError("{}: this is a folder; name a file", output);
}

void Options::check_differs(const fs::path& an_input) const {
  if (std::error_code ignored; fs::equivalent(an_input, output, ignored))
    throw InputError("{}: the output would overwrite an input", output);
}

void Options::check_spares(const Imported& preset) const {
  if (preset.is_foreign()) check_differs(preset.source.value().path);
}

}  // namespace kvlens::cli
