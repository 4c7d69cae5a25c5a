#include "app/window/study_commands.h"

#include <QFileInfo>
#include <QMessageBox>

#include "core/runtime/backend/cpu/cpu_backend.h"
#include "core/workbench/report/report.h"
#include "core/workbench/study/study_file.h"
#include "views/wording.h"

namespace kvlens {
namespace {

constexpr int kDraftMilliseconds = 1000;
constexpr const char* kStudyFiles = "Studies (*.kvstudy);;All files (*)";
// A draft's bookmarks.
constexpr const char* kStudyMark = "study";
constexpr const char* kTensorsMark = "tensors";
constexpr const char* kBuiltInSample = "the sample";

/// Gives a draft its tensors again, if their file still has them.
void attach_tensors(Study& draft, const Progress& progress) {
  const std::string file = draft.bookmarks[kTensorsMark];
  if (file.empty()) return;
  std::shared_ptr<const Capture> found;
  try {
    found = file == kBuiltInSample ? std::make_shared<const Capture>(sample_capture(progress))
                                   : read_study(file, progress).capture;
  } catch (const InputError&) {  // the rest of the work is worth having without them
  }
  if (found && found->shape.layers == draft.capture->shape.layers &&
      found->tokens == draft.capture->tokens && found->token_ids == draft.capture->token_ids) {
    draft.capture = found;
    if (found->token_ids.empty()) draft.results.errors.clear();  // they may be other tensors
  } else {
    draft.bookmarks.erase(kTensorsMark);
    draft.bookmarks.erase(kStudyMark);  // so that saving cannot strip that file
  }
}

/// A copy with only results must not take the place of the study that it is a copy of.
FileKind results_kind(const QString& own_file) {
  return {"another study", [own = own_file.toStdString()](const std::filesystem::path& path) {
            std::error_code ignored;
            return !std::filesystem::equivalent(path, own, ignored) && study_kind().matches(path);
          }};
}

Study read_draft(const std::filesystem::path& file, const Progress& progress) {
  Study draft;
  try {
    draft = read_study(file, progress);
  } catch (const InputError&) {  // or it would stand in the way of every start
    std::filesystem::rename(file, file.string() + ".unreadable");
    throw;
  }
  attach_tensors(draft, progress);
  return draft;
}

}  // namespace

StudyCommands::StudyCommands(Session& session, FileCommands& files, QWidget* window)
    : QObject(window), session_(session), files_(files), window_(window) {
  draft_delay_.setSingleShot(true);
  draft_delay_.setInterval(kDraftMilliseconds);
  connect(&draft_delay_, &QTimer::timeout, this, &StudyCommands::write_draft);
  connect(&session, &Session::opened, this, &StudyCommands::follow);
  connect(&session, &Session::changed, this, &StudyCommands::note_change);
  connect(&session, &Session::answered, this, &StudyCommands::note_change);
  session.set_load_guard([this](Session::Replaces replaces,
                                const std::function<void(bool)>& proceed) {
    using enum Session::Replaces;
    const bool loses_work =
        replaces == everything ? is_modified() : replaces == results && has_unsaved_results();
    if (!loses_work || ask("Save the study before it is replaced?", [proceed] { proceed(false); }))
      proceed(loses_work);
  });
}

void StudyCommands::follow(const Loaded& loaded) {
  using enum Loaded::Kind;
  if (loaded.continues) return;
  const std::string path = QFileInfo(text(loaded.name)).absoluteFilePath().toStdString();
  file_ = loaded.kind == file && !loaded.study().presets.empty() ? text(path) : "";
  tensors_file_ = loaded.kind == sample                                        ? kBuiltInSample
                  : loaded.kind == file && session_.workbench()->has_tensors() ? path
                                                                               : "";
  saved_presets_ = session_.document().written();
  saved_deployment_ = session_.choice();
  saved_revision_ = loaded.workbench->revision();
  if (loaded.kind != draft) return;
  auto marks = loaded.study().bookmarks;
  file_ = text(marks[kStudyMark]);
  tensors_file_ = marks[kTensorsMark];
  saved_revision_.reset();
  drafts_.adopt_orphan();
}

bool StudyCommands::has_unsaved_results() const {
  return session_.workbench() && session_.workbench()->revision() != saved_revision_;
}

bool StudyCommands::is_modified() const {
  const Document& document = session_.document();
  if (!session_.workbench()) return false;
  if (has_unsaved_results()) return true;
  if (!file_.isEmpty())
    return document.written() != saved_presets_ || session_.choice() != saved_deployment_;
  // What was only imported is still in its file.
  DeploymentChoice typed = session_.choice();
  typed.server = saved_deployment_.server;
  if (typed != saved_deployment_) return true;
  for (int preset = 0; preset < document.count(); ++preset) {
    if (document.is_edited(preset)) return true;
  }
  return false;
}

void StudyCommands::note_change() {
  if (!draft_delay_.isActive()) draft_delay_.start();
  emit state_changed();
}

void StudyCommands::write_draft() {
  if (!session_.has_plans() || (!is_modified() && !drafts_.has_own())) return;
  Study study = session_.study();
  study.capture = outline_of(*study.capture);
  study.bookmarks = {{kStudyMark, file_.toStdString()}, {kTensorsMark, tensors_file_}};
  session_.jobs().start(
      Jobs::Kind::draft,
      [study = std::move(study), file = drafts_.own_file(),
       is_needed = is_modified()](const Progress& progress) {
        if (is_needed)
          write_study(Output(file, study_kind()), study, *make_cpu_backend(), progress);
        if (!is_needed) std::filesystem::remove(file);
        return true;
      },
      [](bool) {});
}

void StudyCommands::restore_orphan() {
  session_.load(Session::Replaces::everything, [file = drafts_.orphan_file()](
                                                   const std::shared_ptr<Compute>& compute,
                                                   const Progress& progress) {
    return Loaded{Loaded::Kind::draft,
                  std::make_shared<Workbench>(compute, [&] { return read_draft(file, progress); }),
                  {},
                  {"KV Lens did not close properly. This is the work that was not saved."}};
  });
}

QString StudyCommands::suggestion(const char* ending) const {
  const QFileInfo own(file_);
  return (file_.isEmpty() ? file_name_for(session_.shape().name)
                          : own.path() + "/" + own.completeBaseName()) +
         ending;
}

void StudyCommands::save_then(QString file, const std::function<void()>& next) {
  if (file.isEmpty())
    file = files_.ask_where_to_save("Save the study", kStudyFiles, suggestion(".kvstudy"));
  if (file.isEmpty()) return;
  session_.jobs().start(
      Jobs::Kind::save_study,
      [study = session_.study(), workbench = session_.workbench(), file](const Progress& progress) {
        workbench->save_study(Output(file.toStdString(), study_kind()), study, progress);
        return study.presets;
      },
      [this, file, next, deployment = session_.choice(),
       revision = session_.workbench()->revision(),
       saved_from = std::weak_ptr(session_.workbench())](std::vector<WrittenPreset> presets) {
        if (saved_from.lock() == session_.workbench()) {
          file_ = file;
          tensors_file_ = session_.workbench()->has_tensors() ? file.toStdString() : "";
          saved_presets_ = std::move(presets);
          saved_deployment_ = deployment;
          saved_revision_ = revision;
          note_change();
        }
        emit saved(file);
        if (next) next();
      });
}

void StudyCommands::save_results_only() {
  const QString file = files_.ask_where_to_save("Save the study without its keys and values",
                                                kStudyFiles, suggestion("-results.kvstudy"));
  Study study = session_.study();
  study.capture = outline_of(*study.capture);
  files_.write(file, results_kind(file_),
               [study = std::move(study)](const Output& output, const Progress& progress) {
                 write_study(output, study, *make_cpu_backend(), progress);
               });
}

void StudyCommands::write_report() {
  const QString file =
      files_.ask_where_to_save("Write a report", "HTML (*.html)", suggestion(".html"));
  files_.write(file, report_kind(),
               [study = session_.study()](const Output& output, const Progress&) {
                 output.write(html_report(study));
               });
}

bool StudyCommands::ask(const QString& question, const std::function<void()>& after_saving) {
  QMessageBox box(QMessageBox::Question, "Unsaved work", question,
                  QMessageBox::Save | QMessageBox::Discard | QMessageBox::Cancel, window_);
  box.setInformativeText("A study holds the presets, the deployment, the text and the results.");
  const int answer = box.exec();
  if (answer == QMessageBox::Save) save_then(file_, after_saving);
  return answer == QMessageBox::Discard;
}

bool StudyCommands::confirm_closing(const std::function<void()>& retry) {
  if (is_modified() && !ask("Save the study before closing?", retry)) return false;
  draft_delay_.stop();
  session_.jobs().end_all();
  drafts_.discard_own();
  return true;
}

}  // namespace kvlens
