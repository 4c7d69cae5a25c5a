#pragma once

#include <QMenu>
#include <QSettings>

namespace kvlens {

class MainWindow;

/// What a window remembers from one start to the next: its theme, its layout and recent files. A
/// window that has no such object starts afresh and leaves nothing behind.
class Preferences : public QObject {
  Q_OBJECT

 public:
  explicit Preferences(MainWindow& window);

  bool wants_welcome() const { return !settings_.value("welcomed").toBool(); }

 private:
  void remember_file(const QString& file);
  void list_recent_files();

  MainWindow& window_;
  QSettings settings_{"kvlens", "kvlens"};
};

}  // namespace kvlens
