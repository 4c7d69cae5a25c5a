#pragma once

#include <QTabWidget>
#include <QTimer>

#include "app/window/quality_flow.h"
#include "app/window/tuning_flow.h"
#include "views/results/codebook_view.h"
#include "views/results/compare_view.h"
#include "views/results/error_view.h"
#include "views/results/estimate_view.h"
#include "views/results/latency_view.h"
#include "views/results/rotation_view.h"
#include "views/results/scales_view.h"

namespace kvlens {

/// The centre tabs. It has `core` compute what the visible one needs, and hands that over.
class ResultTabs : public QTabWidget {
  Q_OBJECT

 public:
  /// As `--view` takes them, in the order of the tabs.
  static inline const QStringList kNames{"error",   "compare", "codebook", "rotation",
                                         "latency", "quality", "tune",     "scales"};

  explicit ResultTabs(Workbench& workbench);

  /// Whether the visible tab shows the workbench as it is now.
  bool is_current() const { return shown_ && shown_ == wanted_; }

  /// Whether it cannot, and says so.
  bool is_stalled() const { return resume_->isVisible(); }
  /// Unless it has nothing to show.
  void show_tab(const QString& name);
  /// The same for the first load, whichever tab a study was saved with.
  void start_on(const QString& name) {
    show_tab(name);
    follows_study_ = false;
  }
  const ScalesView* scales() const { return scales_; }
  TuningFlow& tuning() { return *tuning_; }

 signals:
  void weights_requested();

 protected:
  void changeEvent(QEvent* event) override;
  void resizeEvent(QResizeEvent* event) override;

 private:
  /// Everything that a tab's content depends on.
  struct Content {
    int tab;
    std::vector<Plan> plans;
    QStringList labels;
    int active;
    Selection selection;
    bool has_calibration;
    LatencyRequest timed;
    std::optional<Deployment> estimated;

    bool operator==(const Content&) const = default;
  };

  using HeadKey =
      std::tuple<int, int, Side, Codec, SharedCalibration, Keep>;  // layer, KV head, ...

  void follow_capture(const Loaded& loaded);
  void time_anew();
  /// Whether what the visible tab lacks could only be measured on tensors that are not here.
  bool lacks_tensors() const;
  void redraw();
  void refresh();
  void start_error(const Subject& subject);
  void start_compare(const Subject& subject);
  void start_codebook(const Subject& subject);
  void start_rotation(const Subject& subject);
  void start_latency(const Subject& subject);
  void start_estimate(const Subject& subject);
  void start_quality(const Subject& subject);
  void start_tune(const Subject& subject);
  void start_scales(const Subject& subject);
  template <typename Work, typename Show>
  void start(const Work& work, const Show& show);
  void mark_shown();
  void place_veil();
  void update_veil();

  Workbench& workbench_;
  ErrorView* error_ = new ErrorView;
  CompareView* compare_ = new CompareView;
  CodebookView* codebook_ = new CodebookView;
  RotationView* rotation_ = new RotationView;
  LatencyView* latency_ = new LatencyView;
  EstimateView* estimate_ = new EstimateView(workbench_.device_name());
  QTabWidget* latency_pages_ = named("latency_pages", new QTabWidget);
  QualityView* quality_ = new QualityView;
  TuneView* tune_ = new TuneView;
  ScalesView* scales_ = new ScalesView;
  QualityFlow* judging_ = new QualityFlow(workbench_, *quality_);
  TuningFlow* tuning_ = new TuningFlow(workbench_, *tune_);
  bool follows_study_ = true;
  std::optional<Content> wanted_;
  std::optional<Content> started_;
  std::optional<Content> shown_;
  // Kept for the open capture, so that ticking a layer measures nothing anew.
  std::optional<std::pair<HeadKey, HeadErrors>> head_;
  // Its timings depend on no capture, and last until they are asked for again.
  std::shared_ptr<LatencyMeter> meter_ =
      std::make_shared<LatencyMeter>(workbench_.compute().backend);

  QWidget* veil_ = new QWidget(this);
  QPushButton* resume_ = named("resume", new QPushButton);
  QTimer veil_delay_;
};

}  // namespace kvlens
