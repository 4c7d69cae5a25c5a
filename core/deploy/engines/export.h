#pragma once

#include "core/deploy/engines/compatibility.h"

namespace kvlens {

/// `check_compatibility`, and what else must hold before files are written for a plan.
std::vector<std::string> export_blockers(const Plan& plan, const Engine& engine,
                                         const ExportOptions& options);

/// Whether the plan must be calibrated before it is written for this engine. A draft needs no fits.
bool lacks_fits(const Plan& plan, const Engine& engine);

/// "vLLM cannot serve this plan:", and a line for each obstacle.
std::string refusal_of(const Engine& engine, const std::vector<std::string>& blockers);

/// The files that would go to `output` and beside it; with no `output`, under the engine's default
/// names. Throws `InputError`, with the obstacles, if the engine would not do what the plan says.
Export prepare_export(const Plan& plan, const Engine& engine, const ExportOptions& options,
                      const std::filesystem::path& output = {});

/// Throws the `InputError` that `export_plan` would for this file, folder or stream, as far as that
/// is known without a plan. Call it before the work starts.
void check_export_output(const Engine& engine, const ExportOptions& options,
                         std::filesystem::path output);

/// What `export_plan` would write, or the error that it would throw. Nothing is written.
Export draft_export(const Plan& plan, const Engine& engine, ExportOptions options,
                    std::filesystem::path output);

/// The unified diff of the files that an export edits in place; empty if it changes none.
std::string diff_of(const Export& prepared);

/// Writes all the files or none. `output` may be a folder or a stream. An existing file is replaced
/// only if it is the engine's own config, whose other settings and comments then stay. A file
/// beside it is replaced only if an earlier export wrote it.
Export export_plan(const Plan& plan, const Engine& engine, ExportOptions options,
                   std::filesystem::path output);

}  // namespace kvlens
