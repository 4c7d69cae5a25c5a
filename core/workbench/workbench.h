#pragma once

#include <atomic>
#include <memory>
#include <mutex>

#include "core/base/files.h"
#include "core/model/weights/model_source.h"
#include "core/workbench/compute.h"
#include "core/workbench/requests.h"
#include "core/workbench/result_store.h"

namespace kvlens {

class ModelRunner;

/// Throws `InputError` if this names a capture or a study.
void check_has_weights(const std::string& model);

/// One open model with its text, and all that has been measured on it. The window and the command
/// line only fill requests and show results, so they cannot differ in a default or an option.
///
/// Three threads may run requests at once: one for those of the backend, one for those of the
/// model, and one for the rest. The const members are quick, and any thread may call them.
class Workbench {
 public:
  using Shared = std::shared_ptr<Workbench>;

  /// With `ModelOutput::cache` it runs the model and keeps the capture. With `ModelOutput::logits`
  /// it has none, and takes a text of any length.
  static Shared open_model(std::shared_ptr<Compute> compute, const ModelRequest& request,
                           ModelOutput reach, const Progress& progress = {});
  /// A study or a capture.
  static Shared open_file(std::shared_ptr<Compute> compute, const std::filesystem::path& path,
                          const Progress& progress = {});
  /// Whatever `ModelSource` takes, without its weights; or else as `open_file`.
  static Shared open_shape(std::shared_ptr<Compute> compute, const std::string& model,
                           const Progress& progress = {});
  /// Opens what `read` gives.
  Workbench(std::shared_ptr<Compute> compute, const std::function<Study()>& read);
  ~Workbench();

  /// If the same weights have read the same text in both, this one takes over the other's results.
  /// Call it before any request.
  bool continue_from(const Workbench& earlier);

  Compute& compute() const { return *compute_; }
  /// As it was opened: a study has its presets and its selection here.
  const Study& opened() const { return opened_; }
  const Capture& capture() const { return *opened_.capture; }
  const ModelShape& shape() const { return capture().shape; }
  /// The model as it was asked for, or the name that its capture gives.
  const std::string& model_name() const { return model_name_; }
  /// As that engine is told of it: a name on the Hub or in Ollama, or a path in full. Empty if that
  /// is unknown.
  std::string served_name(const Engine& engine) const;
  /// Where opening it differed from what was asked.
  const std::vector<std::string>& notes() const { return notes_; }
  /// The files that it was opened from, which no output may replace.
  const Paths& inputs() const { return inputs_; }
  bool has_weights() const { return runner_ != nullptr; }
  bool has_tensors() const { return !capture().layers.empty(); }
  /// False for a shape alone. A study may have results and no tensors.
  bool has_text() const { return capture().tokens > 0; }
  bool has_queries() const;
  /// Whether the heads' shares of the output KL can be measured, or were saved.
  bool has_output_kl() const;

  /// The result, if it needs no work.
  template <typename Request>
  Answer<Request> find(const Request& request) const {
    if (Answer<Request> known = store_.find(request)) return known;
    if constexpr (requires { assemble(request); }) {
      if (auto result = assemble(request)) return keep(request, *std::move(result));
    }
    return nullptr;
  }

  /// Throws `InputError` if the request is bad, or needs what is not open.
  template <typename Request>
  Answer<Request> run(const Request& request, const Progress& progress = {}) {
    if (Answer<Request> known = find(request)) return known;
    std::optional<typename Request::Result> result;
    guarded(Request::kDeviceUse, progress,
            [&](const Progress& own) { result.emplace(measure(request, own)); });
    return keep(request, *std::move(result));
  }

  /// The result of this type that was made or found last.
  template <typename Request>
  Answer<Request> latest() const {
    return store_.latest<Request>();
  }

  /// For results that depend on files which may have changed.
  template <typename Request>
  void forget() {
    store_.forget<Request>();
  }

  /// The quick survey or, `with_trials`, the whole search, which goes on where a cancelled one
  /// stopped. `publish` is called at each stage.
  Answer<TuneRequest> tune(const TuneRequest& request, bool with_trials,
                           const Tuner::Publish& publish, const Progress& progress = {});
  /// `publish` is called whenever more is known.
  Answer<AdviceRequest> advise(const AdviceRequest& request, const Advisor::Publish& publish,
                               const Progress& progress = {});
  Calibrated calibrate(const CalibrationRequest& request, const Progress& progress = {});
  Exported export_plan(const ExportRequest& request, const Progress& progress = {});
  /// So that everything is measured here, whatever a study brought. Call it before any request.
  void forget_saved_results();
  /// Starts all timings anew, on the device at hand.
  void forget_timings();
  /// Frees weights that only the tuner uses. It belongs on the model's thread.
  void release_tuner();
  /// Frees any weights until they are used again. It belongs there too.
  void unload_model();

