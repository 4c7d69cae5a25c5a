#include "core/model/tokenizer/chat_template.h"

#include "core/base/files.h"
#include "core/base/text.h"

namespace kvlens {
namespace {

namespace fs = std::filesystem;

constexpr const char* kSpecialTokensFile = "special_tokens_map.json";
constexpr const char* kTemplateFile = "chat_template.jinja";
constexpr const char* kProcessorTemplateFile = "chat_template.json";
constexpr const char* kGenerationFile = "generation_config.json";
constexpr const char* kMoreTemplatesFolder = "additional_chat_templates";

Json read_if_there(const fs::path& file) {
  return fs::exists(file) ? Json::read(file) : Json::parse("{}", file.string());
}

/// One text, or a list of named ones.
std::map<std::string, std::string> sources_in(const Json& setting) {
  if (!setting.is_set()) return {};
  if (setting.is_text()) return {{ChatTemplate::kDefault, setting.text()}};
  std::map<std::string, std::string> sources;
  for (const Json& named : setting.items())
    sources[named["name"].text()] = named["template"].text();
  return sources;
}

/// A token is its text, or an object with its `content`. `add_bos_token` is a switch.
void add_special_tokens(const Json& settings, ChatTemplate& chat) {
  for (const auto& [name, value] : settings.members()) {
    const bool is_object = value.is_object();
    if (name == "extra_special_tokens" && is_object) add_special_tokens(value, chat);
    if (name.ends_with("_token") && (value.is_text() || is_object))
      chat.special_tokens[name] = (is_object ? value["content"] : value).text();
  }
}

}  // namespace

std::vector<int64_t> stop_ids_in(const Json& config) {
  const Json given = config["eos_token_id"];
  std::vector<int64_t> ids;
  for (const Json& id : given.is_list() ? given.items() : std::vector{given}) {
    if (const auto number = parse_integer(id.dump())) ids.push_back(*number);
  }
  return ids;
}

std::vector<std::string> chat_template_files() {
  return {kTokenizerConfigFile, kSpecialTokensFile,
          kTemplateFile,        kProcessorTemplateFile,
          kGenerationFile,      kMoreTemplatesFolder + std::string("/*.jinja")};
}

ChatTemplate read_chat_template(const fs::path& folder) {
  ChatTemplate chat;
  const Json config = read_if_there(folder / kTokenizerConfigFile);
  add_special_tokens(config, chat);
  // A config with this key is newer than the map, which transformers then leaves unread.
  if (!config.has("added_tokens_decoder"))
    add_special_tokens(read_if_there(folder / kSpecialTokensFile), chat);

  if (fs::exists(folder / kTemplateFile))
    chat.sources[ChatTemplate::kDefault] = read_text(folder / kTemplateFile);
  std::error_code ignored;
  for (const fs::path& file : fs::directory_iterator(folder / kMoreTemplatesFolder, ignored)) {
    if (file.extension() == ".jinja") chat.sources[file.stem()] = read_text(file);
  }
  if (chat.sources.empty()) chat.sources = sources_in(config["chat_template"]);
  if (chat.sources.empty())
    chat.sources = sources_in(read_if_there(folder / kProcessorTemplateFile)["chat_template"]);
  chat.stop_ids = stop_ids_in(read_if_there(folder / kGenerationFile));
  return chat;
}

}  // namespace kvlens
