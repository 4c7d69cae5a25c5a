#pragma once

// What the window and the command line can ask of a `Workbench`. A request holds all that its
// result depends on, apart from the open model and text, so equal requests have equal results.

#include <optional>
#include <string>
#include <vector>

#include "core/base/error.h"
#include "core/deploy/cost/estimate_curves.h"
#include "core/deploy/engines/preview.h"
#include "core/deploy/timing/benchmark.h"
#include "core/measure/errors/attention_weights.h"
#include "core/measure/errors/code_usage.h"
#include "core/measure/errors/head_diagnosis.h"
#include "core/measure/errors/head_errors.h"
#include "core/measure/errors/rotation_effect.h"
#include "core/measure/sensitivity/sensitivity_meter.h"
#include "core/workbench/device_lock.h"
#include "core/workbench/preset_options.h"
#include "core/workbench/study/study.h"

namespace kvlens {

/// The start of each request: what it gives, and how it uses the device.
template <typename Gives, DeviceUse Use = DeviceUse::shared>
struct RequestFor {
  using Result = Gives;
  static constexpr DeviceUse kDeviceUse = Use;
  bool operator==(const RequestFor&) const = default;
};

// These run on the backend, and all but the timings need the capture's tensors.

/// Each head's error.
struct ErrorRequest : RequestFor<Analysis> {
  Plan plan;
  /// With this, also each head's share of the output KL. Only `find` gives that, once the
  /// `SensitivityRequest` of this window has run.
  std::optional<int64_t> kl_window{};
  bool operator==(const ErrorRequest&) const = default;
};

/// The same for a file of keys and values that another quantizer has decoded.
struct DequantizedRequest : RequestFor<Analysis> {
  std::filesystem::path file;
  bool operator==(const DequantizedRequest&) const = default;
};

/// Why one query head loses. Gives nothing if its layer has no queries.
struct DiagnosisRequest : RequestFor<std::optional<HeadDiagnosis>> {
  Plan plan;
  CacheSlot slot{};
  int head = 0;
  int64_t context = 0;  ///< at which the cures' bytes count
  bool operator==(const DiagnosisRequest&) const = default;
};

/// The selected KV head and side, under its layer's codec even if the layer is ignored.
struct HeadChoice {
  Plan plan;
  Selection at;
  int kv_head() const { return plan.layers[at.slot].shape.kv_head_of(at.head); }
  LayerPlan layer() const { return plan.layers[at.slot].of_head(kv_head()); }
  /// Compares only what decides that head's bytes.
  bool operator==(const HeadChoice& other) const;
};

struct HeadErrorRequest : RequestFor<HeadErrors> {
  HeadChoice head;
  bool operator==(const HeadErrorRequest&) const = default;
};

/// Gives nothing if no token of the head is quantized.
struct CodeUsageRequest : RequestFor<std::optional<CodeUsage>> {
  HeadChoice head;
  bool operator==(const CodeUsageRequest&) const = default;
};

struct RotationRequest : RequestFor<std::pair<RotationEffect, RotationTrials>> {
  HeadChoice head;
  bool operator==(const RotationRequest& other) const {
    return head == other.head && head.plan == other.head.plan;
  }
};

/// One query's attention weights. Gives nothing if the layer has no queries.
struct AttentionRequest : RequestFor<std::optional<AttentionWeights>> {
  std::vector<Plan> plans;
  Selection at;
  bool operator==(const AttentionRequest&) const = default;
};

/// Our kernels' times at the model's shape.
struct TimingRequest : RequestFor<Compared<Latency>, DeviceUse::exclusive> {
  std::vector<ResolvedPreset> presets;
  LatencyRequest workloads;
  bool operator==(const TimingRequest&) const = default;
};

// These run the model.

/// What a plan was run with.
struct RunInfo {
  Device device = Device::cpu;
  std::string device_name{};
  DType dtype = DType::float32;
  std::string text_name{};
  std::vector<std::string> notes{};  ///< where the run differs from what was asked
};

struct Qualities {
  std::vector<MeasuredPlan> by_preset;  ///< with no quality for a plan that has errors
  int64_t window;
};

/// KL and perplexity.
struct QualityRequest : RequestFor<Qualities> {
  std::vector<ResolvedPreset> presets;
  int64_t window = 0;  ///< the text is read in windows this long; 0 for the model's context
  bool operator==(const QualityRequest&) const = default;
};

/// Each KV head's share of that KL.
struct SensitivityRequest : RequestFor<PlanSensitivity> {
  Plan plan;
  int64_t window = 0;  ///< as in a `QualityRequest`
  bool operator==(const SensitivityRequest&) const = default;
};

struct NeedleRequest : RequestFor<Compared<NeedleResult>> {
  std::vector<ResolvedPreset> presets;
  NeedleGrid grid{};
  /// If the grid has no lengths, they double up to this one. By default it suits the device.
  std::optional<int64_t> longest{};
  bool operator==(const NeedleRequest&) const = default;
};

/// Other settings start all of a search's measurements anew.
struct TrialSettings {
  std::optional<int64_t>
      tokens{};  ///< of each trial; by default `kDefaultTokens`, or fewer for advice
  /// By default the open model's type, but float16 in place of float32 for a large model on a GPU.
  std::optional<DType> dtype{};
  bool operator==(const TrialSettings&) const = default;
};

/// For `Workbench::tune`. Its result is the furthest state that the search has reached.
struct TuneRequest : RequestFor<Tuning> {
  Goal goal;
  TrialSettings trials{};
  bool operator==(const TuneRequest&) const = default;
};

struct HeldOutCheck {
  SharedQuality quality;
  Sensitivities sensitivities;  ///< the search's, and those of the plan's codecs
};

/// Any plan on the text that a search holds out.
struct HeldOutRequest : RequestFor<HeldOutCheck> {
  Plan plan;
  TrialSettings trials{};
  size_t trials_known = 0;  ///< how many trials have run, as each may change the sensitivities
  bool operator==(const HeldOutRequest&) const = default;
};

/// Greedy replies to the corpus's prompts.
struct RepliesRequest : RequestFor<Compared<Replies>> {
  std::vector<ResolvedPreset> presets;
  int64_t context = 0;               ///< of a prompt and its reply; 0 for the model's
  std::optional<int> prompts{};      ///< at most; by default, what suits the device
  std::optional<int> most_tokens{};  ///< of a reply
  bool operator==(const RepliesRequest&) const = default;
};

/// For `Workbench::advise`.
struct AdviceRequest : RequestFor<Advice> {
  AdviceQuestion question;
  std::optional<int64_t> tokens{};  ///< that judge the plans; by default, what suits the device
  TrialSettings trials{};
  bool operator==(const AdviceRequest&) const = default;
};

// These need only the model's shape.

/// What is known of the candidates before any is measured.
struct AdviceEstimateRequest : RequestFor<Advice, DeviceUse::none> {
  AdviceQuestion question;
  bool operator==(const AdviceEstimateRequest&) const = default;
};

/// One preset's memory and time.
struct EstimateRequest : RequestFor<Estimate, DeviceUse::none> {
  Preset preset;
  Deployment deployment;
  bool operator==(const EstimateRequest&) const = default;
};

/// The same for several side by side, and over a range of lengths.
struct EstimateCurvesRequest : RequestFor<EstimateCurves, DeviceUse::none> {
  std::vector<Preset> presets;
  Deployment deployment;
  bool operator==(const EstimateCurvesRequest&) const = default;
};

/// What is wrong with a preset's file.
struct AuditRequest : RequestFor<std::vector<Diagnostic>, DeviceUse::none> {
  SourceFile source;
  bool operator==(const AuditRequest&) const = default;
};

struct PreviewRequest : RequestFor<ExportPreview, DeviceUse::none> {
  Preset preset;
  const Engine* engine;
  ExportOptions options;
  bool operator==(const PreviewRequest&) const = default;
};

// These read or write files, so their results are not kept.

struct CalibrationRequest {
  Preset preset;
  Paths files{};  ///< texts, folders and captures; with none, the model-written sample
  bool uses_open_capture = false;   ///< it is fitted on too, and every file must then be a capture
  std::optional<int64_t> tokens{};  ///< of each text, at most; by default as for the open text
  std::optional<DType> dtype{};     ///< by default that of the open capture, or float32
  int64_t context = 0;              ///< that the fits cover; 0 for the model's
  /// In place of all that: the checkpoint, a folder or a Hub name, whose own scales are loaded.
  std::optional<std::string> checkpoint{};
};

struct Calibrated {
  Preset preset;
  std::vector<std::string> notes{};  ///< where a run differs from what was asked
};

struct ExportRequest {
  ResolvedPreset subject;
  const Engine* engine;
  ExportOptions options;
  std::filesystem::path output;
  bool takes_nearest = false;  ///< if the engine cannot serve the plan
  bool is_dry_run = false;     ///< nothing is written
};

/// An export that was refused, where `takes_nearest` would have served.
struct NearestPlanOffered : InputError {
  NearestPlanOffered(const std::string& message, bool fork)
      : InputError("{}", message), fork_serves_it(fork) {}
  bool fork_serves_it;
};

struct Exported {
  Export written;
  std::vector<std::string> warnings;
};

}  // namespace kvlens
