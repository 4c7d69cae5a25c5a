#pragma once

#include <optional>
#include <string>
#include <vector>

#include "app/compute.h"
#include "core/deploy/import/import.h"
#include "core/measure/quality/haystack.h"
#include "core/measure/tuning/goal.h"

namespace kvlens::cli {

/// Everything that the command line can set. Each command reads its own part.
struct Options {
  bool json = false;
  DeviceChoice device = DeviceChoice::automatic;
  std::string input;  ///< MODEL or CAPTURE
  std::string output;
  std::vector<std::string> preset_names;
  std::optional<std::string> ignore;
  std::optional<int64_t> keep_first;
  std::optional<int64_t> keep_last;
  std::optional<std::string> text_file;
  std::optional<std::string> token_ids_file;
  std::optional<int64_t> tokens;
  std::optional<int64_t> queries;
  std::optional<int64_t> context;
  std::optional<DType> dtype;
  std::string target;
  ExportOptions engine;
  bool nearest = false;
  std::vector<std::string> calibration_files;
  std::optional<Observer> observer;
  std::optional<double> percentile;
  bool from_checkpoint = false;
  std::optional<double> max_kl;
  std::optional<double> bits;
  std::optional<double> gibibytes;
  std::vector<std::string> candidates;
  std::vector<std::string> pins;
  int trials = kDefaultTrials;
  NeedleGrid needle_grid;
  std::optional<int> batch;
  bool all_presets = false;
  std::string gpu;
  std::optional<double> utilization;
  std::optional<double> weight_gibibytes;
  bool drafts = false;
  bool with_needles = false;
  bool results_only = false;

  std::optional<Budget> budget() const;

  /// The named presets, read before any model so that a bad one is found at once.
  std::vector<Imported> presets() const;
  /// One of those for this model, with `ignore` and the kept tokens in place of its own.
  Imported for_model(const Imported& preset, const ModelShape& shape) const;

  /// Finds a bad output path before the work, and one that would destroy an input.
  void check_output() const;
  /// The same where the output cannot be a folder.
  void check_output_file() const;
  void check_differs(const std::filesystem::path& an_input) const;
  /// The same for a preset of ours that would replace another tool's file.
  void check_spares(const Imported& preset) const;
};

}  // namespace kvlens::cli
