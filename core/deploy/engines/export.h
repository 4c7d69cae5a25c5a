#pragma once

#include "core/deploy/engines/verdict.h"

namespace kvlens {

/// `verdict_on`, and what else must hold before files are written for a plan.
std::vector<std::string> export_obstacles(const Plan& plan, const Engine& engine,
                                          const ExportOptions& options);

/// "vLLM cannot serve this plan:", and a line for each obstacle.
std::string refusal_of(const Engine& engine, const std::vector<std::string>& obstacles);

/// The files that would go to `output` and beside it. Throws `InputError`, with the obstacles, if
/// the engine would not do what the plan says.
Export prepare_export(const Plan& plan, const Engine& engine, const ExportOptions& options,
                      const std::filesystem::path& output);

/// Prepares and writes. `output` may be a folder. If it is a file of the engine's own, its other
/// settings stay; a file beside it is replaced only if an earlier export wrote it.
Export export_plan(const Plan& plan, const Engine& engine, ExportOptions options,
                   std::filesystem::path output);

}  // namespace kvlens
