#pragma once

// The files of a job and of its parts; see docs/formats.md.

#include "core/workbench/parts/job.h"

namespace kvlens {

constexpr const char* kPartEnding = ".kvpart";

FileKind job_kind();
Job read_job(const std::filesystem::path& path);
void write_job(const Output& output, Job job);

FileKind part_kind();
/// Throws `InputError` for any other file, and for a damaged one.
JobPart read_part(const std::filesystem::path& path, const Progress& progress = {});
/// The same with only its job and its index.
JobPart read_part_label(const std::filesystem::path& path);

/// Runs the part and writes it, unless the output already holds it. Returns whether it ran.
bool complete_part(const std::shared_ptr<Compute>& compute, const Job& job, int index,
                   const Output& output, const Progress& progress);

}  // namespace kvlens
