#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/base/progress.h"
#include "core/base/tensor.h"
#include "core/model/checkpoint.h"

namespace kvlens {

constexpr int64_t kDefaultTokens = 2048;
constexpr int64_t kDefaultQueries = 64;

struct CaptureRequest {
  std::string model;  ///< a folder or a Hub name
  std::string text{};
  std::optional<std::filesystem::path> token_ids_file{};  ///< replaces the text
  std::optional<int64_t> tokens{};   ///< at most; by default all ids, or `kDefaultTokens` of text
  std::optional<int64_t> queries{};  ///< by default `kDefaultQueries`, all in the second half
  DType dtype = DType::float32;
};

/// A request with its model found, opened and checked, and its text tokenized.
struct PreparedRun {
  std::string config_text;
  DecoderConfig config;
  Checkpoint checkpoint;
  std::vector<int64_t> token_ids;
  std::vector<int64_t> query_positions;
  DType dtype = DType::float32;
  std::vector<std::string> notes;  ///< where the run differs from what was asked
};

/// Finds every fault that can be found before the weights are read, the cheapest first.
PreparedRun prepare_run(const CaptureRequest& request, const Progress& progress = {});

/// Evenly spaced up to the last token: over the second half, or further back if they need the room.
std::vector<int64_t> spread_queries(int64_t tokens, std::optional<int64_t> count);

/// A model-written text, for when the user has none at hand.
std::string_view sample_text();

/// The cache of a folder, a config.json, a Hub model or a capture. No weights are needed.
ModelShape load_model_shape(const std::string& model, const Progress& progress = {});

}  // namespace kvlens
