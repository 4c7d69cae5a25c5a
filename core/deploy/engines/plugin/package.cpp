// Where the Python package's source is: in the checkout, or installed with the programs.

#include "core/deploy/engines/plugin/plugin.h"
#include "core/deploy/launch/splices.h"

namespace kvlens::plugin {

std::string install_command() {
  namespace fs = std::filesystem;
  std::error_code ignored;
  const fs::path program = fs::read_symlink("/proc/self/exe", ignored);
  for (fs::path folder = program.parent_path(); folder.has_relative_path();) {
    folder = folder.parent_path();
    for (const fs::path& source : {folder / "share/kvlens/source", folder}) {
      if (fs::is_directory(source / "app/python", ignored) &&
          fs::is_directory(source / "core/runtime", ignored))
        return "pip install " + launch::shell_quoted((source / "app/python").string());
    }
  }
  return "pip install KV_LENS_CHECKOUT/app/python";
}

}  // namespace kvlens::plugin
