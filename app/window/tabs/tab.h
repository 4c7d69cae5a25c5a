#pragma once

#include <QWidget>
#include <span>

#include "app/window/state/session.h"

namespace kvlens {

/// Turns the session into one tab's requests, and their results into its view. It holds no results.
class Tab : public QObject {
  Q_OBJECT

 public:
  enum class State {
    waiting,  ///< for a result; what it shows is outdated
    current,
    live  ///< it says for itself what is still to come, so it follows every job
  };

  explicit Tab(Session& session) : session_(session) {}

  virtual QWidget* page() = 0;
  /// Asks for what it needs, and shows what there is. It is called only while the tab is visible.
  virtual State refresh() = 0;
  virtual void follow(const Loaded& /*loaded*/) {}
  /// Whether it can show a plan whose saved scales cannot be used.
  virtual bool shows_plans_with_fit_errors() const { return false; }
  /// The controls down to this far from its top stay usable while it waits.
  virtual int controls_height() const { return 0; }
  /// Presses what a person would, for a screenshot.
  virtual void start_unattended() {}

 signals:
  /// One of its own controls has changed.
  void changed();
  /// By the name of its action in the main window.
  void command_requested(const QString& action);
  void weights_requested();
  /// To a file that is still to be chosen.
  void export_requested(const kvlens::ExportRequest& request);

 protected:
  Session& session() const { return session_; }
  Workbench& workbench() const { return *session_.workbench(); }

 private:
  Session& session_;
};

template <typename View>
class ViewTab : public Tab {
 public:
  using Tab::Tab;
  QWidget* page() override { return view_; }

 protected:
  View& view() const { return *view_; }

 private:
  View* view_ = new View;
};

struct TabType {
  enum class Needs { shape, results, tensors };

  const char* name;  ///< as `--view` takes it and a study saves it
  const char* purpose;
  Needs needs;
  Tab* (*make)(Session&);
};

/// In the order of the tabs. The tab bar, the View menu and `--view` all come from this list.
std::span<const TabType> tab_types();

}  // namespace kvlens
