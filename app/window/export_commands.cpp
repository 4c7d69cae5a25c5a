#include "app/window/export_commands.h"

#include <QFileInfo>
#include <QLocale>

#include "app/window/state/deployment_changes.h"
#include "core/base/text.h"
#include "core/deploy/engines/common/imported.h"
#include "core/workbench/deploying.h"
#include "views/panels/diff_question.h"
#include "views/wording.h"

namespace kvlens {
namespace {

ExportDraft draft_of(ExportRequest request, const Workbench& workbench) {
  request.options.inputs = workbench.inputs();
  try {
    return {draft_export(request.subject.plan, *request.engine, request.options, request.output)};
  } catch (const SeveralServers& several) {
    return {{}, "This file has several servers. Choose the one to edit.", texts(several.names)};
  } catch (const InputError& error) {
    return {{}, text(without_secrets(error.what()))};
  }
}

/// An export that was written, or else the draft that must be shown first.
struct ExportOutcome {
  ExportDraft draft;
  QString news{};
  std::optional<ServerSetup> server{};  ///< if the preset's own config was edited, as it is now
};

QString news_of(const Exported& done) {
  QStringList written;
  for (const ExportFile& one : done.written.files) written << text(one.path.string());
  const QLocale english(QLocale::English, QLocale::UnitedKingdom);
  return ("Exported " + english.createSeparatedList(written) + ". " +
          (texts(done.warnings) + texts(done.written.notes)).join(' '))
      .trimmed();
}

QString how_to_serve(const Export& written) {
  const QString commands = text(written.commands()).replace('\n', " && ");
  return commands.isEmpty() ? "" : "\nTo serve it: " + commands;
}

/// No file is edited but as the dialog has shown, though it may have changed since.
ExportOutcome write_as_shown(const ExportRequest& request, const std::string& shown_diff,
                             Workbench& workbench, const Progress& progress) {
  ExportOutcome outcome{draft_of(request, workbench)};
  if (!outcome.draft.result || diff_of(*outcome.draft.result) != shown_diff) return outcome;
  const Exported done = workbench.export_plan(request, progress);
  // An install is easy to miss in the dialog, and the server does not start without it.
  outcome.news = news_of(done) + (done.written.install.empty() ? "" : how_to_serve(done.written));
  const std::optional<SourceFile>& source = request.options.source;
  if (std::error_code ignored;
      source && std::filesystem::equivalent(source->path, request.output, ignored))
    outcome.server = load_preset(source->path, workbench.shape(), source->server).server;
  return outcome;
}

}  // namespace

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
  connect(dialog_, &ExportDialog::file_changed, this, &ExportCommands::draft_file);
  connect(dialog_, &ExportDialog::write_requested, this, &ExportCommands::write);
  connect(dialog_, &ExportDialog::nearest_requested, this, [this] {
    if (const auto preview = session_.workbench()->find(request()); preview && preview->nearest)
      session_.document().edit(*preview->nearest, "Use the nearest plan", false);
  });
  connect(&session_.jobs(), &Jobs::failed, dialog_, &ExportDialog::show_error);
  connect(dialog_, &QDialog::finished, this, [this] { session_.drop(Jobs::Kind::nearest_plan); });
}

void ExportCommands::open_dialog() {
  dialog_->present_choice(session_.export_choice());
  dialog_->open();
  shown_.reset();
  file_engine_ = nullptr;
  refresh();
}

void ExportCommands::write_at_once(ExportRequest request) {
  const Engine& engine = *request.engine;
  const SourceFile source = request.options.source.value_or(SourceFile());
  const QString file = files_.ask_where_to_save(
      "Write the config for " + text(engine.title), "All files (*)",
      text(source.format == engine.server().name ? source.path : engine.file_name),
      QFileDialog::DontConfirmOverwrite);
  if (file.isEmpty()) return;
  request.output = file.toStdString();
  write_if_agreed(request, {});
}

void ExportCommands::write_if_agreed(const ExportRequest& request, const std::string& agreed_diff) {
  session_.jobs().start(
      Jobs::Kind::write,
      [workbench = session_.workbench(), request, agreed_diff](const Progress& progress) {
        const ExportDraft draft = draft_of(request, *workbench);
        if (draft.result && diff_of(*draft.result) != agreed_diff) return ExportOutcome{draft};
        const Exported done = workbench->export_plan(request, progress);  // or it says why not
        return ExportOutcome{{}, news_of(done) + how_to_serve(done.written)};
      },
      [this, request](const ExportOutcome& outcome) {
        if (!outcome.draft.result) return emit exported(outcome.news);
        const std::string diff = diff_of(*outcome.draft.result);
        ask_to_apply(dialog_->parentWidget(), text(request.output.string()), text(diff),
                     [this, request, diff] { write_if_agreed(request, diff); });
      });
}

