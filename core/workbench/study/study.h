#pragma once

#include <map>
#include <memory>

#include "core/deploy/timing/latency.h"
#include "core/measure/advice/advisor.h"
#include "core/measure/quality/needle.h"
#include "core/measure/replies/replies.h"
#include "core/measure/tuning/tuner.h"
#include "core/workbench/study/selection.h"

namespace kvlens {

/// A result of several presets together.
template <typename Result>
struct Compared {
  std::vector<Preset> presets;
  Result result;
};

/// What has been measured on one model and text. Each result names its presets, so it outlives an
/// edit and applies again when the edit is taken back.
struct Results {
  /// Of errors and of qualities, the latest that are kept.
  static constexpr size_t kMostKept = 16;

  std::vector<std::pair<Preset, Analysis>> errors;
  std::vector<MeasuredPlan> qualities;
  std::shared_ptr<const Compared<NeedleResult>> needles;
  std::shared_ptr<const Compared<Replies>> replies;
  std::shared_ptr<const Advice> advice;  ///< that was measured
  std::shared_ptr<const Compared<Latency>> latency;
  std::shared_ptr<const Tuning> tuning;  ///< of a search that has chosen a plan

  void add(const Preset& preset, const Analysis& analysis);
  void add(const Preset& preset, const SharedQuality& quality);

  /// Put together layer by layer, so any ignore list will do. Nothing if a layer was not measured.
  std::optional<Analysis> analysis_of(const Plan& plan) const;
  /// Null if it was not measured.
  SharedQuality quality_of(const Plan& plan) const;
};

/// Which model read which text.
struct Origin {
  ModelRequest request;
  std::string weights;    ///< see `study_weights_digest`
  std::string text_name;  ///< for people
};

/// A preset with the text that it was written as, comments and all.
struct WrittenPreset {
  Preset preset;
  std::string yaml;

  bool operator==(const WrittenPreset&) const = default;
};

WrittenPreset written_out(const Preset& preset);

/// All of one piece of work, as docs/formats.md describes its file.
struct Study {
  /// With no layers it still gives the model's shape, and the number of tokens if there was a text.
  std::shared_ptr<const Capture> capture;
  std::optional<Origin> origin{};  ///< nothing if the capture came from a file
  std::vector<WrittenPreset> presets{};
  int active = 0;
  Selection selection{};
  std::string view{};  ///< the window's tab; may be empty
  DeploymentChoice deployment{};
  const Engine* engine = &kVllm;   ///< to export for
  ExportOptions engine_options{};  ///< of which only the fork and the convention are saved
  Results results{};
  /// Paths on this machine, which only the window's drafts have.
  std::map<std::string, std::string> bookmarks{};

  std::vector<Preset> compared() const;
  Deployment deployed() const;
  /// Of `presets`, as that deployment serves them.
  std::vector<Plan> plans() const;
};

/// The result of a plan that acts like this one; null if there is none.
SharedQuality quality_among(std::span<const MeasuredPlan> measured, const Plan& plan);
Origin origin_of(ModelRequest request, const PreparedRun& run);
/// The exact model's, which comes first among needles and replies.
Preset baseline_preset();
std::vector<Plan> with_baseline(std::vector<Plan> plans, const ModelShape& shape);
/// Where to look first.
Selection first_selection(const Capture& capture);
std::vector<Plan> resolve_all(std::span<const Preset> presets, const ModelShape& shape);
/// The same capture with no tensors.
std::shared_ptr<const Capture> outline_of(const Capture& capture);

}  // namespace kvlens
