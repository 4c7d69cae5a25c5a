#pragma once

#include <QObject>
#include <any>

#include "app/window/state/document.h"
#include "app/window/state/jobs.h"
#include "core/workbench/workbench.h"
#include "views/panels/export_choice.h"
#include "views/results/result_view.h"

namespace kvlens {

/// A workbench that is ready to replace the open one.
struct Loaded {
  enum class Kind { sample, file, parts, model, config, draft };
  Kind kind;
  Workbench::Shared workbench;
  std::string name{};  ///< the file, or the model as it was asked for
  std::vector<std::string> notes{};
  bool continues = false;  ///< it is the same work as before, and has kept its results

  const Study& study() const { return workbench->opened(); }
};

/// How the model is run on texts to calibrate on; by default, as it was for the open capture.
struct CalibrationRun {
  std::optional<int64_t> tokens{};
  std::optional<DType> dtype{};
};

/// What the person has chosen in the window: the presets, the deployment and the selection. It puts
/// their requests to the workbench off the GUI thread. A load that fails changes nothing.
class Session : public QObject {
  Q_OBJECT

 public:
  /// What a load takes the place of. `everything` includes the presets and the deployment.
  enum class Replaces { nothing, results, everything };
  /// Calls `proceed` when that may be replaced, and says whether unsaved work was given up for it.
  using LoadGuard =
      std::function<void(Replaces, const std::function<void(bool discards)>& proceed)>;
  using Loader = std::function<Loaded(const std::shared_ptr<Compute>&, const Progress&)>;
  using Work = std::function<void(Workbench&, const Progress&)>;

  /// `choice` is for the first model that is opened.
  Session(std::shared_ptr<Compute> compute, const std::vector<PresetText>& presets,
          DeploymentChoice choice = {});

  /// The guard is asked before the work starts. It is asked again afterwards, unless all that the
  /// load turns out to replace was given up then.
  void load(Replaces expected, const Loader& work);
  /// Until a preset is changed, each model that opens brings its `first_presets`.
  void follow_model_with_presets() { has_first_presets_ = true; }
  bool shows_sample() const { return shows_sample_; }

  void open_sample();
  /// A study or a capture.
  void open_file(const QString& file, bool is_study = false);
  /// The study that the parts of a split job merge to.
  void open_parts(const QStringList& paths);
  /// The results stay if the same weights have read the same text. `notes` are on how that was
  /// read.
  void open_model(const ModelRequest& request, const std::vector<std::string>& notes = {});
  /// Sizes, estimates and export work on it, and nothing is measured.
  void open_config(const std::string& model);
  void set_load_guard(LoadGuard guard) { load_guard_ = std::move(guard); }

  /// The result, if the workbench has it. If not, it is measured in `lane`, and `answered` follows.
  template <typename Request>
  Answer<Request> result(Jobs::Kind lane, const Request& request) {
    return result(lane, request, [request](Workbench& workbench, const Progress& progress) {
      workbench.run(request, progress);
    });
  }

  /// The same with other `work`. A request that failed or was cancelled waits for `retry`.
  template <typename Request>
  Answer<Request> result(Jobs::Kind lane, const Request& request, const Work& work) {
    if (Answer<Request> known = workbench_->find(request)) {
      drop(lane);
      return known;
    }
    const auto* asked = std::any_cast<Request>(&asked_in(lane));
    if (asked == nullptr || *asked != request) {
      hold(lane, request);
      start(lane, work);
    }
    return nullptr;
  }

  /// Ends the lane's work, and leaves this request waiting for `retry`.
  template <typename Request>
  void hold(Jobs::Kind lane, const Request& request) {
    asked_in(lane) = request;
    jobs_.cancel(lane);
  }

  void start(Jobs::Kind lane, const Work& work);
  /// Ends the lane's work, as its result is no longer wanted.
  void drop(Jobs::Kind lane);
  void retry();

  // Each of these changes the active preset's scales, as one step that can be undone.
  void calibrate(const QStringList& files);
  void load_scales(const QString& checkpoint_folder);
  void forget_calibration();

