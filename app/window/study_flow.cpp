#include "app/window/study_flow.h"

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

}  // namespace

StudyFlow::StudyFlow(Workbench& workbench, FileCommands& files, QWidget* window)
    : QObject(window), workbench_(workbench), files_(files), window_(window) {
  draft_delay_.setSingleShot(true);
  draft_delay_.setInterval(kDraftMilliseconds);
  connect(&draft_delay_, &QTimer::timeout, this, &StudyFlow::write_draft);
  connect(&workbench, &Workbench::opened, this, &StudyFlow::follow);
  connect(&workbench, &Workbench::changed, this, &StudyFlow::note_change);
  connect(&workbench, &Workbench::recorded, this, [this] {
    ++results_recorded_;
    note_change();
  });
  workbench.set_guard([this](bool replaces_presets, const std::function<void()>& proceed) {
    const bool loses_work = replaces_presets ? is_modified() : results_recorded_ != results_saved_;
    if (!loses_work || ask("Save the study before it is replaced?", proceed)) proceed();
  });
}

void StudyFlow::follow(const Loaded& loaded, bool goes_on) {
  using enum Loaded::Kind;
  if (goes_on) return;
  const std::string path = QFileInfo(text(loaded.name)).absoluteFilePath().toStdString();
  file_ = loaded.kind == file && !loaded.study.presets.empty() ? text(path) : "";
  tensors_file_ = loaded.kind == sample                             ? kBuiltInSample
                  : loaded.kind == file && workbench_.has_tensors() ? path
                                                                    : "";
  saved_presets_ = workbench_.document().written();
  results_saved_ = results_recorded_;
  if (loaded.kind != draft) return;
  auto marks = loaded.study.bookmarks;
  file_ = text(marks[kStudyMark]);
  tensors_file_ = marks[kTensorsMark];
  ++results_recorded_;
  drafts_.adopt_orphan();
}

bool StudyFlow::is_modified() const {
  const Document& document = workbench_.document();
  if (!workbench_.analyzer()) return false;
  if (results_recorded_ != results_saved_) return true;
  if (!file_.isEmpty()) return document.written() != saved_presets_;
  for (int preset = 0; preset < document.count(); ++preset) {
    if (document.is_edited(preset)) return true;
  }
  return false;
}

void StudyFlow::note_change() {
  if (!draft_delay_.isActive()) draft_delay_.start();
  emit state_changed();
}

void StudyFlow::write_draft() {
  if (!workbench_.has_plans() || (!is_modified() && !drafts_.has_own())) return;
  Study study = workbench_.study();
  study.capture = outline_of(*study.capture);
  study.bookmarks = {{kStudyMark, file_.toStdString()}, {kTensorsMark, tensors_file_}};
  workbench_.jobs().start(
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

void StudyFlow::restore_orphan() {
  workbench_.load([file = drafts_.orphan_file()](const Progress& progress) {
    Loaded loaded{Loaded::Kind::draft, {}};
    try {
      loaded.study = read_study(file, progress);
    } catch (const InputError&) {  // or it would stand in the way of every start
      std::filesystem::rename(file, file.string() + ".unreadable");
      throw;
    }
    attach_tensors(loaded.study, progress);
    loaded.notes = {"KV Lens did not close properly. This is the work that was not saved."};
    return loaded;
  });
}

QString StudyFlow::suggestion(const char* ending) const {
  const QFileInfo own(file_);
  return (file_.isEmpty() ? file_name_for(workbench_.capture().shape.name)
                          : own.path() + "/" + own.completeBaseName()) +
         ending;
}

void StudyFlow::save_then(QString file, const std::function<void()>& next) {
  if (file.isEmpty())
    file = files_.ask_where_to_save("Save the study", kStudyFiles, suggestion(".kvstudy"));
  if (file.isEmpty()) return;
  workbench_.jobs().start(
      Jobs::Kind::save_study,
      [study = workbench_.study(), backend = workbench_.compute().backend,
       file](const Progress& progress) {
        write_study(Output(file.toStdString(), study_kind()), study, *backend, progress);
        return study.presets;
      },
      [this, file, next, recorded = results_recorded_,
       capture = std::weak_ptr(workbench_.analyzer())](std::vector<WrittenPreset> presets) {
        if (capture.lock() == workbench_.analyzer()) {
          file_ = file;
          tensors_file_ = workbench_.has_tensors() ? file.toStdString() : "";
          saved_presets_ = std::move(presets);
          results_saved_ = recorded;
          note_change();
        }
        emit saved(file);
        if (next) next();
      });
}

void StudyFlow::save_results_only() {
  const QString file = files_.ask_where_to_save("Save the study without its keys and values",
                                                kStudyFiles, suggestion("-results.kvstudy"));
  Study study = workbench_.study();
  study.capture = outline_of(*study.capture);
  files_.write(file, [study = std::move(study)](const std::string& path, const Progress& progress) {
    write_study(Output(path, study_kind()), study, *make_cpu_backend(), progress);
  });
}

void StudyFlow::write_report() {
  const QString file =
      files_.ask_where_to_save("Write a report", "HTML (*.html)", suggestion(".html"));
  files_.write(file, [study = workbench_.study()](const std::string& path, const Progress&) {
    Output(path, report_kind()).write(html_report(study));
  });
}

bool StudyFlow::ask(const QString& question, const std::function<void()>& after_saving) {
  QMessageBox box(QMessageBox::Question, "Unsaved work", question,
                  QMessageBox::Save | QMessageBox::Discard | QMessageBox::Cancel, window_);
  box.setInformativeText("A study holds the presets, the text and the results.");
  const int answer = box.exec();
  if (answer == QMessageBox::Save) save_then(file_, after_saving);
  return answer == QMessageBox::Discard;
}

bool StudyFlow::confirm_closing(const std::function<void()>& retry) {
  if (is_modified() && !ask("Save the study before closing?", retry)) return false;
  draft_delay_.stop();
  workbench_.jobs().end_all();
  drafts_.discard_own();
  return true;
}

}  // namespace kvlens
