// vLLM 0.36 takes one cache dtype and a list of layers to skip.

#include "core/deploy/engines/vllm/vllm.h"

#include <algorithm>

#include "core/deploy/engines/common/flags.h"
#include "core/deploy/engines/common/server.h"
#include "core/deploy/engines/vllm/plugin_flags.h"
#include "core/deploy/engines/vllm/settings.h"

namespace kvlens::vllm {
namespace {

std::vector<SettingChange> changes(const ExportJob& job, const Server* existing,
                                   Export& /*result*/) {
  // With `auto`, a checkpoint's own scheme would apply unless every layer is skipped.
  const bool quantizes = job.setting.name != "auto" || job.plan.kv_scheme != KvScheme::none;
  std::vector<std::string> skipped;
  for (const LayerPlan& layer : job.plan.layers) {
    if (!quantizes || layer.quantized()) continue;
    skipped.push_back(std::to_string(to_int(layer.shape.index)));
    // A layer reads a shared cache in its own dtype.
    for (const CacheReader& reader : layer.shape.readers)
      skipped.push_back(std::to_string(to_int(reader.index)));
  }
  std::vector<SettingChange> all{{"kv-cache-dtype", {job.setting.name}}};
  if (!skipped.empty()) all.push_back({"kv-cache-dtype-skip-layers", skipped});
  std::ranges::move(without_plugin(existing), std::back_inserter(all));
  return all;
}

const ServerSyntax& syntax() {
  using enum ServerOption::Role;
  using Takes = ServerOption::Takes;
  static const ServerSyntax syntax{
      .program = Regex(R"(vllm serve |vllm\.entrypoints\.\S*(api_server |main serve ))"),
      .image = Regex("(?i).*vllm"),
      .command = "vllm serve",
      .has_yaml_config = true,
      .takes_model_first = true,
      .count_suffixes = {{"k", 1000}, {"K", 1 << 10}, {"m", 1'000'000}, {"M", 1 << 20}},
      .options = {{model, {"--model"}},
                  {context, {"--max-model-len"}},
                  {batch, {"--max-num-seqs"}},
                  {gpus, {"--tensor-parallel-size", "-tp", "--tensor-parallel"}},
                  {utilization, {"--gpu-memory-utilization", "--gpu-memory-util"}},
                  {cache, {"--kv-cache-dtype"}},
                  {cache, {"--kv-cache-dtype-skip-layers"}, Takes::many},
                  {cache, {"--calculate-kv-scales"}, Takes::nothing},
                  {cache, {"--quantization-param-path"}},
                  {cache, {kPlanFlag}},
                  {config, {"--config"}},
                  {other, {"--pipeline-parallel-size", "-pp"}},
                  {other, {"--decode-context-parallel-size", "-dcp"}},
                  {other, {"--prefill-context-parallel-size", "-pcp"}},
                  {other, {"--block-size"}},
                  {other, {"--max-num-batched-tokens"}},
                  {other, {"--async-scheduling"}, Takes::nothing},
                  {other, {"--enforce-eager"}, Takes::nothing},
                  {other, {"--disable-hybrid-kv-cache-manager"}, Takes::nothing},
                  {other, {"--enable-prefix-caching"}, Takes::nothing},
                  {other, {"--mamba-cache-dtype"}},
                  {other, {"--mamba-ssm-cache-dtype"}},
                  {other, {"--language-model-only"}, Takes::nothing},
                  {other, {"--attention-backend"}},
                  {other, {"--attention-config", "-ac"}},
                  {other, {"VLLM_KV_CACHE_LAYOUT"}},
                  {other, {"VLLM_ROCM_USE_AITER"}},
                  {secret, {"--additional-config"}},
                  {secret, {"--speculative-config", "-sc"}},
                  {secret, {"--kv-offloading-size"}},
                  {secret, {"--kv-transfer-config"}}},
      .read = read,
      .changes = changes};
  return syntax;
}

int recognize(const YamlEntry& root, std::string_view text) {
  static const KnownFlags flags(
      "kv-cache-dtype(-skip-layers)?|calculate-kv-scales",
      "max-model-len|max-num-(seqs|batched-tokens|partial-prefills)|gpu-memory-utilization|"
      "block-size|swap-space|kv-cache-memory-bytes|num-gpu-blocks-override|enforce-eager|"
      "enable-(prefix-caching|chunked-prefill|expert-parallel|auto-tool-choice|sleep-mode)|"
      "(compilation|speculative|kv-transfer|structured-outputs|(override-)?generation)-config|"
      "async-scheduling|stream-interval|max-cudagraph-capture-size|distributed-executor-backend|"
      "limit-mm-per-prompt|mm-processor-kwargs|hf-overrides|rope-scaling|lora-modules|max-loras|"
      "max-logprobs|uvicorn-log-level|disable-log-(stats|requests)|api-server-count");
  return flags.server_score(root, text, "vllm serve");
}

}  // namespace

}  // namespace kvlens::vllm

const kvlens::Engine kvlens::kVllm{
    .name = "vllm",
    .title = "vLLM",
    .file_name = "vllm-serve.yaml",
    .settings = vllm::settings,
    .why_unsupported = vllm::why_unsupported,
    .recognize = vllm::recognize,
    .check_name = [](const std::filesystem::path& path) { require_yaml_name(path, kVllm); },
    .syntax = vllm::syntax,
    .memory = &vllm::kMemory,
    .rounding = &vllm::kRounding,
    .speed = &vllm::kSpeed};
