// Ollama starts a llama-server for each model, with its own environment, one cache type for both
// sides, and `-c CONTEXT*PARALLEL -np PARALLEL`.

#include "core/deploy/engines/ollama/ollama.h"

#include <algorithm>

#include "core/base/files.h"
#include "core/base/text.h"
#include "core/deploy/engines/common/server_import.h"
#include "core/deploy/engines/llama_cpp/llama_cpp.h"
#include "core/deploy/engines/llama_cpp/settings.h"
#include "core/deploy/launch/splices.h"
#include "core/model/gguf/gguf_file.h"

namespace kvlens::ollama {
namespace {

constexpr std::string_view kCacheType = "OLLAMA_KV_CACHE_TYPE";
constexpr std::string_view kFlashAttention = "OLLAMA_FLASH_ATTENTION";
constexpr std::string_view kContextLength = "OLLAMA_CONTEXT_LENGTH";

/// It passes any name on, but only these are documented, and every version takes them.
bool is_documented(std::string_view type) {
  return type == "f16" || type == "q8_0" || type == "q4_0";
}

std::vector<EngineSetting> settings(const Plan& plan, const ExportOptions& options) {
  std::vector<EngineSetting> all = llama_cpp::settings(plan, options);
  std::erase_if(all, [](const EngineSetting& setting) {
    return setting.codecs.key != setting.codecs.value ||
           !is_documented(llama_cpp::type_of(setting.codecs.key));
  });
  for (EngineSetting& setting : all) setting.name = llama_cpp::type_of(setting.codecs.key);
  return all;
}

void read(const ImportJob& job, const Server& server) {
  YamlEntry type = server.value_or(kCacheType, "");
  const std::string name = replace_all(replace_all(type.text(), "\"", ""), "'", "");
  type.node = YAML::Node(name.empty() ? "f16" : name);
  llama_cpp::read_types(job, server, {type, type}, kFlashAttention);
  if (!is_documented(type.text()))
    job.warn(
        type,
        "Ollama documents only f16, q8_0 and q4_0. Older versions use f16 for any other type.");
  // In llama.cpp's terms, for its memory model.
  ServerSetup& setup = job.result.server.value();
  const std::optional<bool> flash = switch_state(server.value_or(kFlashAttention, "").text());
  setup.flags = {{"parallel", std::to_string(setup.sizes.batch.value_or(1))},
                 {"flash-attn", !flash   ? "auto"
                                : *flash ? "on"
                                         : "off"}};
  if (server.find(kContextLength) == nullptr) {
    job.warn(job.root,
             fmt::format(
                 "{} is not set, so Ollama picks 4096, 32768 or 262144 tokens by the GPUs' memory.",
                 kContextLength));
  }
}

/// The server is told of no model; its client asks for one. Empty if the model is no GGUF.
std::string how_to_run(const std::string& model) {
  if (ending_of(model) == ".gguf" || is_gguf(model))
    return fmt::format(
        "To add the model, write `FROM {}` in a Modelfile, and run: ollama create NAME", model);
  const bool is_named = !model.starts_with('/') && model.find(':') != std::string::npos;
  return is_named ? "Once the server is up, start the model with: ollama run " +
                        launch::shell_quoted(model)
                  : "";
}

std::vector<SettingChange> changes(const ExportJob& job, const Server* existing, Export& result) {
  std::vector<SettingChange> all = llama_cpp::rotation_changes(job.setting.codecs);
  all.push_back({std::string(kCacheType), {job.setting.name}});
  if (std::string note = how_to_run(job.options.model); existing == nullptr && !note.empty())
    result.notes.push_back(std::move(note));
  if (!job.setting.codecs.value.is_lossy()) return all;
  all.push_back({std::string(kFlashAttention), {"1"}});
  result.notes.emplace_back("Ollama uses this cache type for all of its models.");
  return all;
}

const ServerSyntax& syntax() {
  using enum ServerOption::Role;
  static const ServerSyntax syntax{
      .program = Regex(R"(ollama(\.exe)? (serve|start) )"),
      .image = Regex(R"((?i)(.*/)?ollama([:@]|\z))"),
      .command = "ollama serve",
      .variable_prefix = "OLLAMA_",
      .options = {{context, {kContextLength}},
                  {batch, {"OLLAMA_NUM_PARALLEL"}},
                  {cache, {kCacheType}},
                  {cache, {llama_cpp::kRotationSwitch}, ServerOption::Takes::nothing},
                  {other, {kFlashAttention}}},
      .read = read,
      .changes = changes};
  return syntax;
}

}  // namespace
}  // namespace kvlens::ollama

const kvlens::Engine kvlens::kOllama{.name = "ollama",
                                     .title = "Ollama",
                                     .file_name = "ollama-serve.sh",
                                     .settings = ollama::settings,
                                     .why_unsupported = llama_cpp::why_unsupported,
                                     .syntax = ollama::syntax,
                                     .memory = &llama_cpp::kMemory,
                                     .rounding = &llama_cpp::kRounding};
