#pragma once

#include <QPlainTextEdit>
#include <QTimer>

#include "core/plan/preset/plan.h"
#include "views/widgets.h"

namespace kvlens {

/// The active preset as YAML that can be edited. Valid text applies after a short pause.
class YamlEditor : public QWidget {
  Q_OBJECT

 public:
  YamlEditor();

  void present(const std::string& yaml, const Preset& preset, const ModelShape& shape);
  /// Applies what was typed without waiting. False if the text has an error.
  bool flush();

 signals:
  void edit_requested(const kvlens::Preset& preset, const std::string& yaml);

 protected:
  bool eventFilter(QObject* watched, QEvent* event) override;

 private:
  void apply();
  /// `line` counts from 1; 0 marks none.
  void show_error(int line, const QString& message);

  Preset preset_;
  std::string hidden_tail_;  // the end of the text, which is too long to edit here
  ModelShape shape_;
  QPlainTextEdit* text_ = named("preset_yaml", code_box());
  QLabel* hidden_tail_note_ = named("bulk_note", plain_label());
  Notice* error_notice_ = named("yaml_fault", new Notice(Notice::Tone::error));
  QTimer pause_;
};

}  // namespace kvlens
