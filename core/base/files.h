#pragma once

#include <cstdio>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "core/base/progress.h"

namespace kvlens {

using File = std::unique_ptr<FILE, int (*)(FILE*)>;
/// Throws `InputError`, and names the file as `shown_as`.
File open_file(const std::filesystem::path& path, const char* mode,
               const std::filesystem::path& shown_as);

/// Read-only bytes, and whatever keeps them alive.
struct SharedBytes {
  std::string_view bytes;
  std::shared_ptr<const void> storage;
};

/// A file that is mapped a part at a time, so that only the parts in use count as memory.
class MappableFile {
 public:
  explicit MappableFile(const std::filesystem::path& path);

  size_t size() const;
  SharedBytes map(size_t offset, size_t count) const;

 private:
  std::shared_ptr<struct MappedSource> source_;
};

SharedBytes map_file(const std::filesystem::path& path);

/// Watches the files that are mapped from now on. If another program cuts one short, reading it
/// gives zeros in place of a SIGBUS, so no result may be used before `check` has passed.
class MappedFileWatch {
 public:
  MappedFileWatch();
  /// Throws `InputError`, with the name, if one of them has changed since it was opened.
  void check() const;

 private:
  uint64_t first_serial_;
};

/// The text of a UTF-8 file, without a byte-order mark and with "\n" for each line end.
std::string read_text(const std::filesystem::path& path);

struct TextStart {
  std::string text;
  bool is_cut = false;
};
/// The same of about the first `bytes`.
TextStart read_text_start(const std::filesystem::path& path, size_t bytes);

/// At most `count` bytes from the start of a regular file.
std::string read_start(const std::filesystem::path& path, size_t count);

/// In lower case and with its dot, as ".json".
std::string ending_of(const std::filesystem::path& path);

}  // namespace kvlens
