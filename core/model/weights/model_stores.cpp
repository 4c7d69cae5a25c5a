#include "core/model/weights/model_stores.h"

#include <algorithm>
#include <set>

#include "core/base/error.h"
#include "core/base/files.h"
#include "core/base/json.h"
#include "core/base/regex.h"
#include "core/base/text.h"
#include "core/model/gguf/gguf_file.h"
#include "core/model/weights/hub.h"
#include "core/model/weights/model_names.h"

namespace kvlens::stores {
namespace {

namespace fs = std::filesystem;
using Paths = std::vector<fs::path>;

constexpr std::string_view kOllamaHost = "registry.ollama.ai/";
constexpr std::string_view kOllamaLibrary = "library/";
/// How many folders deep a repository's GGUFs are looked for.
constexpr int kRepositoryDepth = 3;

bool is_there(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(path, ignored);
}

/// By name; none if it cannot be read.
Paths entries_of(const fs::path& folder) {
  std::error_code error;
  Paths entries;
  for (fs::directory_iterator at(folder, error), end; !error && at != end; at.increment(error)) {
    if (!at->path().filename().string().starts_with('.')) entries.push_back(at->path());
  }
  std::ranges::sort(entries);
  return entries;
}

/// The entries exactly `depth` folders down.
Paths entries_at(const fs::path& folder, int depth) {
  if (depth == 0) return entries_of(folder);
  Paths all;
  for (const fs::path& entry : entries_of(folder))
    std::ranges::move(entries_at(entry, depth - 1), std::back_inserter(all));
  return all;
}

Paths main_ggufs(const fs::path& folder, int most_depth) {
  Paths all;
  for (int depth = 0; depth <= most_depth; ++depth) {
    for (const fs::path& file : entries_at(folder, depth)) {
      if (std::error_code ignored;
          is_main_gguf(file.string()) && fs::is_regular_file(file, ignored))
        all.push_back(file);
    }
  }
  std::ranges::sort(all);
  return all;
}

/// Without empty ones and repeats.
Paths distinct(const Paths& folders) {
  Paths all;
  std::set<fs::path> seen;
  std::error_code ignored;
  for (const fs::path& folder : folders) {
    if (!folder.empty() && seen.insert(fs::weakly_canonical(folder, ignored)).second)
      all.push_back(fs::absolute(folder, ignored));
  }
  return all;
}

/// Another program's file may be broken or private, and is then as good as absent.
std::string text_or_nothing(const fs::path& file) try {
  return read_text(file);
} catch (const InputError&) {
  return {};
}

/// host/namespace/model/tag, without the parts that are Ollama's defaults.
std::string ollama_name_of(const fs::path& manifest, const fs::path& folder) {
  std::string name = manifest.parent_path().lexically_relative(folder / "manifests");
  if (name.starts_with(kOllamaHost)) {
    name.erase(0, kOllamaHost.size());
    if (name.starts_with(kOllamaLibrary)) name.erase(0, kOllamaLibrary.size());
  }
  return fmt::format("{}:{}", name, manifest.filename().string());
}

StoredGguf ollama_model(const fs::path& manifest, const fs::path& folder) {
  static const Regex digest_form(R"(sha256[:-][0-9a-fA-F]{64}\z)");
  StoredGguf model{
      .store = ModelStore::ollama, .path = {}, .ollama_name = ollama_name_of(manifest, folder)};
  const Json layers = Json::read(manifest)["layers"];
  for (const Json& layer : layers.is_set() ? layers.items() : std::vector<Json>()) {
    if (layer["mediaType"].text("") != "application/vnd.ollama.image.model") continue;
    const std::string digest = layer["digest"].text();
    if (!digest_form.matches_start(digest)) layer["digest"].fail("expected a SHA-256 digest");
    model.path = folder / "blobs" / replace_all(digest, ":", "-");
    break;
  }
  if (model.path.empty())
    throw InputError("{}: this Ollama model has no GGUF; it may run in the cloud, or with MLX",
                     model.ollama_name);
  if (!is_there(model.path))
    throw InputError("{0}: its file {1} is missing; get it again with: ollama pull {0}",
                     model.ollama_name, model.path.string());
  // Only a name that starts with the Hub's host has a second slash.
  const std::optional<HubName> hub = parse_hub_name(model.ollama_name);
  if (hub && std::ranges::count(model.ollama_name, '/') == 2) {
    model.repository = hub->repository;
    model.file = hub->tag.ends_with(".gguf") ? hub->tag : manifest.filename().string() + ".gguf";
  }
  return model;
}

fs::path lm_studio_folder() {
  if (folder_from("HOME").empty()) return {};
  fs::path home = folder_from("LMSTUDIO_HOME");
  if (home.empty()) home = trimmed(text_or_nothing(folder_from("HOME", ".lmstudio-home-pointer")));
  if (home.empty()) home = folder_from("HOME", ".cache/lm-studio");
  if (!is_there(home)) home = folder_from("HOME", ".lmstudio");
  try {
    return Json::read(home / "settings.json")["downloadsFolder"].text();
  } catch (const InputError&) {
    return home / "models";
  }
}

class Search {
 public:
  explicit Search(const std::string& repository) : wanted_(lower_case(repository)) {}

