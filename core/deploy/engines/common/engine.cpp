#include "core/deploy/engines/common/engine.h"

#include "core/base/error.h"

namespace kvlens {

std::string Export::commands() const {
  return install + (install.empty() || command.empty() ? "" : "\n") + command;
}

void require_yaml_name(const std::filesystem::path& path, const Engine& engine) {
  if (path.extension() != ".yaml" && path.extension() != ".yml") {
    throw InputError("{}: {} reads a config only if its name ends in .yaml or .yml", path.string(),
                     engine.title);
  }
}

}  // namespace kvlens
