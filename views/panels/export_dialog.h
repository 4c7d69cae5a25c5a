#pragma once

#include <QDialog>
#include <QTreeWidget>

#include "core/measure/errors/analysis.h"
#include "views/figure_table.h"
#include "views/panels/export_panel.h"

namespace kvlens {

/// What an engine will do, layer by layer. If that is not the plan, it offers the nearest one.
class ExportDialog : public QDialog {
  Q_OBJECT

 public:
  explicit ExportDialog(QWidget* parent);

  void present(const ExportChoice& choice, const Plan& plan, const ExportPreview& preview);
  /// `own` is null if the plan cannot be measured.
  void present_errors(const Analysis* own, const Analysis& nearest);
  /// In place of those, where nothing can be measured.
  void hide_errors() { errors_->hide(); }
  void show_error(const QString& message) { error_notice_->set_message(message); }

 signals:
  void chosen(const kvlens::ExportChoice& choice);
  void nearest_requested();
  void write_requested();

 private:
  void show_layers(const Plan& plan, const std::optional<Plan>& served);

  ExportChoiceBar* choice_ = new ExportChoiceBar;
  QTreeWidget* layers_ = named("served_layers", new QTreeWidget);
  QPlainTextEdit* files_ = named("export_files", code_box());
  QLabel* outcome_ = named("export_outcome", plain_label());
  FigureTable* errors_ = named("nearest_errors", new FigureTable(FigureTable::Sorting::off));
  Notice* error_notice_ = named("export_fault", new Notice(Notice::Tone::error));
  QPushButton* nearest_ = named("use_nearest", new QPushButton("Use the nearest plan"));
  QPushButton* write_ = named("write_export", new QPushButton("Export…"));
};

}  // namespace kvlens