  std::vector<StoredGguf> run() {
    // llama.cpp shares the Hub's cache, unless its variable names another with the same layout.
    const fs::path own = folder_from("LLAMA_CACHE");
    const Paths caches = distinct({hub_cache(), own});
    for (const fs::path& cache : caches)
      add_hub_layout(cache, cache == caches[0] ? ModelStore::hub_cache : ModelStore::llama_cpp);
    const fs::path xdg = folder_from("XDG_CACHE_HOME", "llama.cpp");
    for (const fs::path& cache :
         distinct({own, xdg.empty() ? folder_from("HOME", ".cache/llama.cpp") : xdg}))
      add_flat_layout(cache);
    for (const fs::path& folder : ollama_folders()) add_ollama(folder);
    if (const fs::path folder = lm_studio_folder(); !folder.empty()) add_lm_studio(folder);
    return std::move(found_);
  }

 private:
  bool is_wanted(const std::string& repository) const {
    return wanted_.empty() || lower_case(repository) == wanted_;
  }

  void add(StoredGguf model) {
    if (is_wanted(model.repository) && std::ranges::all_of(gguf_splits(model.path), is_there))
      found_.push_back(std::move(model));
  }

  void add_repository(ModelStore store, const std::string& repository, const fs::path& folder) {
    for (const fs::path& file : main_ggufs(folder, kRepositoryDepth))
      add({store, file, repository, file.lexically_relative(folder)});
  }

  /// A download after the repository has changed starts a new snapshot, so all of them count.
  void add_hub_layout(const fs::path& cache, ModelStore store) {
    for (const fs::path& entry : entries_of(cache)) {
      const std::string repository = repository_in(entry);
      if (repository.empty() || !is_wanted(repository)) continue;
      Paths snapshots = entries_of(entry / "snapshots");
      const std::string main(trimmed(text_or_nothing(entry / "refs" / "main")));
      std::ranges::stable_sort(snapshots, {},
                               [&](const fs::path& one) { return one.filename() != main; });
      for (const fs::path& snapshot : snapshots) add_repository(store, repository, snapshot);
    }
  }

  /// Earlier versions wrote OWNER_MODEL_FILE.gguf, and manifest=OWNER=MODEL=TAG.json beside it.
  void add_flat_layout(const fs::path& cache) {
    std::vector<std::string> repositories{wanted_};
    for (const fs::path& entry : entries_of(cache)) {
      const std::string name = entry.filename();
      const size_t first = name.find('=') + 1;
      if (name.starts_with("manifest=") && std::ranges::count(name, '=') == 3)
        repositories.push_back(replace_all(name.substr(first, name.rfind('=') - first), "=", "/"));
    }
    for (const fs::path& path : main_ggufs(cache, 0)) {
      const std::string name = path.filename();
      StoredGguf model{ModelStore::llama_cpp, path};
      for (const std::string& repository : repositories) {
        if (repository.empty() || repository.size() < model.repository.size() ||
            !lower_case(name).starts_with(lower_case(replace_all(repository, "/", "_")) + "_"))
          continue;
        model.repository = repository;
        model.file = name.substr(repository.size() + 1);
      }
      add(std::move(model));
    }
  }

