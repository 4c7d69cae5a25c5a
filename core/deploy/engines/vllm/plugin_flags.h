#pragma once

// The three settings that make vLLM load KV Lens's plugin with a plan.

#include "core/deploy/engines/common/import_job.h"
#include "core/deploy/engines/common/server.h"

namespace kvlens::vllm {

constexpr std::string_view kPluginName = "plugin";  ///< as `--target` spells it
constexpr const char* kPluginDtype = "kvlens";      ///< its backend is the same in upper case
constexpr std::string_view kPlanFlag = "--additional-config.kvlens_plan";

/// Each keeps the server's other additional settings, and throws `InputError` if it cannot.
/// `existing` is null for a new file.
std::vector<SettingChange> with_plugin(const Server* existing, const std::string& plan_path);
/// Only the backend and the plan, as any export sets the dtype.
std::vector<SettingChange> without_plugin(const Server* existing);

/// Sets the job's preset to the plan that the server names.
void read_plugin_plan(const ImportJob& job, const Server& server);

}  // namespace kvlens::vllm
