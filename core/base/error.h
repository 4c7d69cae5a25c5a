#pragma once

#include <fmt/core.h>

#include <stdexcept>
#include <utility>

namespace kvlens {

/// A fault in something that the user supplied. The message names the file and the place.
class InputError : public std::runtime_error {
 public:
  template <typename... Args>
  explicit InputError(fmt::format_string<Args...> format, Args&&... args)
      : std::runtime_error(fmt::format(format, std::forward<Args>(args)...)) {}
};

}  // namespace kvlens
