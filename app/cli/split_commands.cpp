// `--shard` and `--parts`, `run-part` and `merge`.

#include "app/cli/commands.h"
#include "app/cli/console.h"
#include "app/cli/job_results.h"
#include "app/cli/json_results.h"
#include "core/base/files.h"
#include "core/model/capture/capture_file.h"
#include "core/plan/preset/fit_file.h"
#include "core/plan/preset/preset_edits.h"
#include "core/plan/preset/preset_library.h"
#include "core/plan/preset/preset_yaml.h"
#include "core/runtime/backend/cpu/cpu_backend.h"
#include "core/workbench/parts/merge.h"
#include "core/workbench/parts/part_file.h"
#include "core/workbench/parts/slurm.h"
#include "core/workbench/study/study_file.h"

namespace kvlens::cli {
namespace {

/// Its origin has the first of the texts.
Job calibration_job(const Options& options, const Imported& preset) {
  check_calibratable(preset.preset);
  const Paths files(options.calibration_files.begin(), options.calibration_files.end());
  for (const std::filesystem::path& file : files) {
    if (looks_like_capture(file))
      throw InputError("{}: only texts can be split, as a capture needs no run of the model",
                       file.string());
  }
  std::vector<std::string> notes;
  CalibrationFiles texts = read_each_text(files, options.tokens, notes);
  print_warnings(notes);
  ModelRequest request = options.model_request();
  request.texts = texts.front();
  Job job = job_for(JobKind::calibrate, request, console_progress());
  job.calibration_files = std::move(texts);
  job.study.presets = {written_out(with_observer(
      options.overrides.apply(preset, job.shape()).preset, options.observer, options.percentile))};
  job.study.deployment = options.choice;
  return job;
}

Job job_from(JobKind kind, const Options& options) {
  const std::vector<Imported> imported = options.presets();
  if (kind == JobKind::calibrate) return calibration_job(options, imported.front());
  if (imported.size() > kMostJobPresets)
    throw InputError("a split job takes at most {} presets", kMostJobPresets);
  Job job = job_for(kind, options.model_request(), console_progress());
  const ModelShape& shape = job.shape();
  job.study.deployment = options.choice_with(imported, shape);
  for (const ResolvedPreset& one :
       options.usable(imported, shape, options.deployment(imported, shape)))
    job.study.presets.push_back(written_out(one.preset));
  job.grid = options.needle_grid;
  job.prompts = options.prompts;
  job.reply_tokens = options.reply_tokens;
  return job;
}

/// A calibration is a preset, unless its name asks for a study.
bool is_preset_output(JobKind kind, const Options& options) {
  return kind == JobKind::calibrate && ending_of(options.output) != ".kvstudy";
}

std::optional<Output> merged_output(JobKind kind, const Options& options) {
  if (options.output.empty() && kind != JobKind::calibrate) return std::nullopt;
  if (options.output.empty()) throw InputError("give -o, for the calibrated preset");
  if (!is_preset_output(kind, options)) return options.checked_output(study_kind());
  Output output = options.checked_output(preset_kind());
  check_room_for_fits(output);
  return output;
}

void merge_and_print(const Paths& paths, const Options& options) {
  const Paths files = part_files(paths);
  std::optional<Output> output;
  if (!files.empty()) {
    const JobKind kind = read_part_label(files.front()).job.kind;
    if (options.max_kl && kind != JobKind::evaluate)
      throw InputError("--max-kl is for the parts of evaluate, but these are of {}", name_of(kind));
    output = merged_output(kind, options);
  }
  MergedJob merged = merge_parts(paths, console_progress());
  const Job& job = merged.job;
  auto* fitted = std::get_if<Calibrated>(&merged.result);
  if (fitted != nullptr) fitted->preset = named_for_file(fitted->preset, options.output);
  if (output) {
    is_preset_output(job.kind, options)
        ? write_preset(*output, fitted->preset)
        : write_study(*output, merged.study(), *make_cpu_backend(), console_progress());
    if (output->is_stream() && !options.json) return;
    print_status("Wrote " + options.output);
  }
  const Measured on{job.shape(), job.study.deployed(), job.presets(), merged.run};
  std::visit([&](const auto& result) { print_result(result, on, options); }, merged.result);
}

void complete(const Job& job, int index, const Output& output, const Options& options) {
  const bool ran =
      complete_part(make_compute(options.device), job, index, output, console_progress());
  const std::string file = output.path();
  if (options.json)
    return print_json({{"output", file}, {"part", index + 1}, {"parts", job.parts}, {"ran", ran}});
  if (output.is_stream()) return;
  print_line(fmt::format(
      fmt::runtime(ran ? "Wrote {}: part {} of {}." : "{} already holds part {} of {}."), file,
      index + 1, job.parts));
}

void submit(const Job& job, const PartProgram& program, const Options& options) {
  SlurmRequest request{options.output, options.sbatch_options, {}, program};
  if (options.details) request.merge_options.emplace_back("--details");
  if (options.max_kl) request.merge_options.push_back(fmt::format("--max-kl={}", *options.max_kl));
  const SlurmJobs jobs = submit_to_slurm(job, request);
  if (!options.json) return print_line(submission_text(jobs, options.output));
  std::vector<int> numbers = jobs.parts;
  for (int& number : numbers) ++number;
  print_json({{"output", options.output},
              {"folder", folder_for(options.output)},
              {"submitted", numbers},
              {"array_job", jobs.array.empty() ? nullptr : nlohmann::ordered_json(jobs.array)},
              {"merge_job", jobs.merge}});
}

}  // namespace

void split(JobKind kind, const Options& options) {
  if (options.shard) {
    const Output output = options.checked_output(part_kind());
    Job job = job_from(kind, options);
    job.parts = options.shard->count;
    return complete(job, options.shard->index, output, options);
  }
  if (is_stream(options.output))
    throw InputError("--parts needs a file as its output, to keep the parts beside it");
  merged_output(kind, options);
  Job job = job_from(kind, options);
  job.parts = options.parts.value();
  check_fits_a_study(job);
  const PartProgram program{.device = make_compute(options.device)->device_option()};
  if (options.uses_slurm) return submit(job, program, options);

  const std::filesystem::path folder = folder_for(options.output);
  const std::vector<int> missing = set_up_folder(folder, job);
  if (const auto done = job.parts - std::ssize(missing); done > 0)
    print_status(
        fmt::format("{} already holds {} of the {} parts.", folder.string(), done, job.parts));
  run_parts_here(folder, missing, program, console_progress());
  merge_and_print({folder}, options);
}

void run_part(const Options& options) {
  const std::filesystem::path folder = options.input;
  const Job job = read_job(folder / kJobFile);
  if (options.part_number > job.parts)
    throw InputError("{}: this job has only {} parts", options.input, job.parts);
  const int index = options.part_number - 1;
  complete(job, index, {part_file_in(folder, index), part_kind()}, options);
}

void merge(const Options& options) {
  merge_and_print({options.part_files.begin(), options.part_files.end()}, options);
}

}  // namespace kvlens::cli
