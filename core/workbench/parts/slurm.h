#pragma once

#include "core/workbench/parts/job_folder.h"

namespace kvlens {

struct SlurmRequest {
  std::filesystem::path output;               ///< that the merge writes
  std::vector<std::string> sbatch_options{};  ///< for both jobs, such as "--partition=gpu"
  std::vector<std::string> merge_options{};
  PartProgram program{};
};

struct SlurmJobs {
  std::vector<int> parts;  ///< the array's tasks, as indices from 0
  std::string array;       ///< Slurm's id; empty if no part was missing
  std::string merge;
};

/// Sets up the output's folder, and submits a job array for the parts that it lacks, with a GPU for
/// each task. The merge waits for all of them to end, however they do. Throws `InputError` while
/// the jobs of an earlier call are still in the queue.
SlurmJobs submit_to_slurm(const Job& job, const SlurmRequest& request);
/// What was submitted, and where its results and logs will be.
std::string submission_text(const SlurmJobs& jobs, const std::filesystem::path& output);

}  // namespace kvlens