  /// With an empty name, it ends that comparison. A file that cannot be used changes nothing.
  void compare_dequantized(const QString& file);

  void select(Selection selection);
  void set_view(const QString& name) { view_ = name; }
  void set_calibration_run(const CalibrationRun& run) { calibration_run_ = run; }
  /// One step that can be undone, or with quick `continuous` ones, a part of one.
  void choose_deployment(const DeploymentChoice& choice, const QString& description,
                         bool continuous = false);
  /// Another engine becomes the deployment's too.
  void choose_export(const ExportChoice& choice);

  Compute& compute() const { return *compute_; }
  const QString& device_name() const { return device_name_; }
  Document& document() { return document_; }
  Jobs& jobs() { return jobs_; }
  const QString& view() const { return view_; }
  const DeploymentChoice& choice() const { return choice_; }

  /// Null until the first load; the members below need one.
  const Workbench::Shared& workbench() const { return workbench_; }
  const ModelShape& shape() const { return workbench_->shape(); }
  /// All of the state, as it would be saved.
  Study study() const;
  /// The captured text's length; with no text, the deployment's context.
  int64_t tokens() const {
    return workbench_->has_text() ? workbench_->capture().tokens : deployment_.context;
  }
  const Deployment& deployment() const { return deployment_; }
  /// Its engine is the active preset's in this deployment. If that has none, it is the imported
  /// config's, the one that the other presets agree on, or else the one that was chosen last.
  ExportChoice export_choice() const;
  /// False for the moment between a new workbench and its plans.
  bool has_plans() const { return !presets_.empty(); }
  const std::vector<ResolvedPreset>& presets() const { return presets_; }
  const Plan& plan() const { return presets_[document_.active()].plan; }
  const Selection& selection() const { return selection_; }
  Subject subject() const;
  /// Whether what is open cannot give this metric.
  bool lacks(Metric metric) const;
  /// Null while that preset is being measured, or if it cannot be. It has the shares of the output
  /// KL if the selected metric needs them.
  Answer<ErrorRequest> errors(int preset) const;
  /// Of the capture's keys and values from another quantizer, to compare; may be empty.
  const QString& dequantized_file() const { return dequantized_file_; }

 signals:
  void opened(const kvlens::Loaded& loaded);
  void calibration_changed(const QString& news);
  /// The presets, the deployment or the model changed, and with them the plans.
  void plans_changed();
  /// So did the selection.
  void changed();
  void export_chosen();
  /// The workbench has a new result.
  void answered();

 private:
  class DeploymentChange;

  std::any& asked_in(Jobs::Kind lane) { return asked_[static_cast<size_t>(lane)]; }
  /// Whether the request seems to be for the model and the text that are open.
  bool repeats(const ModelRequest& request) const;
  void start_load(const Loader& work, Replaces given_up);
  void adopt(Loaded loaded);
  void refit(const QString& description, const CalibrationRequest& request);
  void replan();
  void measure_errors();
  /// Runs the request of the active preset or, once that is known, of another one that is not.
  template <typename RequestOf>
  void measure_missing(Jobs::Kind lane, RequestOf request_of);
  Selection clamped(Selection selection) const;

  std::shared_ptr<Compute> compute_;
  QString device_name_;
  Document document_;
  LoadGuard load_guard_ = [](Replaces, const auto& proceed) { proceed(false); };
  Workbench::Shared workbench_;
  std::vector<ResolvedPreset> presets_;
  DeploymentChoice choice_;
  Deployment deployment_;
  CalibrationRun calibration_run_;
  Selection selection_;
  QString view_;
  QString dequantized_file_;
  bool has_first_presets_ = false;
  bool shows_sample_ = false;
  ExportChoice export_;
  std::array<std::any, Jobs::kKinds> asked_;  // each lane's latest request that lacks its result
  Jobs jobs_;                                 // last, so that its workers end before the rest goes
};

/// What is compared when nothing was asked for: llama.cpp's usual types for a GGUF.
std::vector<PresetText> first_presets(const ModelShape& shape = {});

/// The built-in capture.
Capture sample_capture(const Progress& progress);

}  // namespace kvlens
