#pragma once

#include "app/window/file_commands.h"
#include "views/panels/split_dialog.h"

namespace kvlens {

/// Splits a job over this machine's GPUs and opens its study, or submits it to Slurm.
class SplitCommands : public QObject {
  Q_OBJECT

 public:
  SplitCommands(Session& session, FileCommands& files, QWidget* window);

  /// The open workbench must know its origin.
  void open_dialog();

 signals:
  void announced(const QString& message);

 private:
  void start();

  Session& session_;
  FileCommands& files_;
  QWidget* window_;
  SplitDialog* dialog_ = nullptr;  // until it is first opened
  QString file_;                   // the last one, so that a second start finds its parts
};

}  // namespace kvlens
