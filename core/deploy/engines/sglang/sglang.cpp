// SGLang 1.0 takes one dtype for all layers, with a checkpoint's scales or those of a file.

#include "core/deploy/engines/sglang/sglang.h"

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include <algorithm>

#include "core/deploy/engines/common/flags.h"
#include "core/deploy/engines/common/server_import.h"
#include "core/deploy/engines/sglang/settings.h"

namespace kvlens::sglang {
namespace {

std::string scale_file(const ExportJob& job, int gpus) {
  nlohmann::ordered_json layers;
  for (const LayerPlan& layer : job.plan.layers)
    layers[std::to_string(to_int(layer.shape.index))] = saved_fit(layer, Side::key)->scale[0];
  nlohmann::ordered_json ranks;
  for (int rank = 0; rank < gpus; ++rank) ranks[std::to_string(rank)] = layers;
  return nlohmann::ordered_json{
             {"model_type", job.plan.model.type},
             {"kv_cache", {{"dtype", "float8_e4m3fn"}, {"scaling_factor", ranks}}}}
             .dump(2) +
         "\n";
}

std::vector<SettingChange> changes(const ExportJob& job, const Server* existing, Export& result) {
  std::vector<SettingChange> all{{"kv-cache-dtype", {job.setting.name}}};
  if (!job.setting.shares_scales) return all;
  int gpus = job.options.deployment.gpus;
  if (existing != nullptr) {
    if (!existing->launch.image.empty())
      existing->place().fail(
          "this plan needs a scale file, but KV Lens cannot tell its path inside the container; "
          "export to a new file");
    const ServerSetting* given = existing->find("tp-size");
    gpus = job.options.chosen.gpus.value_or(
        given != nullptr ? static_cast<int>(existing->place(*given).integer(1, kMaxRanks)) : 1);
  }
  result.files.push_back(
      {std::filesystem::path(job.output).replace_extension(".scales.json"), scale_file(job, gpus)});
  all.push_back({"quantization-param-path", {std::filesystem::absolute(result.files.back().path)}});
  result.notes.emplace_back(
      "If the scale file is missing, or is for another tp-size, SGLang only logs a message and "
      "uses a scale of 1.");
  return all;
}

const ServerSyntax& syntax() {
  using enum ServerOption::Role;
  using Takes = ServerOption::Takes;
  static const ServerSyntax syntax{
      .program = Regex(R"(sglang serve |sglang\.launch_server )"),
      .image = Regex("(?i).*sglang"),
      .command = "sglang serve",
      .config_command = "python -m sglang.launch_server --model-path MODEL --config FILE",
      .has_yaml_config = true,
      .takes_model_first = true,
      .count_suffixes = {{"k", 1000}, {"Ki", 1 << 10}, {"M", 1'000'000}, {"Mi", 1 << 20}},
      .options = {{model, {"--model-path", "--model"}},
                  {context, {"--context-length", "--context-len"}},
                  {batch, {"--max-running-requests"}},
                  {gpus, {"--tp-size", "--tensor-parallel-size", "--tp"}},
                  {utilization, {"--mem-fraction-static", "--mem-fraction", "--mem-frac"}},
                  {cache, {"--kv-cache-dtype"}},
                  {cache, {"--quantization-param-path"}},
                  {config, {"--config"}},
                  {other, {"--pipeline-parallel-size", "--pp-size"}},
                  {other, {"--page-size"}},
                  {other, {"--swa-full-tokens-ratio"}},
                  {other, {"--mamba-full-memory-ratio"}},
                  {other, {"--max-mamba-cache-size"}},
                  {other, {"--mamba-ssm-dtype"}},
                  {other, {"--chunked-prefill-size"}},
                  {other, {"--attention-backend"}},
                  {other, {"--decode-attention-backend"}},
                  {other, {"--disable-hybrid-swa-memory"}, Takes::nothing},
                  {other, {"--enable-unified-memory"}, Takes::nothing},
                  {other, {"--disable-radix-cache"}, Takes::nothing},
                  {other, {"--disable-overlap-schedule"}, Takes::nothing}},
      .read = read,
      .changes = changes};
  return syntax;
}

int recognize(const YamlEntry& root, std::string_view text) {
  static const KnownFlags flags(
      "kv-cache-dtype|quantization-param-path",
      "(model|tokenizer)-path|(tp|dp|pp|ep)(-size)?|mem-fraction-static|context-length|page-size|"
      "max-(running-requests|total-tokens|prefill-tokens)|chunked-prefill-size|random-seed|"
      "schedule-(policy|conservativeness)|cuda-graph-(max-)?bs|(sampling|grammar)-backend|"
      "disable-(radix-cache|cuda-graph|overlap-schedule)|dist-init-addr|stream-interval|"
      "enable-(metrics|torch-compile|dp-attention|mixed-chunk|hierarchical-cache)|log-requests|"
      "speculative-(algorithm|num-steps|eagle-topk|num-draft-tokens|draft-model-path)");
  return flags.server_score(root, text, "sglang.launch_server");
}

}  // namespace

}  // namespace kvlens::sglang

const kvlens::Engine kvlens::kSglang{
    .name = "sglang",
    .title = "SGLang",
    .file_name = "sglang.yaml",
    .settings = sglang::settings,
    .why_unsupported = sglang::why_unsupported,
    .read = sglang::read_scale_file,
    .recognize = sglang::recognize,
    .check_name = [](const std::filesystem::path& path) { require_yaml_name(path, kSglang); },
    .syntax = sglang::syntax,
    .memory = &sglang::kMemory,
    .rounding = &sglang::kRounding};
