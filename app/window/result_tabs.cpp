#include "app/window/result_tabs.h"

#include <QTabBar>

#include "views/theme.h"
#include "views/wording.h"

namespace kvlens {
namespace {

/// Most results come sooner, and a veil over those would only flicker.
constexpr int kVeilDelayMilliseconds = 200;

constexpr std::array kPurposes{"Which layers and heads suffer",
                               "The presets side by side",
                               "How the codec's levels fit the selected head",
                               "What a rotation does and gains",
                               "Time and memory, measured or estimated",
                               "What the presets do to the model's output",
                               "Search for the best plan within a budget",
                               "Where fixed scales come from, and what they clip"};

/// A study's errors were not measured here.
Subject as_measured(Subject subject, std::span<const Analysis> analyses) {
  QStringList devices;
  for (const Analysis& analysis : analyses) devices << text(analysis.device);
  devices.removeDuplicates();
  subject.device = devices.join(" and ");
  return subject;
}

HeadSample selected_head(Analyzer& analyzer, const Subject& subject) {
  const Selection& at = subject.selection;
  return head_sample(analyzer, subject.plan, at.layer, at.side,
                     subject.layer().shape.kv_head_of(at.head));
}

}  // namespace

ResultTabs::ResultTabs(Workbench& workbench) : workbench_(workbench) {
  latency_pages_->setDocumentMode(true);
  latency_pages_->addTab(latency_, "Measured");
  latency_pages_->addTab(estimate_, "Estimated for any GPU");
  for (QWidget* page : std::array<QWidget*, 8>{error_, compare_, codebook_, rotation_,
                                               latency_pages_, quality_, tune_, scales_}) {
    addTab(page, capitalized(kNames[count()]));
  }
  for (const ResultView* view : findChildren<ResultView*>())
    connect(view, &ResultView::selection_requested, &workbench_, &Workbench::select);
  for (const ModelView* view : std::array<ModelView*, 2>{quality_, tune_})
    connect(view, &ModelView::weights_requested, this, &ResultTabs::weights_requested);
  setDocumentMode(true);

  veil_->setAutoFillBackground(true);
  (new QVBoxLayout(veil_))->addWidget(resume_, 0, Qt::AlignCenter);
  veil_->hide();
  veil_delay_.setSingleShot(true);
  veil_delay_.setInterval(kVeilDelayMilliseconds);

  connect(&veil_delay_, &QTimer::timeout, this, [this] {
    QPalette misty;
    misty.setColor(QPalette::Window, theme::translucent(palette().color(QPalette::Base), 0.72));
    veil_->setPalette(misty);
    resume_->setPalette(palette());
    place_veil();
    veil_->show();
    veil_->raise();
  });
  connect(resume_, &QPushButton::clicked, this,
          [this] { lacks_tensors() ? weights_requested() : workbench_.resume(); });
  connect(this, &QTabWidget::currentChanged, this, &ResultTabs::refresh);
  connect(&workbench_, &Workbench::changed, this, &ResultTabs::refresh);
  connect(&workbench_.jobs(), &Jobs::state_changed, this, &ResultTabs::update_veil);
  connect(&workbench_, &Workbench::opened, this, &ResultTabs::follow_capture);
  connect(latency_pages_, &QTabWidget::currentChanged, this, &ResultTabs::refresh);
  connect(&estimate_->form(), &DeploymentForm::changed, this, [this] {
    workbench_.plan_for(estimate_->form().deployment().context);
    refresh();
  });
  connect(latency_, &LatencyView::request_changed, this, &ResultTabs::refresh);
  connect(latency_, &LatencyView::remeasure_requested, this, [this] {
    time_anew();
    redraw();
  });
  const Device device = workbench_.compute().backend->device();
  latency_->offer(device, LatencyRequest::usual_on(device));
}

void ResultTabs::show_tab(const QString& name) {
  if (const auto tab = static_cast<int>(kNames.indexOf(name)); isTabEnabled(tab))
    setCurrentIndex(tab);
}

void ResultTabs::time_anew() {
  const std::shared_ptr<Backend>& backend = workbench_.compute().backend;
  if (!meter_->can_time())
    latency_->offer(backend->device(), LatencyRequest::usual_on(backend->device()));
  meter_ = std::make_shared<LatencyMeter>(backend);
}

void ResultTabs::redraw() {
  started_.reset();
  shown_.reset();
  refresh();
}

void ResultTabs::follow_capture(const Loaded& loaded) {
  head_.reset();
  started_.reset();
  shown_.reset();
  const ModelShape& shape = workbench_.capture().shape;
  estimate_->form().set_model(shape);
  workbench_.plan_for(estimate_->form().deployment().context);
  if (const auto& saved = loaded.study.results.latency) {
    meter_ = std::make_shared<LatencyMeter>(workbench_.compute().backend, saved->result,
                                            resolve_all(saved->presets, shape));
    latency_->offer(saved->result.device, saved->result.request);
    latency_pages_->setCurrentWidget(latency_);
  } else if (!meter_->can_time() && !workbench_.results().latency) {
    time_anew();
  }
  if (!workbench_.has_text()) {
    setCurrentWidget(latency_pages_);
    latency_pages_->setCurrentWidget(estimate_);
  }
  for (int tab = 0; tab < count(); ++tab) {
    const bool is_close_up = widget(tab) == codebook_ || widget(tab) == rotation_;
    setTabEnabled(tab, is_close_up ? workbench_.has_tensors()
                                   : workbench_.has_text() || widget(tab) == latency_pages_);
    setTabToolTip(
        tab, isTabEnabled(tab) ? kPurposes[tab] : "This needs the model's weights, or a capture");
  }
  if (std::exchange(follows_study_, true)) show_tab(text(loaded.study.view));
}

void ResultTabs::changeEvent(QEvent* event) {
  QTabWidget::changeEvent(event);
  // Charts hold the theme's colours. Their views learn of it after this does.
  if (event->type() == QEvent::PaletteChange) QTimer::singleShot(0, this, &ResultTabs::redraw);
}

bool ResultTabs::lacks_tensors() const {
  return workbench_.has_plans() && !workbench_.has_tensors() && currentWidget() != latency_pages_;
}

void ResultTabs::resizeEvent(QResizeEvent* event) {
  QTabWidget::resizeEvent(event);
  place_veil();
}

void ResultTabs::place_veil() {
  // While a large batch is being timed, a smaller one can still be chosen.
  const int clear = currentWidget() != latency_pages_
                        ? 0
                        : latency_pages_->tabBar()->height() + 2 +
                              (estimate_->isVisible() ? estimate_->form().geometry().bottom()
                                                      : latency_->end_of_controls());
  veil_->setGeometry(rect().adjusted(0, tabBar()->height() + clear, 0, 0));
}

void ResultTabs::update_veil() {
  resume_->setText(lacks_tensors() ? "These results are outdated: the study has none for these "
                                     "settings.\nUndo, or click to load the model."
                                   : "These results are outdated. Measure again");
  resume_->setVisible(wanted_ && !workbench_.jobs().is_busy());
  if (is_current()) {
    veil_delay_.stop();
    veil_->hide();
  } else if (!veil_delay_.isActive()) {
    veil_delay_.start();
  }
}

void ResultTabs::mark_shown() {
  shown_ = wanted_;
  update_veil();
}

void ResultTabs::refresh() {
  workbench_.set_view(kNames.value(currentIndex()));
  if (!workbench_.has_plans()) return;
  const bool estimates = latency_pages_->currentWidget() == estimate_;
  Document& document = workbench_.document();
  wanted_ = {currentIndex(),
             workbench_.plans(),
             document.labels(),
             document.active(),
             workbench_.selection(),
             !document.preset().calibrations.empty(),
             latency_->request(),
             estimates ? std::optional(estimate_->form().deployment()) : std::nullopt};
  update_veil();
  Jobs& jobs = workbench_.jobs();
  if (jobs.is_running(Jobs::Kind::view) && started_ == wanted_) return;
  jobs.cancel(Jobs::Kind::view);
  if (is_current()) return;
  if (estimates && currentWidget() == latency_pages_) return start_estimate(workbench_.subject());
  // Nothing is measured with scales that cannot be used; one tab says what is wrong with them.
  if (!workbench_.plan().faults.empty() && currentWidget() != scales_) return;

  constexpr std::array kStarters{&ResultTabs::start_error,    &ResultTabs::start_compare,
                                 &ResultTabs::start_codebook, &ResultTabs::start_rotation,
                                 &ResultTabs::start_latency,  &ResultTabs::start_quality,
                                 &ResultTabs::start_tune,     &ResultTabs::start_scales};
  (this->*kStarters[currentIndex()])(workbench_.subject());
}

template <typename Work, typename Show>
void ResultTabs::start(const Work& work, const Show& show) {
  started_ = wanted_;
  workbench_.jobs().start(
      Jobs::Kind::view,
      [analyzer = workbench_.analyzer(), work](const Progress& progress) {
        return analyzer->making_room([&] { return work(*analyzer, progress); });
      },
      [this, show](auto&& result) {
        show(std::forward<decltype(result)>(result));
        mark_shown();
      });
}

void ResultTabs::start_error(const Subject& subject) {
  const Analysis* analysis = workbench_.analysis(subject.active);
  if (analysis == nullptr) return;  // it is on its way
  error_->present(as_measured(subject, std::span(analysis, 1)), *analysis);
  if (!workbench_.has_tensors()) {
    error_->present_no_head();
    return mark_shown();
  }
  const Selection& at = subject.selection;
  const HeadKey key{at.layer,        subject.layer().shape.kv_head_of(at.head), at.side,
                    subject.codec(), subject.layer().calibrations[at.side],     subject.plan.keep};
  if (head_ && head_->first == key) {
    error_->present_head(subject, head_->second);
    return mark_shown();
  }
  start([subject](Analyzer& analyzer,
                  const Progress&) { return head_errors(selected_head(analyzer, subject)); },
        [this, subject, key](HeadErrors head) {
          error_->present_head(subject, head_.emplace(key, std::move(head)).second);
        });
}

void ResultTabs::start_compare(const Subject& subject) {
  std::vector<Analysis> analyses;
  for (int i = 0; i < subject.labels.size(); ++i) {
    if (workbench_.analysis(i) == nullptr) return;
    analyses.push_back(*workbench_.analysis(i));
  }
  if (!workbench_.has_tensors()) {
    compare_->present(as_measured(subject, analyses), analyses, std::nullopt, {});
    return mark_shown();
  }
  const Selection at = subject.selection;
  const CapturedLayer& layer = workbench_.capture().layers[at.layer];
  std::vector<int64_t> query_tokens = layer.query_positions;
  for (int64_t& token : query_tokens) token += layer.first_token;
  start(
      [plans = workbench_.plans(), at](Analyzer& analyzer,
                                       const Progress&) -> std::optional<AttentionWeights> {
        if (!analyzer.capture().layers[at.layer].queries) return std::nullopt;
        return attention_weights(analyzer, plans, at.layer, at.head, at.query);
      },
      [=, this](const std::optional<AttentionWeights>& weights) {
        compare_->present(as_measured(subject, analyses), analyses, weights, query_tokens);
      });
}

void ResultTabs::start_codebook(const Subject& subject) {
  start(
      [subject](Analyzer& analyzer, const Progress&) -> std::optional<CodeUsage> {
        const HeadSample sample = selected_head(analyzer, subject);
        if (sample.judged().size() == 0) return std::nullopt;
        return code_usage(sample);
      },
      [this, subject](std::optional<CodeUsage> usage) {
        codebook_->present(subject, std::move(usage));
      });
}

void ResultTabs::start_rotation(const Subject& subject) {
  if (!subject.codec().is_lossy()) {
    rotation_->present_nothing(subject);
    return mark_shown();
  }
  start(
      [subject](Analyzer& analyzer, const Progress& progress) {
        const Selection& at = subject.selection;
        return std::pair(rotation_effect(analyzer, subject.layer(), at.layer, at.side,
                                         subject.layer().shape.kv_head_of(at.head)),
                         rotation_trials(analyzer, subject.plan, at.side,
                                         rotation_choice_of(subject.codec()), progress));
      },
      [this, subject](const auto& result) {
        rotation_->present(subject, result.first, result.second);
      });
}

void ResultTabs::start_latency(const Subject& subject) {
  const std::vector<Plan> plans = workbench_.plans();
  start(
      [plans, meter = meter_, request = latency_->request()](Analyzer&, const Progress& progress) {
        return meter->measure(plans, request, progress);
      },
      [=, this, presets = workbench_.document().presets()](const Latency& latency) {
        if (meter_->can_time()) workbench_.record_latency(presets, latency);
        latency_->present(subject, plans, latency);
      });
}

void ResultTabs::start_estimate(const Subject& subject) {
  start([presets = workbench_.document().presets(), deployment = estimate_->form().deployment()](
            Analyzer& analyzer,
            const Progress&) { return outlook_for(presets, analyzer.capture().shape, deployment); },
        [this, subject](const Outlook& outlook) { estimate_->present(subject, outlook); });
}

// These two say for themselves which of their figures are still to come.
void ResultTabs::start_quality(const Subject& /*subject*/) {
  judging_->refresh();
  mark_shown();
}

void ResultTabs::start_tune(const Subject& /*subject*/) {
  tuning_->refresh();
  mark_shown();
}

void ResultTabs::start_scales(const Subject& subject) {
  const Analysis* analysis = workbench_.analysis(subject.active);
  if (analysis == nullptr && subject.plan.faults.empty()) return;
  scales_->present(as_measured(subject, std::span(analysis, analysis != nullptr ? 1 : 0)), analysis,
                   !workbench_.document().preset().calibrations.empty());
  mark_shown();
}

}  // namespace kvlens
