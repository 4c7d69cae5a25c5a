#pragma once

#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <string_view>

namespace kvlens {

/// Read-only bytes, and whatever keeps them alive.
struct SharedBytes {
  std::string_view bytes;
  std::shared_ptr<const void> storage;
};

SharedBytes map_file(const std::filesystem::path& path);

/// The text of a UTF-8 file, without a byte-order mark and with "\n" for each line end.
std::string read_text(const std::filesystem::path& path);

/// A pipe, a device, or whatever stdout goes to. These are written on, never read or replaced.
bool is_stream(const std::filesystem::path& path);

/// Writes the pieces in order. The file is either replaced whole or left as it was.
void write_file(const std::filesystem::path& path, std::span<const std::string_view> pieces);
void write_file(const std::filesystem::path& path, std::string_view text);

}  // namespace kvlens
