#include "core/workbench/parts/slurm.h"

#include "core/base/files.h"
#include "core/base/process.h"
#include "core/base/regex.h"
#include "core/base/text.h"
#include "core/deploy/launch/splices.h"
#include "core/plan/fit/text_overlap.h"
#include "core/workbench/parts/part_file.h"

namespace kvlens {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kScriptStart = "#!/bin/sh\n# Written by KV Lens, for sbatch.\n";

FileKind sbatch_script_kind() {
  return {"a Slurm script of KV Lens", [](const fs::path& path) {
            return read_start(path, kScriptStart.size()) == kScriptStart;
          }};
}

std::string ask_slurm(const std::vector<std::string>& command) {
  try {
    const ProcessResult result = run_process(command, [] {});
    if (!result.succeeded) throw InputError("{} failed:\n{}", command[0], trimmed(result.output));
    return result.output;
  } catch (const std::system_error& error) {
    throw InputError("{}; submit from a machine of the Slurm cluster", error.what());
  }
}

/// Warnings may come before and after them.
std::vector<std::string> job_ids_in(const std::string& output) {
  static const Regex id(R"((?m)^\d+(?=;|$))");
  const std::vector<std::string_view> found = id.find_all(output);
  return {found.begin(), found.end()};
}

/// One for each folder, so that the queue shows whether its jobs are still there.
std::string slurm_name(const fs::path& folder) {
  uint64_t digest = kFnvOffsetBasis;
  for (const unsigned char byte : fs::weakly_canonical(folder).string())
    digest = fnv1a(digest, byte);
  return fmt::format("kvlens-{:08x}", static_cast<uint32_t>(digest ^ digest >> 32));
}

/// The script runs in its own folder. Returns the job's id.
std::string submit_script(const fs::path& file, std::vector<std::string> directives,
                          const std::string& line, const SlurmRequest& request,
                          const std::string& this_time) {
  directives.push_back("--job-name=" + slurm_name(file.parent_path()));
  std::string script(kScriptStart);
  for (const std::string& directive : directives) script += "#SBATCH " + directive + "\n";
  script += fmt::format("exec {} {}\n", launch::shell_quoted(request.program.path.string()), line);
  Output(file, sbatch_script_kind()).write(script);

  std::vector<std::string> command{"sbatch", "--parsable"};
  std::ranges::copy(request.sbatch_options, std::back_inserter(command));
  if (!this_time.empty()) command.push_back(this_time);
  command.insert(command.end(), {"--chdir=" + file.parent_path().string(), file});
  const std::string output = ask_slurm(command);
  const std::vector<std::string> ids = job_ids_in(output);
  if (ids.empty()) throw InputError("sbatch submitted no job:\n{}", trimmed(output));
  return ids.front();
}

}  // namespace

SlurmJobs submit_to_slurm(const Job& job, const SlurmRequest& request) {
  for (const std::string& option : request.sbatch_options) {
    if (!option.starts_with('-'))
      throw InputError("'{}' is not an option of sbatch; write it as in --partition=gpu", option);
  }
  const fs::path folder = folder_for(fs::absolute(request.output));
  const std::vector<std::string> queued = job_ids_in(
      ask_slurm({"squeue", "--noheader", "--format=%F", "--name=" + slurm_name(folder)}));
  if (!queued.empty()) {
    throw InputError(
        "{}: its jobs are still in Slurm's queue. Wait for them, or run: scancel -n {}",
        folder.string(), slurm_name(folder));
  }
  SlurmJobs jobs{set_up_folder(folder, job), {}, {}};
  if (!jobs.parts.empty()) {
    std::vector<std::string> directives{"--output=%a.log", "--requeue"};
    if (request.program.device != "cpu") directives.emplace_back("--gres=gpu:1");
    jobs.array = submit_script(
        folder / "part.sbatch", directives,
        fmt::format("run-part --device {} . \"$SLURM_ARRAY_TASK_ID\"", request.program.device),
        request, "--array=" + joined(part_ranges(jobs.parts), ","));
  }
  std::string line = "merge . -o " + launch::shell_quoted(fs::absolute(request.output).string());
  for (const std::string& option : request.merge_options)
    line += " " + launch::shell_quoted(option);
  jobs.merge = submit_script(folder / "merge.sbatch", {"--output=merge.log"}, line, request,
                             jobs.array.empty() ? "" : "--dependency=afterany:" + jobs.array);
  return jobs;
}

std::string submission_text(const SlurmJobs& jobs, const fs::path& output) {
  return fmt::format(
      "{} Job {} will merge them, and write {}. The logs and the result's tables will be in {}.",
      jobs.parts.empty()
          ? "All parts are done."
          : fmt::format("Slurm's job array {} will run {}.", jobs.array, part_list(jobs.parts)),
      jobs.merge, output.string(), folder_for(output).string());
}

}  // namespace kvlens
