#pragma once

// A job's folder, and running the parts that it lacks on this machine or under Slurm.

#include "core/workbench/parts/job.h"

namespace kvlens {

constexpr const char* kJobFile = "job.kvjob";

/// Beside a job's output: "mine.parts" for "mine.kvstudy".
std::filesystem::path folder_for(const std::filesystem::path& output);
std::filesystem::path part_file_in(const std::filesystem::path& folder, int index);
/// Whether the path is a part, or a folder that has a job or parts.
bool holds_parts(const std::filesystem::path& path);
/// A folder stands for the parts in it.
Paths part_files(const Paths& paths);

// Of ascending indices from 0.
/// {"1", "4-6"}
std::vector<std::string> part_ranges(std::span<const int> indices);
/// "part 3" or "parts 1, 4-6"
std::string part_list(std::span<const int> indices);

/// Makes the folder and puts the job in it. Returns the indices of the parts that it lacks. Throws
/// `InputError` if it has parts of another job.
std::vector<int> set_up_folder(const std::filesystem::path& folder, const Job& job);

/// How the command line is started for a part.
struct PartProgram {
  /// The one beside this program.
  std::filesystem::path path =
      std::filesystem::canonical("/proc/self/exe").parent_path() / "kvlens-cli";
  std::string device = "auto";  ///< as `--device` takes it
};

/// One process for each GPU, or a single one if there is none. If some parts fail, the others still
/// run, and then this throws.
void run_parts_here(const std::filesystem::path& folder, std::span<const int> indices,
                    const PartProgram& program, const Progress& progress);

}  // namespace kvlens
