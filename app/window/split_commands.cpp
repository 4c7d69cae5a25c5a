#include "app/window/split_commands.h"

#include "core/runtime/backend/cpu/cpu_backend.h"
#include "core/workbench/parts/merge.h"
#include "core/workbench/parts/slurm.h"
#include "core/workbench/study/study_file.h"
#include "views/wording.h"

namespace kvlens {
namespace {

/// Of what the window shows.
Job job_of(const SplitChoice& choice, const Study& open, const Progress& progress) {
  ModelRequest request = open.origin.value().request;
  request.tokens = choice.tokens;
  Job job = choice.job;
  const Job found = job_for(job.kind, request, progress);
  job.study = found.study;
  job.token_ids_digest = found.token_ids_digest;
  job.study.presets = open.presets;
  job.study.deployment = open.deployment;
  if (job.kind == JobKind::calibrate) {
    job.study.presets = {open.presets[open.active]};
    job.calibration_files = {request.texts};
    check_calibratable(job.study.presets[0].preset);
  } else {
    for (const ResolvedPreset& one : job.presets()) one.plan.check_fits();
  }
  return job;
}

}  // namespace

SplitCommands::SplitCommands(Session& session, FileCommands& files, QWidget* window)
    : QObject(window), session_(session), files_(files), window_(window) {}

void SplitCommands::open_dialog() {
  if (dialog_ == nullptr) {
    dialog_ = new SplitDialog(window_);
    connect(dialog_, &QDialog::accepted, this, &SplitCommands::start);
  }
  dialog_->offer(session_.shape(), session_.workbench()->opened().origin.value());
  dialog_->open();
}

void SplitCommands::start() {
  const SplitChoice choice = dialog_->choice();
  const QString file = files_.ask_where_to_save(
      "Save the job's study", "Studies (*.kvstudy)",
      file_.isEmpty() ? file_name_for(session_.shape().name) + "-split.kvstudy" : file_);
  if (file.isEmpty()) return;
  file_ = file;
  const PartProgram program{.device = session_.compute().device_option()};
  const auto work = [choice, program, open = session_.study(), workbench = session_.workbench(),
                     path = file.toStdString()](const Progress& progress) -> std::string {
    const Output output(path, study_kind(), workbench->inputs());
    const Job job = job_of(choice, open, progress);
    if (choice.uses_slurm)
      return submission_text(submit_to_slurm(job, {path, choice.sbatch_options, {}, program}),
                             path);
    workbench->unload_model();  // the parts need its memory
    const std::filesystem::path folder = folder_for(path);
    run_parts_here(folder, set_up_folder(folder, job), program, progress);
    write_study(output, merge_parts({folder}, progress).study(), *make_cpu_backend(), progress);
    return {};
  };
  session_.jobs().start(Jobs::Kind::split, work, [this, file](const std::string& news) {
    // Opening the study may first ask about unsaved work, long after the job was started.
    emit announced(news.empty() ? "The job is done, and its study is " + file : text(news));
    if (news.empty()) session_.open_file(file, true);
  });
}

}  // namespace kvlens
