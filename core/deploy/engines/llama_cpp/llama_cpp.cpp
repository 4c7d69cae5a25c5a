// llama.cpp takes one type for all keys and one for all values, and rotates both or neither.

#include "core/deploy/engines/llama_cpp/llama_cpp.h"

#include <algorithm>

#include "core/base/files.h"
#include "core/base/text.h"
#include "core/deploy/engines/common/server_import.h"
#include "core/deploy/engines/llama_cpp/settings.h"
#include "core/model/gguf/gguf_file.h"
#include "core/model/weights/model_names.h"

namespace kvlens::llama_cpp {
namespace {

void read(const ImportJob& job, const Server& server) {
  const YamlEntry key = server.value_or("cache-type-k", "f16");
  const YamlEntry value = server.value_or("cache-type-v", "f16");
  read_types(job, server, {key, value}, "flash-attn");
  // A file's name serves as its tag.
  const ServerSetting* file = server.find("hf-file");
  if (std::string& model = job.result.server.value().model;
      file != nullptr && server.find("hf-repo") != nullptr && server.find("model") == nullptr &&
      !model.empty())
    model = fmt::format("{}:{}", model.substr(0, model.find(':')), gguf_stem(file->text()));
}

std::vector<SettingChange> changes(const ExportJob& job, const Server* existing,
                                   Export& /*result*/) {
  const BySide<Codec>& codecs = job.setting.codecs;
  std::vector<SettingChange> all = rotation_changes(codecs);
  all.push_back({"cache-type-k", {std::string(type_of(codecs.key))}});
  all.push_back({"cache-type-v", {std::string(type_of(codecs.value))}});
  // Quantized values need flash attention. Its default, auto, turns it on.
  const ServerSetting* flash = existing != nullptr ? existing->find("flash-attn") : nullptr;
  const bool is_automatic =
      existing != nullptr && (flash == nullptr || !switch_state(flash->text()));
  if (has_blocks(codecs.value) && !is_automatic) all.push_back({"flash-attn", {"on"}});
  return all;
}

/// It loads only GGUF. For any other model, the file waits for one, and serves it under this name.
SettingChange name_model(const std::string& model) {
  const std::optional<HubName> hub = parse_hub_name(model);
  const bool is_repository =
      hub && (!hub->tag.empty() || (hub->repository.find('/') != std::string::npos &&
                                    lower_case(model).find("gguf") != std::string::npos));
  // An Ollama blob has no ending, and may be on another machine.
  const bool is_file = ending_of(model) == ".gguf" || is_gguf(model) ||
                       model.find("/blobs/sha256-") != std::string::npos;
  return {is_repository ? "hf-repo" : is_file ? "model" : "alias", {model}};
}

const ServerSyntax& syntax() {
  using enum ServerOption::Role;
  using Takes = ServerOption::Takes;
  static const ServerSyntax syntax{
      .program = Regex(R"((?i)(\$\{?)?llama[-_](server|cli)(?!\S*\.(log|pid|sh|service))\S* )"),
      .image = Regex(R"((?i).*(llama[._-]?cpp|llama-server))"),
      .command = "llama-server",
      .variable_prefix = "LLAMA_ARG_",
      .has_ini_presets = true,
      .shares_context = true,
      .options = {{model, {"--model", "-m", "LLAMA_ARG_MODEL"}},
                  {model, {"--hf-repo", "-hf", "-hfr", "LLAMA_ARG_HF_REPO"}},
                  {model, {"--hf-file", "-hff", "LLAMA_ARG_HF_FILE"}},
                  {context, {"--ctx-size", "-c", "LLAMA_ARG_CTX_SIZE"}},
                  {batch, {"--parallel", "-np", "LLAMA_ARG_N_PARALLEL"}},
                  {cache, {"--cache-type-k", "-ctk", "LLAMA_ARG_CACHE_TYPE_K"}},
                  {cache, {"--cache-type-v", "-ctv", "LLAMA_ARG_CACHE_TYPE_V"}},
                  {cache, {kRotationSwitch}, Takes::nothing},
                  {config, {"--models-preset", "LLAMA_ARG_MODELS_PRESET"}},
                  {other, {"--flash-attn", "-fa", "LLAMA_ARG_FLASH_ATTN"}, Takes::one_or_none},
                  {other, {"--swa-full", "LLAMA_ARG_SWA_FULL"}, Takes::nothing},
                  {other, {"--kv-unified", "-kvu", "LLAMA_ARG_KV_UNIFIED"}, Takes::nothing},
                  {other, {"--split-mode", "-sm", "LLAMA_ARG_SPLIT_MODE"}},
                  {other, {"--batch-size", "-b", "LLAMA_ARG_BATCH"}},
                  {other, {"--ubatch-size", "-ub", "LLAMA_ARG_UBATCH"}}},
      .read = read,
      .changes = changes,
      .name_model = name_model};
  return syntax;
}

}  // namespace

std::vector<SettingChange> rotation_changes(const BySide<Codec>& codecs) {
  const bool unrotated = std::ranges::any_of(kSides, [&](Side side) {
    return has_blocks(codecs[side]) && rotation_of(codecs[side]) == Rotation::none;
  });
  if (!unrotated) return {};
  return {{std::string(kRotationSwitch), {"1"}}};
}

void read_types(const ImportJob& job, const Server& server, const BySide<YamlEntry>& types,
                std::string_view flash_attention) {
  // It is read with atoi, so "true" leaves the rotation on.
  const bool rotates = parse_integer(server.value_or(kRotationSwitch, "0").text()).value_or(0) == 0;
  // The first pass finds a bad key type at its own line.
  for (const Side side : kSides) {
    const std::string key = types.key.text();
    const std::string type = types[side].text();
    adopt_preset(job, types[side], [&] { return preset_of({key, type}, rotates, job.shape); });
  }
  job.result.lines.codec = {types.key.line, types.value.line};
  if (const YamlEntry flash = server.value_or(flash_attention, "auto");
      has_blocks(job.preset().codecs.value) && switch_state(flash.text()) == false)
    job.warn(flash,
             "Quantized values need flash attention, which is off here. The model will not load.");
}

}  // namespace kvlens::llama_cpp

const kvlens::Engine kvlens::kLlamaCpp{.name = "llama.cpp",
                                       .title = "llama.cpp",
                                       .file_name = "llama-server.sh",
                                       .settings = llama_cpp::settings,
                                       .why_unsupported = llama_cpp::why_unsupported,
                                       .syntax = llama_cpp::syntax,
                                       .memory = &llama_cpp::kMemory,
                                       .rounding = &llama_cpp::kRounding};
