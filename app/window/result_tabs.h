#pragma once

#include <QPushButton>
#include <QTabWidget>
#include <QTimer>

#include "app/window/tabs/tab.h"
#include "views/widgets.h"

namespace kvlens {

/// The centre tabs. It refreshes the visible one, and veils it while what it shows is outdated.
class ResultTabs : public QTabWidget {
  Q_OBJECT

 public:
  explicit ResultTabs(Session& session);

  /// Of a tab as `--view` names it; -1 if there is none.
  static int index_of(const QString& name);
  /// Whether the visible tab shows the session as it is now.
  bool is_current() const { return state_ != Tab::State::waiting && !next_refresh_.isActive(); }
  /// Whether it cannot, and says so.
  bool is_stalled() const { return resume_->isVisible() && !next_refresh_.isActive(); }
  /// Unless it has nothing to show.
  void show_tab(const QString& name);
  /// The same for the first load, whichever tab a study was saved with.
  void start_on(const QString& name);
  Tab& current_tab() const { return *tabs_[currentIndex()]; }

 signals:
  void command_requested(const QString& action);
  void weights_requested();
  void export_requested(const kvlens::ExportRequest& request);

 protected:
  void resizeEvent(QResizeEvent* event) override;

 private:
  void add_tab(const TabType& type);
  void set_up_overlay();
  void follow(const Loaded& loaded);
  void refresh();
  /// Whether what the visible tab lacks could only be measured on tensors that are not here.
  bool lacks_tensors() const;
  void place_overlay();
  void update_overlay();

  Session& session_;
  std::vector<Tab*> tabs_;
  Tab::State state_ = Tab::State::waiting;  // of the visible one
  bool follows_study_ = true;
  const Tab* awaits_weights_ = nullptr;  // it stays in front when the model is loaded
  QTimer next_refresh_;

  QWidget* overlay_ = new QWidget(this);
  QPushButton* resume_ = named("resume", new QPushButton);
  QTimer overlay_delay_;
};

}  // namespace kvlens
