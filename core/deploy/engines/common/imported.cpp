#include "core/deploy/engines/common/imported.h"

#include <fmt/core.h>

namespace kvlens {

std::string Diagnostic::located() const {
  return file.empty() ? text
         : line > 0   ? fmt::format("{}:{}: {}", file, line, text)
                      : fmt::format("{}: {}", file, text);
}

}  // namespace kvlens