  void add_ollama(const fs::path& folder) {
    for (const fs::path& manifest : entries_at(folder / "manifests", 3)) {
      try {
        add(ollama_model(manifest, folder));
      } catch (const InputError&) {  // `find_in_ollama` explains it to whoever names that model
      }
    }
  }

  /// PUBLISHER/MODEL/FILE.gguf
  void add_lm_studio(const fs::path& folder) {
    for (const fs::path& model : entries_at(folder, 1)) {
      const std::string repository = model.lexically_relative(folder);
      if (is_wanted(repository)) add_repository(ModelStore::lm_studio, repository, model);
    }
  }

  std::string wanted_;
  std::vector<StoredGguf> found_;
};

}  // namespace
}  // namespace kvlens::stores

namespace kvlens {

std::string_view name_of(ModelStore store) {
  constexpr std::array kNames{"Hub cache", "llama.cpp", "Ollama", "LM Studio"};
  return kNames[static_cast<size_t>(store)];
}

std::vector<StoredGguf> stored_ggufs(const std::string& repository) {
  return stores::Search(repository).run();
}

std::vector<std::filesystem::path> ollama_folders(const std::filesystem::path& root) {
  static const Regex setting(
      R"((?m)^[ \t]*Environment=.*?(?:"OLLAMA_MODELS=\K[^"\n]+|OLLAMA_MODELS="?\K[^"\s]+))");
  stores::Paths folders{folder_from("OLLAMA_MODELS"), folder_from("HOME", ".ollama/models")};
  const std::filesystem::path unit = root / "etc/systemd/system/ollama.service";
  stores::Paths files = stores::entries_of(unit.string() + ".d");
  files.push_back(unit);
  for (const std::filesystem::path& file : files) {
    const std::string text = stores::text_or_nothing(file);
    for (const std::string_view folder : setting.find_all(text)) folders.emplace_back(folder);
  }
  folders.push_back(root / "usr/share/ollama/.ollama/models");
  return stores::distinct(folders);
}

std::optional<StoredGguf> find_in_ollama(const std::string& name) {
  std::string wanted = lower_case(name);
  if (const size_t scheme = wanted.find("://"); scheme != std::string::npos)
    wanted.erase(0, scheme + 3);
  for (const std::string_view usual : {stores::kOllamaHost, stores::kOllamaLibrary}) {
    if (wanted.starts_with(usual)) wanted.erase(0, usual.size());
  }
  if (wanted.find(':', wanted.rfind('/') + 1) == std::string::npos) wanted += ":latest";
  for (const std::filesystem::path& folder : ollama_folders()) {
    for (const std::filesystem::path& manifest : stores::entries_at(folder / "manifests", 3)) {
      if (lower_case(stores::ollama_name_of(manifest, folder)) == wanted)
        return stores::ollama_model(manifest, folder);
    }
  }
  return std::nullopt;
}

std::vector<std::filesystem::path> ggufs_in(const std::filesystem::path& folder) {
  stores::Paths found = stores::main_ggufs(folder, 1);
  if (!found.empty()) return found;
  // A name may mislead, and reading the file tells what it is.
  for (const std::filesystem::path& file : stores::entries_of(folder)) {
    if (ending_of(file) == ".gguf" && std::ranges::count(found, gguf_splits(file)[0]) == 0)
      found.push_back(gguf_splits(file)[0]);
  }
  return found;
}

}  // namespace kvlens
