#pragma once

#include <fmt/core.h>

#include <stdexcept>
#include <string>
#include <utility>

namespace kvlens {

/// An error in something that the user supplied. The message names the file and the place.
class InputError : public std::runtime_error {
 public:
  template <typename... Args>
  explicit InputError(fmt::format_string<Args...> format, Args&&... args)
      : std::runtime_error(fmt::format(format, std::forward<Args>(args)...)) {}
};

/// An error at one line of a YAML text.
class YamlError : public InputError {
 public:
  YamlError(const std::string& origin, int line, const std::string& problem)
      : InputError("{}:{}: {}", origin, line, problem), line(line), problem(problem) {}

  int line;  ///< from 1
  std::string problem;
};

}  // namespace kvlens
