#pragma once

#include <QLockFile>
#include <filesystem>
#include <memory>

namespace kvlens {

/// The files in which windows keep their unsaved work. Each is locked while its window runs, so one
/// that can be locked is an orphan, left by a crash.
class Drafts {
 public:
  /// Locked from the first call on.
  std::filesystem::path own_file();
  bool has_own() const { return own_ != nullptr; }
  void discard_own();

  /// Locks the newest orphan, if there is one.
  bool claim_orphan();
  std::filesystem::path orphan_file() const { return file_of(*orphan_); }
  /// Its work is this window's now, and replaces that in its own file.
  void adopt_orphan();

 private:
  static std::filesystem::path file_of(const QLockFile& lock);

  std::unique_ptr<QLockFile> own_;
  std::unique_ptr<QLockFile> orphan_;
};

}  // namespace kvlens
