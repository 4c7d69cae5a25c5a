#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "core/base/json.h"

namespace kvlens {

/// What turns a chat into the text that the model reads.
struct ChatTemplate {
  static constexpr const char* kDefault = "default";

  /// Jinja, by name: `kDefault`, and any others, such as "tool_use". Empty for a model with none.
  std::map<std::string, std::string> sources;
  /// The variables that it may use, such as "bos_token".
  std::map<std::string, std::string> special_tokens;
  std::vector<int64_t> stop_ids{};  ///< those of its generation_config.json
};

constexpr const char* kTokenizerConfigFile = "tokenizer_config.json";

/// A config's `eos_token_id`: none, one or several.
std::vector<int64_t> stop_ids_in(const Json& config);

/// The files of a model's folder that `read_chat_template` reads, as patterns. Any may be absent.
std::vector<std::string> chat_template_files();
/// As transformers finds it.
ChatTemplate read_chat_template(const std::filesystem::path& folder);

}  // namespace kvlens
