#pragma once

// How a model is served. Every size, time, KL, budget, export and report is for one deployment.

#include <map>
#include <optional>
#include <string>

#include "core/deploy/deployment/gpu_profile.h"

namespace kvlens {

struct Engine;

constexpr int kMaxBatch = 65536;
constexpr int kMaxRanks = 256;
constexpr double kDefaultUtilization = 0.9;

/// Whose allocation, rounding and kernels the figures are for.
struct Target {
  /// Null for the codecs alone, with KV Lens's kernels.
  const Engine* engine = nullptr;
  /// Each preset has the engine that it is named after or came from. `engine` is then the one that
  /// they agree on, if any, which also serves the presets that quantize nothing.
  bool follows_presets = false;

  bool operator==(const Target&) const = default;
};

/// An engine's other settings that change its memory, rounding or speed: flags by their long names
/// with no dashes in front ("block-size"), and environment variables as they are spelled.
using EngineFlags = std::map<std::string, std::string>;

struct Deployment {
  Target target{};
  GpuProfile gpu = default_gpu();
  int64_t context = 0;
  int batch = 1;
  int gpus = 1;  ///< that share each layer, by tensor parallelism
  /// The share of a GPU's memory for the weights and the cache.
  double utilization = kDefaultUtilization;
  bool drafts = false;                    ///< whether the layers for multi-token prediction run too
  std::optional<int64_t> weight_bytes{};  ///< in place of what the config implies
  /// Those of an imported config. With none, the engine is set up as an export would set it up.
  std::optional<EngineFlags> flags{};

  bool operator==(const Deployment&) const = default;
};

/// The sizes that a server's config can state.
struct ServerSizes {
  std::optional<int64_t> context{};  ///< of one sequence
  std::optional<int> batch{};
  std::optional<int> gpus{};
  std::optional<double> utilization{};

  /// These, and where one is missing, that of `other`.
  ServerSizes or_else(const ServerSizes& other) const;
  bool operator==(const ServerSizes&) const = default;
};

/// What an imported config says of its deployment.
struct ServerSetup {
  std::string model{};  ///< as the config names it; may be empty
  ServerSizes sizes{};
  EngineFlags flags{};
  std::string engine{};  ///< whose config it is, as `--target` spells it

  bool operator==(const ServerSetup&) const = default;
};

/// What a person has said of a deployment. The rest comes from an imported config, or the model.
struct DeploymentChoice {
  std::optional<const Engine*>
      engine{};  ///< null for the codecs alone; nothing follows the presets
  std::optional<GpuProfile> gpu{};
  std::optional<int64_t> vram_bytes{};  ///< of each GPU: alone, or in place of the profile's
  ServerSizes sizes{};
  std::optional<int64_t> weight_bytes{};
  bool drafts = false;
  std::optional<ServerSetup> server{};  ///< of the config that was imported

  bool operator==(const DeploymentChoice&) const = default;
};

}  // namespace kvlens
