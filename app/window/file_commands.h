#pragma once

#include <QWidget>

#include "app/window/workbench.h"
#include "core/engines/vllm.h"
#include "views/panels/model_dialog.h"

namespace kvlens {

/// The commands that ask for a file or a model and then act on the workbench.
class FileCommands : public QObject {
  Q_OBJECT

 public:
  FileCommands(Workbench& workbench, QWidget* window);

  /// An empty `model` leaves the last one in the dialog.
  void load_model(const QString& model = {});
  void open_capture();
  void save_capture();
  void open_preset();
  void add_preset();
  /// False if nothing was saved.
  bool save_preset();
  void calibrate();
  void load_scales();
  void export_to_vllm(VllmBuild build);

  /// Offers to save each edited preset. False if the person would rather stay.
  bool confirm_closing();

 signals:
  void failed(const QString& message);
  void succeeded(const QString& message);

 private:
  QString ask_where_to_save(const QString& title, const QString& filter, const QString& suggestion);
  void with_preset_file(void (Document::*use)(const PresetText&));
  /// False, after `failed`, if `action` throws.
  bool attempt(const std::function<void()>& action);

  Workbench& workbench_;
  QWidget* window_;
  ModelDialog* model_dialog_;
};

}  // namespace kvlens
