#pragma once

#include <functional>
#include <string>
#include <vector>

namespace kvlens {

struct ProcessResult {
  bool succeeded = false;
  std::string output;  ///< stdout and stderr together
};

/// Runs a program without a shell. `tick` is called several times a second; if it throws, the
/// program is killed. Each of `variables`, as NAME=VALUE, joins its environment.
ProcessResult run_process(std::vector<std::string> command, const std::function<void()>& tick,
                          std::string_view input = {}, std::vector<std::string> variables = {});

}  // namespace kvlens
