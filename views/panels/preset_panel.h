#pragma once

#include <QComboBox>
#include <QListWidget>

#include "core/plan/preset/preset.h"
#include "views/panels/preset_picker.h"
#include "views/widgets.h"

namespace kvlens {

/// The presets being compared, and the picker for the active one.
class PresetPanel : public QWidget {
  Q_OBJECT

 public:
  PresetPanel();
  void present(const QStringList& labels, int active, const Preset& preset, const ModelShape& shape,
               bool has_room);

 signals:
  void activated(int index);
  /// As it was picked or typed.
  void replace_requested(const QString& name);
  void add_requested(const kvlens::Preset& builtin);
  void copy_requested();
  void add_file_requested();
  void rename_requested();
  void remove_requested();

 private:
  std::span<const Preset> builtins_;  // as the open model has them
  QListWidget* list_ = named("presets", new QListWidget);
  PresetPicker* picker_ = named("preset_picker", new PresetPicker);
  QPushButton* add_ = named("add_preset", new QPushButton("Add"));
  QPushButton* rename_ = named("rename_preset", new QPushButton("Rename…"));
  QPushButton* remove_ = named("remove_preset", new QPushButton("Remove"));
};

}  // namespace kvlens
