#pragma once

#include "app/window/file_commands.h"
#include "views/panels/export_dialog.h"

namespace kvlens {

/// Keeps the export panel and dialog in step with the active preset, and carries out what they ask.
class ExportFlow : public QObject {
  Q_OBJECT

 public:
  ExportFlow(Workbench& workbench, FileCommands& files, ExportPanel& panel, QWidget* window);
  void open_dialog();

 signals:
  void exported(const QString& news);

 private:
  void choose(const ExportChoice& choice);
  void refresh();
  void present();
  ExportOptions options() const;
  void measure(const Plan& nearest);
  void write();

  Workbench& workbench_;
  FileCommands& files_;
  ExportPanel& panel_;
  ExportDialog* dialog_;
  ExportPreview preview_;
};

}  // namespace kvlens
