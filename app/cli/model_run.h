#pragma once

// What the commands that run a model have in common.

#include <nlohmann/json_fwd.hpp>

#include "app/cli/options.h"
#include "core/model/forward/language_model.h"

namespace kvlens::cli {

/// Throws `InputError` if CUDA was asked for and the model cannot use it.
Compute compute_for_model(const Options& options);

/// With a model-written text if the options name none.
ModelRequest model_request(const Options& options, Reach reach);

/// A model that can predict, and the text to give it.
struct ModelRun {
  ModelRun(const ModelRequest& request, const Compute& compute);

  /// Opens the model anew, to run in this type.
  void set_dtype(DType dtype);

  /// The plans of the options' presets, as `Options::presets` read them.
  std::vector<Plan> plans(const Options& options, std::span<const Imported> presets) const;
  /// The fields that start each report.
  nlohmann::ordered_json provenance() const;
  /// "gpt2 reading notes.txt, in float32 on CPU"
  std::string description() const;

  PreparedRun prepared;
  std::unique_ptr<LanguageModel> model;
};

}  // namespace kvlens::cli
