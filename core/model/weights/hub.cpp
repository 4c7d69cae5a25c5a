#include "core/model/weights/hub.h"

#include <fnmatch.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <sstream>

#include "core/base/embedded.h"
#include "core/base/error.h"
#include "core/base/files.h"
#include "core/base/json.h"
#include "core/base/process.h"
#include "core/base/text.h"
#include "core/model/gguf/gguf_file.h"

namespace kvlens {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kEntryPrefix = "models--";
constexpr size_t kCommitDigits = 40;
/// For files that a model can do without.
constexpr std::chrono::seconds kPatience{10};

/// The one in KV Lens's own Python, or else the first on the PATH.
fs::path hub_client() {
  if (fs::exists(KVLENS_HF_CLIENT)) return KVLENS_HF_CLIENT;
  std::istringstream folders(folder_from("PATH").string());
  std::error_code ignored;
  for (std::string folder; std::getline(folders, folder, ':');) {
    if (fs::exists(fs::path(folder) / "hf", ignored)) return fs::path(folder) / "hf";
  }
  return "hf";
}

/// The Python that has the client's library. pipx links to the client in its environment.
fs::path hub_python() {
  std::error_code ignored;
  const fs::path beside = fs::canonical(hub_client(), ignored).replace_filename("python3");
  return beside.is_absolute() && fs::exists(beside, ignored) ? beside : "python3";
}

bool hub_is_off() {
  const char* value = std::getenv("HF_HUB_OFFLINE");
  const std::string text = lower_case(value != nullptr ? value : "");
  return text == "1" || text == "on" || text == "yes" || text == "true";
}

int64_t bytes_in(const fs::path& folder) {
  int64_t total = 0;
  std::error_code error;  // files come and go while the client works
  for (const auto& file : fs::directory_iterator(folder, error)) {
    const auto size = static_cast<int64_t>(file.file_size(error));
    total += error ? 0 : size;
  }
  return total;
}

/// The client's own account of what went wrong, without its progress bars and colours.
std::string reason_in(std::string_view output) {
  constexpr std::string_view kMark = "Error: ";
  constexpr size_t kShown = 400;
  const size_t mark = output.rfind(kMark);
  output.remove_prefix(mark != std::string_view::npos
                           ? mark + kMark.size()
                           : output.size() - std::min(output.size(), kShown));
  return replace_all(trimmed(output.substr(0, std::min(output.find('\033'), kShown))), "\n", " ");
}

std::vector<std::string> split_names(const std::string& file) {
  const std::vector<fs::path> splits = gguf_splits(file);
  return {splits.begin(), splits.end()};
}

bool are_all_in(const fs::path& folder, const std::vector<std::string>& files) {
  return std::ranges::all_of(files,
                             [&](const std::string& file) { return fs::exists(folder / file); });
}

}  // namespace

fs::path folder_from(const char* variable, const fs::path& below) {
  const char* value = std::getenv(variable);
  if (value == nullptr || *value == '\0') return {};
  return below.empty() ? fs::path(value) : value / below;
}

fs::path hub_cache() {
  for (const auto& [variable, below] : {std::pair{"HF_HUB_CACHE", ""},
                                        {"HUGGINGFACE_HUB_CACHE", ""},
                                        {"HF_HOME", "hub"},
                                        {"XDG_CACHE_HOME", "huggingface/hub"},
                                        {"HOME", ".cache/huggingface/hub"}}) {
    if (fs::path folder = folder_from(variable, below); !folder.empty()) return folder;
  }
  return {};
}

std::string repository_in(const fs::path& entry) {
  const std::string folder = entry.filename();
  return folder.starts_with(kEntryPrefix)
             ? replace_all(folder.substr(kEntryPrefix.size()), "--", "/")
             : "";
}

fs::path main_snapshot(const fs::path& entry) {
  const fs::path main = entry / "refs" / "main";
  return entry / "snapshots" / (fs::exists(main) ? trimmed(read_text(main)) : "main");
}

fs::path HubRepository::entry() const {
  if (hub_cache().empty())
    throw InputError("{}: set HOME or HF_HOME, so that there is a folder to download the model to",
                     name_);
  return hub_cache() / (std::string(kEntryPrefix) + replace_all(name_, "/", "--"));
}

void HubRepository::run(const std::vector<std::string>& command, const std::string& what,
                        const std::function<void()>& tick) const {
  ProcessResult result;
  try {
    result = run_process(command, tick);
  } catch (const std::system_error& error) {
    throw InputError(
        "{}: this is not a local folder, and downloading it needs the Hugging Face Hub client "
        "({}); install it with: pipx install huggingface_hub",
        name_, error.what());
  }
  if (result.succeeded) return;
  throw InputError(
      "{}: this is not a local folder, and {} could not be downloaded from the Hub: {}", name_,
      what, reason_in(without_secrets(result.output)));
}

