#pragma once

#include <optional>
#include <string>
#include <vector>

#include "app/compute.h"
#include "core/workbench/workbench.h"

namespace kvlens::cli {

/// Everything that the command line can set. Each command reads its own part.
struct Options {
  bool json = false;
  DeviceChoice device = DeviceChoice::automatic;
  std::string input;         ///< MODEL or CAPTURE
  std::string model_config;  ///< see `follow_config`
  std::string output;
  std::vector<std::string> preset_names;
  PresetOverrides overrides;
  std::vector<std::string> text_files;
  bool scores_prompts = false;
  std::optional<std::string> token_ids_file;
  std::optional<int64_t> tokens;
  std::optional<int64_t> queries;
  std::optional<DType> dtype;
  std::string export_format;  ///< an engine's name, or kvlens
  DeploymentChoice choice;
  ExportOptions engine;
  bool nearest = false;
  bool dry_run = false;
  std::vector<std::string> calibration_files;
  std::vector<std::string> dequantized_files;
  std::vector<int> explained_head;  ///< a layer and one of its query heads
  std::optional<Observer> observer;
  std::optional<double> percentile;
  bool from_checkpoint = false;
  std::optional<double> max_kl;
  std::optional<double> bits;
  std::optional<double> gibibytes;
  std::vector<std::string> candidates;
  std::vector<std::string> pins;
  int trials = 0;
  NeedleGrid needle_grid;
  std::optional<double> capacity;
  std::optional<int> prompts;
  std::optional<int> reply_tokens;
  std::string report_file;
  std::string study_file;
  bool details = false;
  bool all_presets = false;
  bool with_needles = false;
  bool results_only = false;
  std::optional<Shard> shard;
  std::optional<int> parts;
  bool uses_slurm = false;
  std::vector<std::string> sbatch_options;
  int part_number = 1;
  std::vector<std::string> part_files;

  std::optional<Budget> budget() const;
  /// If MODEL is a config for llama.cpp or Ollama, it becomes the GGUF that the config names.
  void follow_config();

  /// The named presets, read before any model so that a bad one is found at once.
  std::vector<Imported> presets() const;
  /// With the sizes of the first of those presets that is a server's config.
  DeploymentChoice choice_with(std::span<const Imported> presets, const ModelShape& shape) const;
  Deployment deployment(std::span<const Imported> presets, const ModelShape& shape) const;
  /// Those presets as that deployment serves them. Throws `InputError` if one's saved scales cannot
  /// be used.
  std::vector<ResolvedPreset> usable(std::span<const Imported> presets, const ModelShape& shape,
                                     const Deployment& served) const;
  /// With the model-written sample if no text is named.
  ModelRequest model_request() const;

  /// Every file that the command may read.
  Paths inputs() const;
  Output checked_output(FileKind kind) const { return {output, std::move(kind), inputs()}; }

  // Each opens MODEL; see `Workbench`.
  Workbench::Shared open_model(ModelOutput reach) const;
  Workbench::Shared open_file() const;
  Workbench::Shared open_shape() const;
};

}  // namespace kvlens::cli
