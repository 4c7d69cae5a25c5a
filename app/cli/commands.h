#pragma once

#include <optional>
#include <string>
#include <vector>

#include "app/compute.h"
#include "core/model/capture_request.h"
#include "core/preset/preset.h"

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
  DType dtype = DType::float32;
  std::string target;
  bool vllm_fork = false;
  std::vector<std::string> calibration_files;
  std::optional<Observer> observer;
  std::optional<double> percentile;
  bool from_checkpoint = false;

  /// The named presets, with `ignore` and the kept tokens in place of their own.
  std::vector<Preset> presets() const;
};

void capture(const Options& options);
void analyze(const Options& options);
void calibrate(const Options& options);
void resolve(const Options& options);
void export_preset(const Options& options);
void bench(const Options& options);

}  // namespace kvlens::cli
