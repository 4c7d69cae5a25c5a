#pragma once

#include <fstream>

#include "core/base/output.h"

namespace kvlens::test {

/// Writes a test's input, whatever is there already.
inline void write_file(const std::filesystem::path& path, std::string_view content) {
  std::ofstream(path, std::ios::binary) << content;
}

/// For tests of what is written, not of where.
inline Output any_output(const std::filesystem::path& path) {
  return {path, {"a file", [](const std::filesystem::path&) { return true; }}};
}

}  // namespace kvlens::test