void HubRepository::fetch(const std::vector<std::string>& patterns, bool at_cached_revision,
                          const Progress& progress) const {
  std::vector<std::string> command{hub_client(), "download", name_};
  if (at_cached_revision) command.push_back("--revision=" + snapshot().filename().string());
  for (const std::string& pattern : patterns)
    command.push_back("--include=" + replace_all(pattern, "[", "[[]"));
  const fs::path blobs = entry() / "blobs";
  const int64_t before = bytes_in(blobs);
  run(command, patterns.front(), [&] {
    progress.step(fmt::format("Downloading {} ({})", name_,
                              byte_size(std::max<int64_t>(bytes_in(blobs) - before, 0))));
  });
}

void HubRepository::download(const std::vector<std::string>& files,
                             const std::vector<std::string>& extras) const {
  if (are_all_in(snapshot(), files)) return;
  std::vector<std::string> patterns = files;
  patterns.insert(patterns.end(), extras.begin(), extras.end());
  // Later files must come from the revision of the earlier ones.
  fetch(patterns, fs::exists(snapshot()), progress_);
}

/// Whether it is cached, or the client has noted that this revision lacks it.
bool HubRepository::is_settled(const std::string& pattern) const {
  const fs::path folder = snapshot();
  if (fs::exists(folder / pattern) ||
      fs::exists(entry() / ".no_exist" / folder.filename() / pattern))
    return true;
  const fs::path tree = entry() / "trees" / folder.filename().concat(".json");
  return fs::exists(tree) &&
         std::ranges::none_of(Json::read(tree)["files"].members(), [&](const auto& file) {
           return fnmatch(pattern.c_str(), file.first.c_str(), 0) == 0 &&
                  !fs::exists(folder / file.first);
         });
}

void HubRepository::download_if_reachable(const std::vector<std::string>& patterns) const try {
  if (hub_is_off() || snapshot().filename().string().size() != kCommitDigits ||
      std::ranges::all_of(patterns, [&](const std::string& one) { return is_settled(one); }))
    return;
  const auto end = std::chrono::steady_clock::now() + kPatience;
  fetch(patterns, true, {[&](const std::string& stage, int64_t, int64_t) {
          progress_.step(stage);
          if (std::chrono::steady_clock::now() > end) throw InputError("the Hub does not answer");
        }});
} catch (const InputError&) {  // what is cached has to do
}

std::vector<std::string> python_command(std::string_view script) {
  // It must import no module from the current folder.
  return {
      hub_python(), "-c",
      fmt::format("import sys; sys.path = [folder for folder in sys.path if folder]\n{}", script)};
}

void HubRepository::run_script(const std::vector<std::string>& files,
                               const std::string& what) const {
  std::vector<std::string> command = python_command(embedded_text("resources/hub_gguf.py"));
  command.insert(command.end(), {name_, own_folder()});
  command.insert(command.end(), files.begin(), files.end());
  run(command, what, [&] {
    progress_.step(fmt::format("Fetching {} of {}",
                               files.empty() ? "the list of files" : "the header", name_));
  });
}

std::optional<std::vector<std::string>> HubRepository::listed_files() const {
  const fs::path list = own_folder() / "files.json";
  if (!fs::exists(list)) return std::nullopt;
  std::vector<std::string> names;
  for (const Json& entry : Json::read(list).items()) {
    // The names become paths, which must stay in the cache.
    const fs::path name = entry.text();
    if (name.is_relative() && std::ranges::count(name, "..") == 0) names.push_back(name);
  }
  return names;
}

std::vector<std::string> HubRepository::list_files() const {
  run_script({}, "its list of files");
  return listed_files().value_or(std::vector<std::string>());
}

fs::path HubRepository::gguf_header(const std::string& file) const {
  const std::vector<std::string> splits = split_names(file);
  if (!are_all_in(own_folder(), splits)) run_script(splits, "the header of " + file);
  return own_folder() / file;
}

fs::path HubRepository::download_gguf(const std::string& file) const {
  const std::vector<std::string> splits = split_names(file);
  fetch(splits, false, progress_);
  if (!are_all_in(snapshot(), splits))
    throw InputError("{}: {} could not be downloaded, as the Hub no longer has all of it", name_,
                     file);
  return snapshot() / file;
}

}  // namespace kvlens
