#pragma once

#include <QDialog>
#include <QLineEdit>
#include <QTreeWidget>

#include "core/measure/errors/analysis.h"
#include "views/figure_table.h"
#include "views/panels/export_panel.h"

namespace kvlens {

/// What an export would do to one file.
struct ExportDraft {
  std::optional<Export> result;
  QString refusal{};      ///< if there is none
  QStringList servers{};  ///< if one of them must be chosen
};

/// What an engine will do, layer by layer, and what will be written. If the engine cannot serve the
/// plan, it offers the nearest one.
class ExportDialog : public QDialog {
  Q_OBJECT

 public:
  explicit ExportDialog(QWidget* parent);

  /// Until its preview is ready.
  void present_choice(const ExportChoice& choice) { choice_->present(choice, {}); }
  /// One of the next three must follow, for the file.
  void present(const ExportChoice& choice, const Plan& plan,
               std::shared_ptr<const ExportPreview> preview);
  void present_new_file();
  void await_draft() { enable_if(write_, false, "The file is still being read."); }
  void present_draft(const ExportDraft& draft);
  /// `own` is null if the plan cannot be measured.
  void present_errors(const Analysis* own, const Analysis& nearest, const Deployment& deployment);
  /// In place of those, where nothing can be measured.
  void hide_errors() { errors_->hide(); }
  void show_error(const QString& message) { error_notice_->set_message(message); }

  /// Empty for a new file, whose name is asked for last.
  QString file() const { return path_in(*file_); }
  /// Of that file; empty if it has only one.
  QString server() const { return server_->currentText(); }
  /// It emits nothing.
  void set_file(const QString& file, const QString& server);

 signals:
  void file_changed();
  void chosen(const kvlens::ExportChoice& choice);
  void nearest_requested();
  void write_requested();

 private:
  void set_up_file_fields();
  void show_outcome(const Export& result);
  void show_first_change();
  void show_layers(const Plan& plan, const std::optional<Plan>& served);

  const Engine* engine_ = nullptr;
  std::shared_ptr<const ExportPreview> preview_;
  ExportChoiceBar* choice_ = new ExportChoiceBar;
  QLineEdit* file_ = named("export_file", new QLineEdit);
  QPushButton* browse_ = named("choose_export_file", new QPushButton("Choose a file to edit…"));
  QComboBox* server_ = named("export_server", new QComboBox);
  QTreeWidget* layers_ = named("served_layers", new QTreeWidget);
  QPlainTextEdit* files_ = named("export_files", code_box());
  QLabel* outcome_ = named("export_outcome", plain_label());
  FigureTable* errors_ = named("nearest_errors", new FigureTable(FigureTable::Sorting::off));
  Notice* error_notice_ = named("export_fault", new Notice(Notice::Tone::error));
  QPushButton* nearest_ = named("use_nearest", new QPushButton("Use the nearest plan"));
  QPushButton* write_ = named("write_export", new QPushButton("Export…"));
};

}  // namespace kvlens
