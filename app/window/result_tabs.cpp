#include "app/window/result_tabs.h"

#include <QTabBar>
#include <QVBoxLayout>
#include <algorithm>

#include "app/window/tabs/advice_tab.h"
#include "app/window/tabs/serving_tab.h"
#include "views/theme.h"
#include "views/wording.h"

namespace kvlens {
namespace {

/// Most results come sooner, and an overlay over those would only flicker.
constexpr int kVeilDelayMilliseconds = 200;

bool can_show(TabType::Needs needs, const Workbench& workbench) {
  return needs == TabType::Needs::tensors ? workbench.has_tensors()
                                          : needs == TabType::Needs::shape || workbench.has_text();
}

}  // namespace

ResultTabs::ResultTabs(Session& session) : session_(session) {
  setDocumentMode(true);
  for (const TabType& type : tab_types()) add_tab(type);
  for (const ResultView* view : findChildren<ResultView*>())
    connect(view, &ResultView::selection_requested, &session_, &Session::select);
  set_up_overlay();
  setCurrentIndex(index_of("error"));  // which the sample can show

  // Jobs start and end during a refresh too, so these wait for the next turn of the event loop.
  next_refresh_.setSingleShot(true);
  connect(&next_refresh_, &QTimer::timeout, this, &ResultTabs::refresh);
  connect(&session_, &Session::answered, this, [this] {
    if (state_ != Tab::State::current) next_refresh_.start();
  });
  connect(&session_.jobs(), &Jobs::state_changed, this,
          [this] { state_ == Tab::State::live ? next_refresh_.start() : update_overlay(); });
  connect(&session_, &Session::changed, this, &ResultTabs::refresh);
  connect(&session_, &Session::opened, this, &ResultTabs::follow);
  connect(this, &QTabWidget::currentChanged, this, [this] {
    session_.drop(Jobs::Kind::view);
    refresh();
  });
}

void ResultTabs::add_tab(const TabType& type) {
  Tab* tab = tabs_.emplace_back(type.make(session_));
  tab->setParent(this);
  addTab(tab->page(), capitalized(type.name));
  connect(tab, &Tab::changed, this, [this, tab] {
    if (tab == &current_tab()) refresh();
  });
  connect(tab, &Tab::command_requested, this, &ResultTabs::command_requested);
  connect(tab, &Tab::export_requested, this, &ResultTabs::export_requested);
  connect(tab, &Tab::weights_requested, this, [this, tab] {
    awaits_weights_ = tab;
    emit weights_requested();
  });
}

void ResultTabs::set_up_overlay() {
  overlay_->setAutoFillBackground(true);
  (new QVBoxLayout(overlay_))->addWidget(resume_, 0, Qt::AlignCenter);
  overlay_->hide();
  overlay_delay_.setSingleShot(true);
  overlay_delay_.setInterval(kVeilDelayMilliseconds);
  connect(&overlay_delay_, &QTimer::timeout, this, [this] {
    QPalette misty;
    misty.setColor(QPalette::Window, theme::translucent(palette().color(QPalette::Base), 0.72));
    overlay_->setPalette(misty);
    resume_->setPalette(palette());
    place_overlay();
    overlay_->show();
    overlay_->raise();
  });
  connect(resume_, &QPushButton::clicked, this,
          [this] { lacks_tensors() ? weights_requested() : session_.retry(); });
}

int ResultTabs::index_of(const QString& name) {
  const auto found =
      std::ranges::find_if(tab_types(), [&](const TabType& type) { return name == type.name; });
  return found == tab_types().end() ? -1 : static_cast<int>(found - tab_types().begin());
}

void ResultTabs::show_tab(const QString& name) {
  if (const int tab = index_of(name); isTabEnabled(tab)) setCurrentIndex(tab);
}

void ResultTabs::start_on(const QString& name) {
  show_tab(name);
  follows_study_ = false;
}

void ResultTabs::follow(const Loaded& loaded) {
  const Workbench& workbench = *loaded.workbench;
  if (!workbench.has_text() &&
      (follows_study_ || !can_show(tab_types()[currentIndex()].needs, workbench)))
    show_tab(ServingTab::kName);
  for (int tab = 0; tab < count(); ++tab) {
    const TabType& type = tab_types()[tab];
    tabs_[tab]->follow(loaded);
    setTabEnabled(tab, can_show(type.needs, workbench));
    const QString reason =
        workbench.has_text() ? "This study holds only results. Load its model to use this tab."
                             : "Only the model's config is open. Load its weights to use this tab.";
    set_disabled_reason(widget(tab), reason);
    setTabToolTip(tab, isTabEnabled(tab) ? type.purpose : reason);
  }
  // Qt moves off a tab as it is disabled, but only if another is enabled by then.
  for (int tab = 0; tab < count() && !isTabEnabled(currentIndex()); ++tab) setCurrentIndex(tab);
  const bool stays = std::exchange(awaits_weights_, nullptr) == &current_tab() || loaded.continues;
  if (!std::exchange(follows_study_, true)) return;
  show_tab(loaded.kind == Loaded::Kind::model && !stays ? AdviceTab::kName
                                                        : text(loaded.study().view));
}

void ResultTabs::refresh() {
  next_refresh_.stop();
  session_.set_view(tab_types()[currentIndex()].name);
  state_ = Tab::State::waiting;
  Tab& tab = current_tab();
  // Nothing is measured with scales that cannot be used.
  if (session_.has_plans() &&
      (session_.plan().fit_errors.empty() || tab.shows_plans_with_fit_errors()))
    state_ = tab.refresh();
  update_overlay();
}

void ResultTabs::resizeEvent(QResizeEvent* event) {
  QTabWidget::resizeEvent(event);
  place_overlay();
}

bool ResultTabs::lacks_tensors() const {
  return session_.has_plans() && !session_.workbench()->has_tensors() &&
         tab_types()[currentIndex()].needs != TabType::Needs::shape;
}

void ResultTabs::place_overlay() {
  overlay_->setGeometry(
      rect().adjusted(0, tabBar()->height() + current_tab().controls_height(), 0, 0));
}

void ResultTabs::update_overlay() {
  resume_->setText(
      lacks_tensors() ? "These results are outdated: the study has no results for these settings.\n"
                        "Undo, or click to load the model."
                      : "These results are outdated. Measure again");
  resume_->setVisible(session_.has_plans() && !session_.jobs().is_busy() &&
                      !next_refresh_.isActive());
  if (state_ != Tab::State::waiting) {
    overlay_delay_.stop();
    overlay_->hide();
  } else if (!overlay_delay_.isActive()) {
    overlay_delay_.start();
  }
}

}  // namespace kvlens
