#include "core/deploy/import/named_model.h"

#include <set>

#include "core/base/files.h"
#include "core/base/regex.h"
#include "core/base/text.h"
#include "core/deploy/engines/registry.h"
#include "core/deploy/import/import.h"
#include "core/model/capture/capture_file.h"
#include "core/model/weights/model_source.h"
#include "core/model/weights/model_stores.h"

namespace kvlens {
namespace {

namespace fs = std::filesystem;

constexpr size_t kLargestConfig = size_t{1} << 20;

/// Ollama's server is told of no model, so its client's commands name it.
std::string given_to_ollama(const SourceFile& file) {
  static const Regex command(
      R"((?m)(?<!\S)#.*(*SKIP)(*FAIL)|\bollama[ \t]+(?:run|pull)[ \t]+["']?\K\w[\w./:+-]*)");
  static const Regex base(R"((?mi)^[ \t]*FROM[ \t]+"?\K[^"\n]*[^"\s])");
  const bool is_modelfile =
      lower_case(fs::path(file.path).filename().string()).find("modelfile") != std::string::npos;
  const std::vector<std::string_view> found = (is_modelfile ? base : command).find_all(file.text);
  return std::set(found.begin(), found.end()).size() == 1 ? std::string(found[0]) : "";
}

/// `named` itself if there is no such file anywhere, as for a name.
std::string located(const std::string& named, const fs::path& config) {
  const fs::path folder = config.parent_path();
  fs::path path = named;
  if (named.starts_with("~/")) path = folder_from("HOME", named.substr(2));
  std::vector<fs::path> places{folder / path, path};
  if (ending_of(path) == ".gguf") {
    // A mount hides the start of the path, so ever less of it is kept.
    for (fs::path rest = path.relative_path(); !rest.empty();) {
      places.insert(places.end(), {folder / rest, folder / "models" / rest});
      rest = rest.has_parent_path() ? rest.lexically_relative(*rest.begin()) : fs::path();
      if (rest.has_root_directory() || places.size() > 64) break;
    }
    for (const StoredGguf& stored : stored_ggufs()) {
      if (stored.path.filename() == path.filename()) places.push_back(stored.path);
    }
  }
  const auto found = std::ranges::find_if(places, is_gguf_model);
  return found != places.end() ? found->lexically_normal().string() : named;
}

}  // namespace

std::string gguf_named_in(const SourceFile& file, const std::optional<ServerSetup>& server) {
  if (server && server->engine != kLlamaCpp.name && server->engine != kOllama.name) return {};
  const std::string named =
      server && !server->model.empty() ? server->model : given_to_ollama(file);
  return named.empty() ? named : located(named, file.path);
}

std::string gguf_on_disk_for(const SourceFile& file, const std::optional<ServerSetup>& server) try {
  std::string named = gguf_named_in(file, server);
  const ModelSource source(named, {}, ModelSource::Network::off);
  return source.is_gguf() && !source.address().path.empty() ? named : "";
} catch (const InputError&) {
  return {};
}

std::string model_behind(const std::string& model, const std::string& server) {
  std::error_code ignored;
  if (!fs::is_regular_file(model, ignored) || is_gguf_model(model) || looks_like_capture(model) ||
      ending_of(model) == ".json" || fs::file_size(model, ignored) > kLargestConfig)
    return model;
  SourceFile file{model, {}, {}, server};
  std::optional<ServerSetup> setup;
  try {
    file.text = read_text(model);
    const Imported imported = import_preset(file, {});
    for (const Diagnostic& finding : imported.diagnostics) {
      if (finding.kind == Diagnostic::Kind::error && !imported.server)
        throw SeveralServers(finding.text, {});
    }
    setup = imported.server;
  } catch (const SeveralServers&) {
    throw;
  } catch (const InputError&) {  // a Modelfile has no KV settings
  }
  const std::string named = gguf_named_in(file, setup);
  if (ending_of(named) == ".gguf" && named.find(':') == std::string::npos &&
      !fs::exists(named, ignored))
    throw InputError("{}: the model that this file names, {}, is not on this disk", model, named);
  if (named.empty() && setup)
    throw InputError("{}: this is a server's config, and it names no GGUF; give the model instead",
                     model);
  return named.empty() ? model : named;
}

}  // namespace kvlens
