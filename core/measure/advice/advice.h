#pragma once

// Which plan to serve, for a deployment and a goal.

#include <algorithm>
#include <array>
#include <map>

#include "core/deploy/cost/estimate.h"
#include "core/deploy/engines/common/engine.h"
#include "core/measure/quality/quality.h"

namespace kvlens {

/// The deployment's own sequences must always fit.
struct AdviceGoal {
  std::optional<double> capacity{};  ///< as a multiple of today's
  std::optional<double> max_kl{};    ///< for the upper end of the mean's interval
  /// The best plan has the most capacity within that limit. Else it has the least KL for its speed.
  bool seeks_most = false;

  bool operator==(const AdviceGoal&) const = default;
};

/// All that advice depends on, apart from the model and the corpus.
struct AdviceQuestion {
  AdviceGoal goal;
  Preset today;           ///< what runs now
  ExportOptions options;  ///< with the deployment, whose target must be an engine

  const Deployment& deployment() const { return options.deployment; }
  const Engine& engine() const { return *options.deployment.target.engine; }
  bool operator==(const AdviceQuestion&) const = default;
};

/// A plan that was considered. All but its quality is estimated.
struct Candidate {
  enum class Kind { today, stock, tuned };

  Kind kind = Kind::stock;
  Preset preset;
  Plan plan;
  bool needs_build = false;  ///< the engine's default build runs it slowly
  bool is_served = true;     ///< only today's plan may not be
  double bits_per_value = 0;
  Capacity capacity{};
  std::optional<double> decode_step{};  ///< in seconds, at `Advice::timed_batch`
  std::optional<double> prefill_tokens_per_second{};
  SharedQuality quality{};  ///< null until it is measured

  double kl() const { return quality ? quality->kl_mean : NAN; }
};

/// In the order of `Yardstick`, as studies and JSON reports spell them.
constexpr auto kYardstickNames =
    std::to_array<std::string_view>({"bfloat16", "q8_0_weights", "q4_0_weights"});

struct Advice {
  AdviceQuestion question;
  /// Today's plan, the stock ones from the largest down, and then any tuned one.
  std::vector<Candidate> candidates{};
  int64_t needed_sequences = 1;
  int64_t needed_tokens = 0;
  int timed_batch = 1;

  // Places among the candidates. Before any is measured, there are none.
  std::optional<size_t> recommended{};
  std::optional<size_t> runner_up{};
  std::optional<size_t> near_miss{};  ///< just fails the goal, but is far better otherwise
  std::optional<size_t> nearest{};    ///< to the goal, if nothing meets it

  /// What KV Lens's plugin could do for the goal in this engine. It is measured, and no candidate.
  std::optional<Candidate> plugin{};

  std::map<Yardstick, double> yardsticks{};  ///< their mean KL on the same text
  std::string provenance{};                  ///< empty until the candidates are measured
  std::vector<std::string> notes{};

  const Candidate& today() const { return candidates.front(); }
  bool is_measured() const { return !provenance.empty(); }
  /// The capacity that meets both needs.
  int64_t goal_tokens() const {
    return std::max(needed_tokens, needed_sequences * question.deployment().context);
  }
  bool has_room(const Candidate& candidate) const;
  bool meets_goal(const Candidate& candidate) const;
  /// Whether the plugin's plan meets the goal, and clearly beats any plan that is recommended.
  bool plugin_gains() const;
  /// Sets the four places.
  void decide();
};

/// Gives a side's codec its fit. It may be empty, and settings that need one are then left out.
using CalibrateCodec = std::function<SharedCalibration(Side, const Codec&)>;

/// Today's plan and the engine's own settings, with their estimates. Throws `InputError` if there
/// is no engine, or the model cannot be deployed so.
Advice estimated_advice(const AdviceQuestion& question, const ModelShape& shape,
                        const CalibrateCodec& calibrate = {});
/// With the estimates for that advice.
Candidate candidate_for(Candidate::Kind kind, Preset preset, const Advice& advice,
                        const ModelShape& shape);
/// KV Lens's best built-ins that the plugin serves in the advice's engine, and that have the room.
/// The largest comes first. They have no fits yet.
std::vector<Candidate> plugin_candidates(const Advice& advice, const ModelShape& shape);
/// Gives its preset and its plan the fits that they need.
void calibrate_candidate(Candidate& candidate, const ModelShape& shape,
                         const CalibrateCodec& calibrate);

}  // namespace kvlens
