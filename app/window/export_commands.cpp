#include "app/window/export_commands.h"

#include "core/base/text.h"
#include "views/wording.h"

namespace kvlens {

ExportCommands::ExportCommands(Session& session, FileCommands& files, ExportPanel& panel,
                               QWidget* window)
    : QObject(window),
      session_(session),
      files_(files),
      panel_(panel),
      dialog_(new ExportDialog(window)) {
  for (const auto signal : {&Session::plans_changed, &Session::export_chosen, &Session::answered})
    connect(&session_, signal, this, &ExportCommands::refresh);
  connect(&panel_, &ExportPanel::chosen, &session_, &Session::choose_export);
  connect(dialog_, &ExportDialog::chosen, &session_, &Session::choose_export);
  connect(dialog_, &ExportDialog::write_requested, this, &ExportCommands::write);
  connect(dialog_, &ExportDialog::nearest_requested, this, [this] {
    if (const auto preview = session_.workbench()->find(request()); preview && preview->nearest)
      session_.document().edit(*preview->nearest, "Use the nearest plan", false);
  });
  connect(&session_.jobs(), &Jobs::failed, dialog_, &ExportDialog::show_error);
  connect(dialog_, &QDialog::finished, this, [this] { session_.drop(Jobs::Kind::nearest_plan); });
}

void ExportCommands::open_dialog() {
  dialog_->open();
  shown_.reset();
  refresh();
}

PreviewRequest ExportCommands::request() const {
  ExportOptions options = session_.export_choice().options;
  options.source = session_.document().foreign_source();
  return {{}, session_.document().preset(), session_.export_choice().engine, std::move(options)};
}

void ExportCommands::refresh() {
  if (!session_.has_plans()) return;
  const Answer<PreviewRequest> preview = session_.result(Jobs::Kind::preview, request());
  if (!preview) return;
  if (std::exchange(shown_, preview) != preview) {
    panel_.present(session_.export_choice(), *preview);
    if (dialog_->isVisible()) dialog_->present(session_.export_choice(), session_.plan(), *preview);
  }
  if (!dialog_->isVisible()) return;
  if (!session_.workbench()->has_tensors()) return dialog_->hide_errors();
  if (!preview->nearest || !preview->served) return session_.drop(Jobs::Kind::nearest_plan);
  const auto own = session_.errors(session_.document().active());
  const auto nearest =
      session_.result(Jobs::Kind::nearest_plan, ErrorRequest{{}, *preview->served});
  if (nearest && (own || !session_.plan().fit_errors.empty()))
    dialog_->present_errors(own.get(), *nearest);
}

void ExportCommands::write() {
  const PreviewRequest asked = request();
  const Answer<PreviewRequest> preview = session_.workbench()->find(asked);
  if (!preview || !preview->result) return;
  const QString file =
      files_.ask_where_to_save("Export to " + text(asked.engine->title), "All files (*)",
                               text(preview->result->files[0].path.string()));
  if (file.isEmpty()) return;
  session_.jobs().start(
      Jobs::Kind::write,
      [workbench = session_.workbench(), asked,
       path = file.toStdString()](const Progress& progress) {
        return workbench->export_plan(
            {resolved(asked.preset, workbench->shape()), asked.engine, asked.options, path},
            progress);
      },
      [this](const Exported& done) {
        QStringList written;
        for (const ExportFile& one : done.written.files) written << text(one.path.string());
        std::vector<std::string> notes = done.warnings;
        notes.insert(notes.end(), done.written.notes.begin(), done.written.notes.end());
        dialog_->accept();
        emit exported(
            ("Exported " + written.join(" and ") + ". " + text(joined(notes, " "))).trimmed());
      });
}

}  // namespace kvlens
