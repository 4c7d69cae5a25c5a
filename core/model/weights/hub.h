#pragma once

// The Hugging Face Hub, through its own client, and the cache that the client keeps.

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "core/base/progress.h"

namespace kvlens {

/// The folder that a variable names, and then `below`; empty if the variable is not set.
std::filesystem::path folder_from(const char* variable, const std::filesystem::path& below = {});

/// The command that runs a script in the Python which has the client.
std::vector<std::string> python_command(std::string_view script);

/// Where the client keeps models; empty if there is no such place.
std::filesystem::path hub_cache();

/// The repository that a folder of that cache holds, as "owner/model"; empty if it holds none.
std::string repository_in(const std::filesystem::path& entry);
/// The files of that folder's main revision, as far as they have been downloaded.
std::filesystem::path main_snapshot(const std::filesystem::path& entry);

/// One model's repository. Whatever needs the network throws `InputError` if that fails.
class HubRepository {
 public:
  HubRepository(std::string name, Progress progress)
      : name_(std::move(name)), progress_(std::move(progress)) {}

  const std::string& name() const { return name_; }
  std::filesystem::path snapshot() const { return main_snapshot(entry()); }

  /// Into `snapshot`. Nothing is fetched if all `files` are there. The `extras` need not exist.
  void download(const std::vector<std::string>& files,
                const std::vector<std::string>& extras = {}) const;
  /// Fetches those that the repository may have, unless they are cached. It gives up quickly and
  /// quietly, as a cached model must open with no network.
  void download_if_reachable(const std::vector<std::string>& patterns) const;

  /// The names of its files, as `list_files` last found them.
  std::optional<std::vector<std::string>> listed_files() const;
  std::vector<std::string> list_files() const;

  /// A copy of a GGUF and its other splits that ends after the header. It is fetched once.
  std::filesystem::path gguf_header(const std::string& file) const;
  /// The GGUF itself, with its other splits.
  std::filesystem::path download_gguf(const std::string& file) const;

 private:
  std::filesystem::path entry() const;
  /// For what the client does not keep. Deleting the model from the cache deletes this too.
  std::filesystem::path own_folder() const { return entry() / "kvlens"; }
  bool is_settled(const std::string& pattern) const;
  void fetch(const std::vector<std::string>& patterns, bool at_cached_revision,
             const Progress& progress) const;
  void run_script(const std::vector<std::string>& files, const std::string& what) const;
  void run(const std::vector<std::string>& command, const std::string& what,
           const std::function<void()>& tick) const;

  std::string name_;
  Progress progress_;
};

}  // namespace kvlens