PreviewRequest ExportCommands::request() const {
  const ExportChoice choice = session_.export_choice();
  ExportOptions options =
      export_options(choice.options, *choice.engine, session_.choice(), session_.deployment(),
                     session_.workbench()->served_name(*choice.engine));
  options.source = session_.document().foreign_source();
  return {{}, session_.document().preset(), choice.engine, std::move(options)};
}

ExportRequest ExportCommands::request_for(const QString& file) const {
  PreviewRequest asked = request();
  asked.options.server = dialog_->server().toStdString();
  return {resolved(asked.preset, session_.shape(), asked.options.deployment), asked.engine,
          asked.options, file.toStdString()};
}

void ExportCommands::suggest_file() {
  const Engine* engine = session_.export_choice().engine;
  if (std::exchange(file_engine_, engine) == engine) return;
  const SourceFile source = session_.document().foreign_source().value_or(SourceFile());
  const bool is_own =
      source.format == engine->server().name && QFileInfo(text(source.path)).isFile();
  is_own ? dialog_->set_file(text(source.path), text(source.server)) : dialog_->set_file({}, {});
}

void ExportCommands::draft_file() {
  shown_diff_.clear();
  if (dialog_->file().isEmpty()) {
    session_.jobs().cancel(Jobs::Kind::file_preview);
    return dialog_->present_new_file();
  }
  dialog_->await_draft();
  session_.jobs().start(
      Jobs::Kind::file_preview,
      [workbench = session_.workbench(), request = request_for(dialog_->file())](const Progress&) {
        return draft_of(request, *workbench);
      },
      [this](const ExportDraft& draft) { show_draft(draft); });
}

void ExportCommands::show_draft(const ExportDraft& draft) {
  shown_diff_ = draft.result ? diff_of(*draft.result) : "";
  dialog_->present_draft(draft);
}

void ExportCommands::refresh() {
  if (!session_.has_plans()) return;
  const Answer<PreviewRequest> preview = session_.result(Jobs::Kind::preview, request());
  if (!preview) return;
  if (std::exchange(shown_, preview) != preview) {
    panel_.present(session_.export_choice(), *preview);
    if (dialog_->isVisible()) {
      dialog_->present(session_.export_choice(), session_.plan(), preview);
      suggest_file();
      draft_file();
    }
  }
  if (!dialog_->isVisible()) return;
  if (!session_.workbench()->has_tensors()) return dialog_->hide_errors();
  if (!preview->nearest || !preview->served) return session_.drop(Jobs::Kind::nearest_plan);
  const auto own = session_.errors(session_.document().active());
  const auto nearest =
      session_.result(Jobs::Kind::nearest_plan, ErrorRequest{{}, *preview->served});
  if (nearest && (own || !session_.plan().fit_errors.empty()))
    dialog_->present_errors(own.get(), *nearest, session_.deployment());
}

void ExportCommands::write() {
  const Answer<PreviewRequest> preview = session_.workbench()->find(request());
  QString file = dialog_->file();
  if (file.isEmpty() && preview && preview->result) {
    // The diff will ask, and say more than "Replace it?" can.
    file = files_.ask_where_to_save("Export to " + text(session_.export_choice().engine->title),
                                    "All files (*)", text(preview->result->files[0].path.string()),
                                    QFileDialog::DontConfirmOverwrite);
  }
  if (file.isEmpty()) return;
  session_.jobs().start(
      Jobs::Kind::write,
      [workbench = session_.workbench(), request = request_for(file),
       shown = shown_diff_](const Progress& progress) {
        return write_as_shown(request, shown, *workbench, progress);
      },
      [this, file](const ExportOutcome& outcome) {
        const auto& [draft, news, server] = outcome;
        if (!news.isEmpty()) {
          dialog_->accept();
          // The export may have set an option that changes the engine's memory.
          if (server && session_.choice().server)
            session_.choose_deployment(with_server(session_.choice(), *server),
                                       "Follow the exported config");
          return emit exported(news);
        }
        const bool was_shown = file == dialog_->file();
        if (!was_shown) dialog_->set_file(file, {});
        show_draft(draft);
        if (was_shown && draft.result)
          dialog_->show_error(
              "The file has changed, so nothing was written. This is the new diff.");
      });
}

}  // namespace kvlens
