#pragma once

// Every file that KV Lens writes goes through an `Output`, so one set of rules protects them all.

#include <filesystem>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/base/progress.h"

namespace kvlens {

using Paths = std::vector<std::filesystem::path>;

/// What is being written.
struct FileKind {
  std::string name;  ///< with its article: "a capture"
  /// Whether an existing file is of this kind. An `InputError` means no, and gives the reason.
  std::function<bool(const std::filesystem::path&)> matches;
};

/// A pipe, a device, or whatever stdout goes to. These are written on, never read or replaced.
bool is_stream(const std::filesystem::path& path);

/// A path that may be written. Make it before the work starts, so that a bad one fails at once.
class Output {
 public:
  /// Throws `InputError` if the folder cannot be written, if the path is one of `inputs` or one of
  /// a model's own files, or if it names a file that is read-only or of another kind.
  Output(std::filesystem::path path, FileKind kind, Paths inputs = {});

  const std::filesystem::path& path() const { return path_; }
  bool is_stream() const { return kvlens::is_stream(path_); }
  /// `condition` is called once the new content is complete. If it throws, nothing is replaced.
  Output only_if(std::function<void()> condition) const;
  /// Replaces the file whole, or leaves it as it was.
  void write(std::string_view content) const;

 private:
  friend class PendingWrite;
  void check() const;
  void check_replaceable() const;

  std::filesystem::path path_;
  FileKind kind_;
  Paths inputs_;
  std::function<void()> condition_ = [] {};
};

/// An output's new content, which waits in a file beside it until `commit`. A stream is written on
/// at once.
class PendingWrite {
 public:
  /// Checks the output again, as the work may have taken hours.
  PendingWrite(const Output& output, std::span<const std::string_view> pieces,
               const Progress& progress = {});
  void commit();

 private:
  /// Removes the waiting file, and holds off an interrupt until then.
  struct PartFile {
    explicit PartFile(const std::filesystem::path& folder);
    PartFile(const PartFile&) = delete;
    PartFile& operator=(const PartFile&) = delete;
    ~PartFile();
    std::filesystem::path path;
  };

  std::filesystem::path target_;
  std::optional<PartFile> part_;
};

/// From now on, Ctrl-C and its like end the program only once its pending writes are removed.
void remove_pending_writes_on_interrupt();

}  // namespace kvlens
