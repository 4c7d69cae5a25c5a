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

/// Read-only bytes, and whatever keeps them alive.
struct SharedBytes {
  std::string_view bytes;
  std::shared_ptr<const void> storage;
};

/// A file that is mapped a part at a time, so that only the parts in use count as memory.
class MappableFile {
 public:
  explicit MappableFile(const std::filesystem::path& path);

  size_t size() const { return size_; }
  SharedBytes map(size_t offset, size_t count) const;

 private:
  std::string name_;
  std::shared_ptr<FILE> file_;
  size_t size_ = 0;
};

SharedBytes map_file(const std::filesystem::path& path);

/// The text of a UTF-8 file, without a byte-order mark and with "\n" for each line end.
std::string read_text(const std::filesystem::path& path);

/// In lower case and with its dot, as ".json".
std::string ending_of(const std::filesystem::path& path);

/// A pipe, a device, or whatever stdout goes to. These are written on, never read or replaced.
bool is_stream(const std::filesystem::path& path);

/// A file's new content, which waits beside it until `commit`. So the file is either replaced whole
/// or left as it was. A stream is written on at once.
class Draft {
 public:
  Draft(const std::filesystem::path& path, std::span<const std::string_view> pieces,
        const Progress& progress = {});
  void commit();

 private:
  /// Removes the waiting file, and holds off an interrupt until then.
  struct Guard {
    Guard();
    Guard(const Guard&) = delete;
    Guard& operator=(const Guard&) = delete;
    ~Guard();

    std::filesystem::path file;
  };

  std::filesystem::path target_;
  std::optional<Guard> waiting_;
};

void write_file(const std::filesystem::path& path, std::string_view text);

/// From now on, Ctrl-C and its like end the program only once its drafts are gone.
void remove_drafts_on_interrupt();

}  // namespace kvlens
