#pragma once

// The GGUFs that llama.cpp, Ollama and LM Studio have downloaded. Only names are read here.

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace kvlens {

enum class ModelStore { hub_cache, llama_cpp, ollama, lm_studio };

/// "Hub cache", "llama.cpp", "Ollama" or "LM Studio".
std::string_view name_of(ModelStore store);

/// One model, with all its splits.
struct StoredGguf {
  ModelStore store;
  std::filesystem::path path;  ///< of its first split
  std::string repository{};    ///< on the Hub; empty if it is not known to come from there
  std::string file{};          ///< its path there, or a name with its tag
  std::string ollama_name{};   ///< as `ollama list` shows it
};

/// Those of one repository, or with no name all of them. The Hub's cache comes first.
std::vector<StoredGguf> stored_ggufs(const std::string& repository = {});

/// By a name that `ollama run` takes. Throws `InputError` if that model is no GGUF on this disk.
std::optional<StoredGguf> find_in_ollama(const std::string& name);
/// The folders of the user's Ollama and of the system's service. `root` is for tests.
std::vector<std::filesystem::path> ollama_folders(const std::filesystem::path& root = "/");

/// The first splits of the models in a folder and in those just below it, by name.
std::vector<std::filesystem::path> ggufs_in(const std::filesystem::path& folder);

}  // namespace kvlens