  /// Null if that plan was not measured.
  SharedQuality quality_of(const Plan& plan, int64_t window = 0) const;
  // Each is of whatever was asked last, or of the study; null if there is none.
  Answer<NeedleRequest> latest_needles() const;
  Answer<RepliesRequest> latest_replies() const;
  Answer<AdviceRequest> latest_advice() const;
  Answer<TuneRequest> latest_tuning() const;
  /// The device that timings come from, which may be a study's, and the workloads to start with.
  std::pair<Device, LatencyRequest> timing_start() const;
  /// Of the latest request that ran the model. It belongs on the model's thread.
  const RunInfo& last_run() const;
  /// Rises with each result that took the model a while, and would be missed.
  int revision() const { return revision_; }

  /// The capture and the results, for a study of these presets.
  Study study(std::vector<WrittenPreset> presets, const DeploymentChoice& deployment) const;
  // These belong on the backend's thread.
  void save_study(const Output& output, const Study& study, const Progress& progress = {});
  void save_capture(const Output& output, const Progress& progress = {});

 private:
  template <typename Request>
  Answer<Request> keep(const Request& request, ResultOf<Request> result) const {
    auto answer = std::make_shared<const typename Request::Result>(std::move(result));
    store_.add(request, answer);
    return answer;
  }

  /// Fails if a mapped file has changed by the time that `work` ends.
  void checking_files(const std::function<void()>& work);
  /// The same, once it is the work's turn on the device.
  void guarded(DeviceUse use, const Progress& progress, const DeviceLock::Work& work);
  std::shared_ptr<Analyzer> analyzer();
  ModelRunner& runner() const;
  std::shared_ptr<LatencyMeter> meter() const;
  /// Makes this the latest state of the search, unless what is known says more.
  Answer<TuneRequest> note_tuning(const TuneRequest& request, Tuning tuning, bool with_trials);
  std::string compare_errors(const Plan& own, const Plan& nearest, const Progress& progress);
  /// Calibrates the codecs of `plan` that have no fit. Returns sentences on what it used.
  std::vector<std::string> complete_fits(Plan& plan, const Preset& preset,
                                         const Progress& progress);

  // From parts of other results, where that is enough.
  std::optional<Analysis> assemble(const ErrorRequest& request) const;
  std::optional<QualityRequest::Result> assemble(const QualityRequest& request) const;

  Analysis measure(const ErrorRequest& request, const Progress& progress);
  Analysis measure(const DequantizedRequest& request, const Progress& progress);
  DiagnosisRequest::Result measure(const DiagnosisRequest& request, const Progress& progress);
  HeadErrors measure(const HeadErrorRequest& request, const Progress& progress);
  CodeUsageRequest::Result measure(const CodeUsageRequest& request, const Progress& progress);
  RotationRequest::Result measure(const RotationRequest& request, const Progress& progress);
  AttentionRequest::Result measure(const AttentionRequest& request, const Progress& progress);
  TimingRequest::Result measure(const TimingRequest& request, const Progress& progress);
  QualityRequest::Result measure(const QualityRequest& request, const Progress& progress);
  PlanSensitivity measure(const SensitivityRequest& request, const Progress& progress);
  NeedleRequest::Result measure(const NeedleRequest& request, const Progress& progress);
  RepliesRequest::Result measure(const RepliesRequest& request, const Progress& progress);
  Advice measure(const AdviceEstimateRequest& request, const Progress& progress) const;
  HeldOutCheck measure(const HeldOutRequest& request, const Progress& progress);
  Estimate measure(const EstimateRequest& request, const Progress& progress) const;
  EstimateCurves measure(const EstimateCurvesRequest& request, const Progress& progress) const;
  AuditRequest::Result measure(const AuditRequest& request, const Progress& progress) const;
  ExportPreview measure(const PreviewRequest& request, const Progress& progress) const;

  MappedFileWatch watch_;  // first, so that it covers the files that are opened below
  std::shared_ptr<Compute> compute_;
  Study opened_;
  std::string model_name_;
  ModelAddress address_;
  std::vector<std::string> notes_;
  Paths inputs_;
  std::unique_ptr<ModelRunner> runner_;

  mutable ResultStore store_;
  std::atomic<int> revision_ = 0;
  mutable std::mutex mutex_;  // for the pointers below
  std::shared_ptr<Analyzer> analyzer_;
  mutable std::shared_ptr<LatencyMeter> meter_;
  Answer<TuneRequest> latest_tuning_;
  Answer<TuneRequest> finished_tuning_;  // the latest that has chosen a plan
};

}  // namespace kvlens
