#include "app/window/preferences.h"

#include <QDir>

#include "app/window/main_window.h"
#include "views/wording.h"

namespace kvlens {
namespace {

constexpr int kRecentFiles = 10;

}  // namespace

Preferences::Preferences(MainWindow& window) : QObject(&window), window_(window) {
  for (QAction* scheme : window.themes().actions()) {
    if (scheme->objectName() == settings_.value("theme")) scheme->trigger();
  }
  window.restoreGeometry(settings_.value("geometry").toByteArray());
  window.restore_layout(settings_.value("docks").toByteArray());
  list_recent_files();

  connect(&window.themes(), &QActionGroup::triggered, this,
          [this](const QAction* scheme) { settings_.setValue("theme", scheme->objectName()); });
  connect(&window.welcome(), &Welcome::dismissed, this,
          [this] { settings_.setValue("welcomed", true); });
  connect(&window, &MainWindow::file_used, this, &Preferences::remember_file);
  connect(&window, &MainWindow::closing, this, [this] {
    settings_.setValue("geometry", window_.saveGeometry());
    settings_.setValue("docks", window_.saveState());
  });
  // Queued, as the list is made anew, and its own actions change it.
  connect(&window, &MainWindow::file_used, this, &Preferences::list_recent_files,
          Qt::QueuedConnection);
}

void Preferences::remember_file(const QString& file) {
  QStringList recent = settings_.value("recent").toStringList();
  recent.prepend(QFileInfo(file).absoluteFilePath());
  recent.removeDuplicates();
  settings_.setValue("recent", recent.mid(0, kRecentFiles));
}

void Preferences::list_recent_files() {
  QMenu& menu = window_.recent_menu();
  menu.clear();
  for (const QString& file : settings_.value("recent").toStringList()) {
    QString shown =
        file.startsWith(QDir::homePath() + '/') ? '~' + file.mid(QDir::homePath().size()) : file;
    menu.addAction(shown.replace("&", "&&").replace('\t', ' '), this,
                   [this, file] { window_.files().open({file}); });
  }
  enable_if(menu.menuAction(), !menu.isEmpty(), kNoRecentFiles);
  menu.addSeparator();
  const QAction* forget = menu.addAction("&Clear this list");
  connect(
      forget, &QAction::triggered, this,
      [this] {
        settings_.remove("recent");
        list_recent_files();
      },
      Qt::QueuedConnection);
}

}  // namespace kvlens
