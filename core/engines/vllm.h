#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "core/preset/plan.h"

namespace kvlens {

enum class VllmBuild { stock, spec_fork };

/// vLLM takes one cache dtype and a list of layers to skip.
struct VllmVerdict {
  std::string dtype;  ///< the one that most quantized layers use; empty if none uses any
  std::vector<int> skip_layers;
  std::vector<std::string> differences;  ///< between the plan and what vLLM would do with those
  bool needs_fork = false;

  bool can_serve() const { return differences.empty(); }
};

/// The one place that knows what vLLM can serve. Checked against vLLM 0.36.
VllmVerdict check_vllm(const Plan& plan, VllmBuild build = VllmBuild::stock);

/// The file for `vllm serve --config`. Throws `InputError`, with the differences, if vLLM would
/// not do what the plan says.
std::string vllm_yaml(const Plan& plan, VllmBuild build = VllmBuild::stock);

/// Writes `vllm_yaml`. Refuses a name that vLLM would not read.
void export_to_vllm(const Plan& plan, VllmBuild build, const std::filesystem::path& path);

}  // namespace kvlens
