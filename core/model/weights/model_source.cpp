#include "core/model/weights/model_source.h"

#include <algorithm>

#include "core/base/error.h"
#include "core/base/files.h"
#include "core/base/text.h"
#include "core/model/capture/capture_file.h"
#include "core/model/config/config.h"
#include "core/model/config/decoder_config.h"
#include "core/model/gguf/gguf_model.h"
#include "core/model/gguf/gguf_tokenizer.h"
#include "core/model/tokenizer/tiktoken.h"
#include "core/model/weights/checkpoint_config.h"
#include "core/model/weights/model_names.h"
#include "core/model/weights/model_stores.h"
#include "core/model/weights/weight_facts.h"
#include "core/model/weights/weight_files.h"

namespace kvlens {
namespace {

namespace fs = std::filesystem;

constexpr const char* kConfigFile = "config.json";
constexpr const char* kTokenizerFile = "tokenizer.json";

bool has_safetensors(const fs::path& folder) {
  return fs::exists(folder / kWeightsFile) || fs::exists(folder / kShardIndexFile);
}

/// One a line, and at most 30.
std::string bullet_list(const std::vector<std::string>& items) {
  constexpr size_t kMostListed = 30;
  std::string text;
  for (const std::string& item : std::span(items).first(std::min(items.size(), kMostListed)))
    text += "\n- " + item;
  if (items.size() > kMostListed)
    text += fmt::format("\n- and {} more", items.size() - kMostListed);
  return text;
}

[[noreturn]] void refuse_several(const fs::path& folder, const std::vector<fs::path>& ggufs) {
  throw InputError("{}: this folder has {} GGUF models; give one of them:{}", folder.string(),
                   ggufs.size(), bullet_list({ggufs.begin(), ggufs.end()}));
}

[[noreturn]] void refuse_name(const std::string& model) {
  if (model.find(':') == std::string::npos || model.find('/') != std::string::npos)
    throw InputError("{}: no such file or folder, and not a Hub name such as owner/model", model);
  std::vector<std::string> names;
  for (const StoredGguf& stored : stored_ggufs()) {
    if (!stored.ollama_name.empty()) names.push_back(stored.ollama_name);
  }
  const std::vector<fs::path> folders = ollama_folders();
  throw InputError(
      "{0}: no such file, and Ollama has no such model here; get it with: ollama pull {0}\n{1}",
      model,
      names.empty()
          ? fmt::format("No model could be read in {}. If they are elsewhere, set OLLAMA_MODELS.",
                        joined(std::vector<std::string>(folders.begin(), folders.end())))
          : "Ollama has:" + bullet_list(names));
}

/// Whether a name with no tag stands for a GGUF. Many repositories of GGUFs have a config.json too.
bool has_only_ggufs(const HubRepository& hub, ModelSource::Network network) {
  if (hub.name().find('/') == std::string::npos || has_safetensors(hub.snapshot())) return false;
  std::optional<std::vector<std::string>> files = hub.listed_files();
  if (!files) {
    const bool says_so = lower_case(hub.name()).find("gguf") != std::string::npos;
    const bool has_config = fs::exists(hub.snapshot() / kConfigFile);
    if (has_config && !says_so) return false;
    if (!stored_ggufs(hub.name()).empty()) return true;
    if (network == ModelSource::Network::off) return false;
    try {
      files = hub.list_files();
    } catch (const InputError&) {
      if (says_so && !has_config) throw;
      return false;  // fetching its config will tell what is wrong
    }
  }
  return std::ranges::any_of(*files, is_main_gguf) &&
         std::ranges::count(*files, kWeightsFile) + std::ranges::count(*files, kShardIndexFile) ==
             0;
}

}  // namespace

bool is_gguf_model(const fs::path& file) {
  std::error_code ignored;
  return fs::is_regular_file(file, ignored) && (ending_of(file) == ".gguf" || is_gguf(file));
}

bool is_model_config(const fs::path& file) {
  try {
    std::error_code ignored;
    return ending_of(file) == ".json" && fs::is_regular_file(file, ignored) &&
           Json::read(file).has("model_type");
  } catch (const InputError&) {
    return false;
  }
}

bool holds_gguf(const fs::path& path) {
  std::error_code ignored;
  return is_gguf_model(path) ||
         (fs::is_directory(path, ignored) && !has_safetensors(path) && !ggufs_in(path).empty());
}

bool holds_only_a_config(const fs::path& path) {
  if (!holds_gguf(path)) {
    return is_model_config(path / kConfigFile) &&
           std::ranges::none_of(fs::directory_iterator(path), [](const fs::path& file) {
             return file.extension() == ".safetensors" || file.extension() == ".bin";
           });
  }
  try {
    ModelSource source(path, {});
    read_decoder_config(source.config_to_run(), source.name());
    return !has_weights(source.weights());
  } catch (const InputError&) {  // sizing it will tell what is wrong, if anything
    return true;
  }
}

ModelSource::ModelSource(const std::string& model, Progress progress, Network network)
    : name_(model), progress_(std::move(progress)) {
  std::error_code ignored;
  fs::exists(model, ignored) ? find_on_disk(model) : find_by_name(model, network);
}

void ModelSource::find_on_disk(const fs::path& path) {
  const bool is_folder = fs::is_directory(path);
  if (is_folder && !has_safetensors(path)) {
    const std::vector<fs::path> ggufs = ggufs_in(path);
    if (ggufs.size() == 1) gguf_path_ = ggufs[0];
    if (ggufs.size() > 1 && !is_model_config(path / kConfigFile)) refuse_several(path, ggufs);
  } else if (is_gguf_model(path)) {
    gguf_path_ = path;
  }
  if (is_gguf()) {
    address_.path = fs::absolute(gguf_splits(gguf_path_)[0]).lexically_normal();
    name_ = gguf_stem(gguf_path_.string());
    if (gguf_path_.parent_path().filename() != "blobs" && !name_.starts_with("sha256-")) return;
    // A blob is named by its content.
    std::error_code ignored;
    for (const StoredGguf& stored : stored_ggufs()) {
      if (stored.store == ModelStore::ollama && fs::equivalent(stored.path, gguf_path_, ignored))
        return take(stored, {});
    }
    name_ = gguf().metadata["general.name"].text(name_);
    return;
  }
  const fs::path whole = fs::absolute(path).lexically_normal();
  if (is_capture_file(whole))
    throw InputError("{}: give the model's folder, not a file in it", path.string());
  local_config_ = is_folder ? path / kConfigFile : path;
  name_ = whole.stem();
  // A config under another name may lie beside any model's weights.
  if (local_config_.filename() != kConfigFile) return;
  address_.path = is_folder ? whole : whole.parent_path();
  name_ = fs::weakly_canonical(fs::absolute(local_config_).parent_path()).filename();
}

void ModelSource::find_by_name(const std::string& model, Network network) {
  const std::optional<HubName> name = parse_hub_name(model);
  // A name such as gpt2 may be in both places.
  const bool is_cached = name && name->repository == model && !hub_cache().empty() &&
                         fs::exists(HubRepository(model, {}).snapshot() / kConfigFile);
  if (const auto stored = is_cached ? std::nullopt : find_in_ollama(model))
    return take(*stored, {});
  if (!name) refuse_name(model);
  const HubRepository& hub = hub_.emplace(name->repository, progress_);
  name_ = address_.hub = name->repository;
  if (!name->tag.empty() || has_only_ggufs(hub, network)) find_hub_gguf(hub, name->tag, network);
}

void ModelSource::find_hub_gguf(const HubRepository& hub, const std::string& tag, Network network) {
  const auto full_name = [&](const std::string& file, const std::vector<std::string>& among) {
    return fmt::format("{}:{}", hub.name(), tag_of(file, among, tag));
  };
  const std::vector<StoredGguf> stored = stored_ggufs(hub.name());
  std::vector<std::string> files(stored.size());
  std::ranges::transform(stored, files.begin(), &StoredGguf::file);
  if (const std::optional<std::string> file = choose_gguf(files, tag))
    return take(*std::ranges::find(stored, *file, &StoredGguf::file), full_name(*file, files));

  files = hub.listed_files().value_or(std::vector<std::string>());
  if (!choose_gguf(files, tag) && network == Network::on) files = hub.list_files();
  if (const std::optional<std::string> file = choose_gguf(files, tag)) {
    gguf_on_hub_ = *file;
    name_ = address_.hub = full_name(*file, files);
    return;
  }
  std::vector<std::string> tags;
  for (const std::string& file : files) {
    if (is_main_gguf(file)) tags.push_back(tag_of(file, files));
  }
  if (tags.empty())
    throw InputError("{}: this repository has no GGUF model for the tag {} to choose", hub.name(),
                     tag);
  throw InputError("{}: no GGUF model has the tag {}; the tags are {}", hub.name(), tag,
                   joined(tags));
}

void ModelSource::take(const StoredGguf& stored, const std::string& hub_name) {
  gguf_path_ = stored.path;
  name_ = stored.ollama_name.empty() ? hub_name : stored.ollama_name;
  // Given its Hub name, llama.cpp would download again what only another program has.
  const bool is_shared =
      stored.store == ModelStore::hub_cache || stored.store == ModelStore::llama_cpp;
  address_ = {stored.path, is_shared ? hub_name : "", stored.ollama_name};
}

fs::path ModelSource::folder() const {
  if (hub_) return hub_->snapshot();
  return local_config_.has_parent_path() ? local_config_.parent_path() : ".";
}

fs::path ModelSource::gguf_path() const {
  return gguf_path_.empty() && hub_ ? hub_->gguf_header(gguf_on_hub_) : gguf_path_;
}

const GgufFile& ModelSource::gguf() const {
  if (!gguf_) gguf_ = std::make_shared<const GgufFile>(read_gguf(gguf_path()));
  return *gguf_;
}

fs::path ModelSource::config_file() const {
  if (!hub_) return local_config_;
  // Another program may have cached the config without ModelOpt's file.
  if (fs::exists(folder() / kConfigFile)) hub_->download_if_reachable({kModelOptFile});
  hub_->download({kConfigFile}, {kModelOptFile});
  if (!fs::exists(folder() / kConfigFile))
    throw InputError("{}: this repository has no {} and no GGUF model", name_, kConfigFile);
  return folder() / kConfigFile;
}

Json ModelSource::config() const {
  if (!config_) config_ = is_gguf() ? gguf_config(gguf()) : read_checkpoint_config(config_file());
  return *config_;
}

Json ModelSource::config_to_run() const {
  if (!is_gguf()) return config();
  GgufFile file = gguf();
  if (gguf_path_.empty()) file.weights_problem.clear();  // they are still to be fetched
  check_gguf_runs(file);
  return config();
}

ModelShape ModelSource::shape() const {
  const Json settings = config();
  ModelShape shape = read_model_shape(settings, name_);
  if (is_gguf()) return with_weight_facts(shape, settings, gguf_path());
  if (address_.exact().empty()) return shape;
  try {
    return with_weight_facts(shape, settings, folder());
  } catch (const std::runtime_error&) {  // the shape is known all the same
    return shape;
  }
}

Tokenizer ModelSource::tokenizer() const {
  if (is_gguf()) return gguf_tokenizer(gguf());
  const auto has = [&](const char* file) { return fs::exists(folder() / file); };
  const auto has_ranks = [&] { return has(kTiktokenFile) && has(kTokenizerConfigFile); };
  if (hub_ && !has_ranks()) hub_->download({kTokenizerFile}, {kTiktokenFile, kTokenizerConfigFile});
  if (has(kTokenizerFile)) return Tokenizer(Json::read(folder() / kTokenizerFile));
  if (has(kTiktokenFile))
    return read_tiktoken(folder() / kTiktokenFile, Json::read(folder() / kTokenizerConfigFile));
  throw InputError("{}: no such file; without it, give token ids instead of text",
                   (folder() / kTokenizerFile).string());
}

ModelSource ModelSource::unattended() const {
  ModelSource copy = *this;
  copy.progress_ = {};
  if (hub_) copy.hub_.emplace(hub_->name(), Progress());
  return copy;
}

ChatTemplate ModelSource::chat_template() const {
  if (is_gguf()) return gguf_chat_template(gguf());
  if (hub_) {
    hub_->download({kConfigFile}, chat_template_files());
    hub_->download_if_reachable(chat_template_files());
  }
  return read_chat_template(folder());
}

bool ModelSource::download_gguf() {
  if (!hub_ || !is_gguf() || !gguf_path_.empty()) return false;
  address_.path = gguf_path_ = hub_->download_gguf(gguf_on_hub_);
  gguf_.reset();
  config_.reset();
  return true;
}

fs::path ModelSource::weights() {
  download_gguf();
  if (is_gguf()) return gguf_path_;
  if (!hub_) {
    const auto ggufs = has_safetensors(folder()) ? std::vector<fs::path>() : ggufs_in(folder());
    if (ggufs.size() > 1) refuse_several(folder(), ggufs);
    return folder();
  }
  if (!has_safetensors(folder())) hub_->download({kWeightsFile, kShardIndexFile});
  hub_->download(weight_files(folder()));
  return folder();
}

}  // namespace kvlens
