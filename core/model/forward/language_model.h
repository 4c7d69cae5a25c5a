#pragma once

#include <array>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "core/base/error.h"
#include "core/model/capture/capture.h"
#include "core/model/forward/fitted_plan.h"
#include "core/model/forward/model_request.h"
#include "core/model/forward/output_gradients.h"
#include "core/runtime/backend/backend.h"

namespace kvlens {

/// The exact model's own numbers have outgrown the type that it runs in.
class TypeOverflow : public InputError {
 public:
  using InputError::InputError;
};

struct TokenChoice {
  int32_t token = 0;
  float probability = 0;
};
/// The likeliest first. A vocabulary with fewer tokens leaves the last ones at zero.
using TopChoices = std::array<TokenChoice, 5>;

/// A cached vector that decoded to infinity or NaN.
struct CacheOverflow {
  LayerIndex layer;
  Side side;
  int64_t head;
  int64_t token;
};

/// What really went through the codecs' bytes on its way to attention.
struct CacheLog {
  BySlot<int64_t> quantized_values;         ///< those that some query reads
  std::optional<CacheOverflow> overflow{};  ///< the first
};

/// One run's next-token distributions, position by position. Where a position is not scored, its
/// numbers are NaN.
struct Predictions {
  std::vector<double> kl;  ///< from the exact model's, in nats; infinite after an overflow
  // A trial leaves these two empty.
  std::vector<float> log_probability;  ///< of the token that follows; NaN at the last position
  std::vector<TopChoices> choices;
  CacheLog log;
};

/// Plans that run `together` share their matrix products, which is quicker on short windows. A
/// result then depends, by rounding, on which plans ran beside it.
enum class Batching { apart, together };

/// Runs one window of text under any number of plans, and keeps the exact model's results to
/// compare them with. Its model must outlive it.
class ForwardPass {
 public:
  virtual ~ForwardPass() = default;

  /// Known once `LanguageModel::compare` has run.
  virtual const Predictions& exact() const = 0;
  /// The exact model's, position after position, to hold against another implementation.
  virtual std::vector<float> logits() = 0;

  /// Quicker for many plans: each starts from the exact hidden states at its first lossy layer, and
  /// they run in batches. The result may differ from `compare`'s by rounding.
  virtual std::vector<Predictions> run_trials(std::span<const FittedPlan> plans,
                                              const Progress& progress) = 0;
  /// Backward passes, a layer at a time. The model must outlive the result.
  virtual std::unique_ptr<OutputGradients> gradients(GradientEffort effort,
                                                     const Progress& progress) = 0;
};

/// A window, and the plans to run in it.
struct Comparison {
  ForwardPass* pass;
  std::span<const FittedPlan> plans;
};

using TakePredictions = std::function<void(size_t comparison, std::vector<Predictions> by_plan)>;

/// A prompt to go on from, under a plan.
struct Generation {
  const std::vector<int64_t>* prompt;
  const FittedPlan* plan;
  bool is_prefilled = false;  ///< as the plan's engine does that; else it is read as in decoding
};

struct StopRule {
  int64_t most_tokens = 0;
  std::vector<int64_t> ids{};
};

struct Continuation {
  std::vector<int64_t> tokens;
  CacheLog log;
  bool has_ended = false;  ///< its last token is one that stops it
};

/// Roundings of a model that people know, to give the KL of a cache a scale.
enum class Yardstick { bfloat16, q8_0_weights, q4_0_weights };

/// A checkpoint that runs with any plan's cache. As many layers stay on the device as fit there.
/// One thread may use it at a time.
class LanguageModel {
 public:
  virtual ~LanguageModel() = default;

  virtual const ModelFiles& files() const = 0;
  const ModelShape& shape() const { return files().config.shape; }
  virtual Backend& backend() const = 0;
  /// "notes.txt, in float32 on NVIDIA H100"
  std::string provenance(const std::string& text_name) const {
    return fmt::format("{}, in {} on {}", text_name, name_of(files().dtype),
                       backend().device_name());
  }

  /// In one pass over the weights.
  virtual std::vector<Capture> capture(std::span<const DocumentToCapture> documents,
                                       const Progress& progress) = 0;
  virtual std::unique_ptr<ForwardPass> forward_pass(Window window) = 0;
  /// Runs each from the first layer; the passes are this model's. Weights that do not stay on the
  /// device are loaded once for as many as have room there, which changes no result. `take` gets
  /// each one's results in turn, and may destroy its pass.
  virtual void compare(std::span<const Comparison> all, Batching batching,
                       const TakePredictions& take, const Progress& progress) = 0;
  /// The KL at each position of each of this model's passes, with an exact cache and all layers
  /// rounded so.
  virtual std::vector<std::vector<double>> kl_of(Yardstick yardstick,
                                                 std::span<ForwardPass* const> passes,
                                                 const Progress& progress) = 0;
  /// Greedy decoding, in batches.
  virtual std::vector<Continuation> generate(std::span<const Generation> all, const StopRule& stop,
                                             const Progress& progress) = 0;
  /// Frees the layers on the device. They are loaded again when they are needed.
  virtual void unload() = 0;
};

/// It runs on the backend's device. `files` must reach the logits.
std::unique_ptr<LanguageModel> make_language_model(ModelFiles files,
                                                   std::shared_ptr<Backend> backend);

}  // namespace kvlens
