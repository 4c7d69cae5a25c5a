#pragma once

#include <optional>

#include "app/compute.h"
#include "app/window/document.h"
#include "app/window/jobs.h"
#include "core/measure/errors/analyzer.h"
#include "core/workbench/study/study.h"
#include "views/panels/export_choice.h"
#include "views/results/result_view.h"

namespace kvlens {

class LoadedModel;

/// A study, or just a capture, that is ready to replace what is open.
struct Loaded {
  enum class Kind { sample, file, model, config, draft };

  Kind kind;
  Study study;
  std::string name{};  ///< the file, or the model as it was asked for
  std::vector<std::string> notes{};
};

/// The window's state without its widgets: the capture, the presets, the selection and the results.
/// A load that fails or is cancelled leaves all of it as it was.
class Workbench : public QObject {
  Q_OBJECT

 public:
  /// Is told whether a load would replace the presets too. It calls `proceed` when that may happen.
  using Guard = std::function<void(bool replaces_presets, const std::function<void()>& proceed)>;

  Workbench(Compute compute, const std::vector<PresetText>& presets);

  void load(const std::function<Loaded(const Progress&)>& work);
  void open_sample();
  /// A study or a capture.
  void open_file(const QString& file);
  /// The results stay if the same weights have read the same text.
  void open_model(const ModelRequest& request);
  /// A capture with no tensors: sizes, estimates and export work, and nothing is measured on it.
  void open_config(const std::string& model);
  void set_guard(Guard guard) { guard_ = std::move(guard); }
  /// All of the state, as it would be saved.
  Study study() const;

  // Each of these gives the active preset new fits, as one step that can be undone.
  /// Texts are read by the model of the open capture.
  void calibrate(const QStringList& files);
  void load_scales(const QString& checkpoint_folder);
  void forget_calibration();

  void select(Selection selection);
  void set_view(const QString& name) { view_ = name; }
  void choose_export(const ExportChoice& choice) { export_ = choice; }
  /// Sets the length at which sizes are shown while only a config is open.
  void plan_for(int64_t tokens);
  /// Goes on with measurements that were cancelled or failed.
  void resume();
  /// For what took the model a while, and would be missed.
  void record(const std::function<void(Results&)>& change);
  void record_latency(const std::vector<Preset>& presets, const Latency& latency);

  const Compute& compute() const { return compute_; }
  const QString& device_name() const { return device_name_; }
  Document& document() { return document_; }
  Jobs& jobs() { return jobs_; }
  const QString& view() const { return view_; }
  const ExportChoice& export_choice() const { return export_; }
  const Results& results() const { return results_; }

  /// Null until the first capture is open; the members below need one.
  const std::shared_ptr<Analyzer>& analyzer() const { return analyzer_; }
  const Capture& capture() const { return analyzer_->capture(); }
  /// Null if the capture came from a file.
  const std::shared_ptr<LoadedModel>& loaded_model() const { return loaded_model_; }
  const std::optional<Origin>& origin() const { return origin_; }
  /// The model as it was asked for, or the name that its capture gives.
  const std::string& model() const { return model_; }
  bool has_tensors() const { return !capture().layers.empty(); }
  /// False for a config alone. A study may have results and no tensors.
  bool has_text() const { return capture().tokens > 0; }
  /// The length that sizes are given at.
  int64_t tokens() const { return has_text() ? capture().tokens : planned_tokens_; }
  bool has_queries() const;
  /// False for the moment between a new capture and its plans.
  bool has_plans() const { return !plans_.empty(); }
  Subject subject() const;
  const Selection& selection() const { return selection_; }
  const std::vector<Plan>& plans() const { return plans_; }
  const Plan& plan() const { return plans_[document_.active()]; }
  /// Null while that preset is being measured, or if it cannot be.
  const Analysis* analysis(int preset) const {
    return analyses_[preset] ? &*analyses_[preset] : nullptr;
  }

 signals:
  /// `goes_on` if it is the same work as before, and has kept its results.
  void opened(const kvlens::Loaded& loaded, bool goes_on);
  void calibration_changed(const QString& news);
  void recorded();
  /// The presets or the capture changed, and with them the plans.
  void plans_changed();
  /// So did the selection or a result.
  void changed();

 private:
  bool continues(const Loaded& loaded) const;
  void adopt(const Loaded& loaded);
  void refit(
      const QString& description,
      const std::function<Preset(Preset, std::vector<std::string>& notes, const Progress&)>& work);
  void replan();
  Selection clamped(Selection selection) const;

  Compute compute_;
  QString device_name_;
  Document document_;
  Guard guard_;
  std::shared_ptr<Analyzer> analyzer_;
  std::string model_;
  std::optional<Origin> origin_;
  std::shared_ptr<LoadedModel> loaded_model_;
  int64_t planned_tokens_ = 1;
  Selection selection_;
  QString view_;
  ExportChoice export_;
  Results results_;
  std::vector<Plan> plans_;
  std::vector<std::optional<Analysis>> analyses_;
  Jobs jobs_;  // last, so that its workers end before the rest goes
};

/// The built-in capture.
Capture sample_capture(const Progress& progress);

}  // namespace kvlens
