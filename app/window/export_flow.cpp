#include "app/window/export_flow.h"

#include "views/wording.h"

namespace kvlens {

ExportFlow::ExportFlow(Workbench& workbench, FileCommands& files, ExportPanel& panel,
                       QWidget* window)
    : QObject(window),
      workbench_(workbench),
      files_(files),
      panel_(panel),
      dialog_(new ExportDialog(window)) {
  connect(&workbench_, &Workbench::plans_changed, this, &ExportFlow::refresh);
  connect(&panel_, &ExportPanel::chosen, this, &ExportFlow::choose);
  connect(dialog_, &ExportDialog::chosen, this, &ExportFlow::choose);
  connect(dialog_, &ExportDialog::write_requested, this, &ExportFlow::write);
  connect(dialog_, &ExportDialog::nearest_requested, this, [this] {
    // A copy, since the edit brings a new preview.
    if (const std::optional<Preset> nearest = preview_.nearest;
        nearest && !workbench_.jobs().is_running(Jobs::Kind::preview))
      workbench_.document().edit(*nearest, "Use the nearest plan", false);
  });
  connect(&workbench_.jobs(), &Jobs::failed, dialog_, &ExportDialog::present_fault);
  connect(dialog_, &QDialog::finished, this,
          [this] { workbench_.jobs().cancel(Jobs::Kind::nearest_plan); });
}

void ExportFlow::open_dialog() {
  dialog_->open();
  refresh();
}

void ExportFlow::choose(const ExportChoice& choice) {
  workbench_.choose_export(choice);
  refresh();
}

ExportOptions ExportFlow::options() const {
  ExportOptions options = workbench_.export_choice().options;
  options.source = workbench_.document().foreign_source();
  return options;
}

void ExportFlow::refresh() {
  workbench_.jobs().start(
      Jobs::Kind::preview,
      [preset = workbench_.document().preset(), shape = workbench_.capture().shape,
       engine = workbench_.export_choice().engine, options = options()](const Progress&) {
        return preview_export(preset, shape, *engine, options);
      },
      [this](ExportPreview preview) {
        preview_ = std::move(preview);
        present();
      });
}

void ExportFlow::present() {
  panel_.present(workbench_.export_choice(), preview_);
  if (!dialog_->isVisible()) return;
  dialog_->present(workbench_.export_choice(), workbench_.plan(), preview_);
  workbench_.jobs().cancel(Jobs::Kind::nearest_plan);
  if (!workbench_.has_tensors()) return dialog_->hide_errors();
  if (preview_.nearest && preview_.served) measure(*preview_.served);
}

void ExportFlow::measure(const Plan& nearest) {
  workbench_.jobs().start(
      Jobs::Kind::nearest_plan,
      [analyzer = workbench_.analyzer(), own = workbench_.plan(),
       nearest](const Progress& progress) {
        return std::pair(
            own.faults.empty() ? std::optional(analyzer->analyze(own, progress)) : std::nullopt,
            analyzer->analyze(nearest, progress));
      },
      [this](const auto& measured) {
        dialog_->present_errors(measured.first ? &*measured.first : nullptr, measured.second);
      });
}

void ExportFlow::write() {
  if (!preview_.result) return;
  const Engine* engine = workbench_.export_choice().engine;
  const QString file = files_.ask_where_to_save("Export to " + text(engine->title), "All files (*)",
                                                text(preview_.result->files[0].path.string()));
  if (file.isEmpty()) return;
  workbench_.jobs().start(
      Jobs::Kind::write,
      [plan = workbench_.plan(), engine, options = options(), file](const Progress&) {
        return export_plan(plan, *engine, options, file.toStdString());
      },
      [this](const Export& done) {
        QStringList written;
        for (const ExportFile& one : done.files) written << text(one.path.string());
        dialog_->accept();
        emit exported("Exported " + written.join(" and ") + ".");
      });
}

}  // namespace kvlens
