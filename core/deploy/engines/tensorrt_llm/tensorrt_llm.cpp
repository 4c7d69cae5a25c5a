// TensorRT-LLM takes one dtype for all layers. Only NVFP4 gets a ModelOpt checkpoint's scales.

#include "core/deploy/engines/tensorrt_llm/tensorrt_llm.h"

#include "core/deploy/engines/common/flags.h"
#include "core/deploy/engines/common/server_import.h"
#include "core/deploy/engines/tensorrt_llm/settings.h"

namespace kvlens::tensorrt_llm {
namespace {

constexpr std::string_view kDtype = "kv-cache-config.dtype";
constexpr std::string_view kMisplacedDtype = "kv-cache-dtype";

void read(const ImportJob& job, const Server& server) {
  const ServerSetting* misplaced = server.find(kMisplacedDtype);
  const YamlEntry dtype =
      server.value_or(server.find(kDtype) != nullptr ? kDtype : kMisplacedDtype, "auto");
  adopt_preset(job, dtype, [&] { return preset_of(dtype.text(), job.shape); });
  if (misplaced != nullptr) {
    job.warn(server.place(*misplaced),
             "TensorRT-LLM rejects a top-level kv_cache_dtype. Set dtype under kv_cache_config "
             "instead.");
  }
}

std::vector<SettingChange> changes(const ExportJob& job, const Server* /*existing*/,
                                   Export& result) {
  if (job.setting.codecs.key.has_static_scale())
    result.notes.emplace_back(
        "TensorRT-LLM is documented to load KV scales only from checkpoints that ModelOpt made.");
  return {{std::string(kDtype), {job.setting.name}}};
}

const ServerSyntax& syntax() {
  using enum ServerOption::Role;
  static const ServerSyntax syntax{
      .program = Regex("trtllm-serve (serve )?"),
      .image = Regex("(?i).*tensorrt.llm"),
      .command = "trtllm-serve",
      .config_command = "trtllm-serve MODEL --config FILE",
      .has_yaml_config = true,
      .takes_model_first = true,
      .shares_free_memory = true,
      .options = {{model, {"model"}},
                  {context, {"--max_seq_len"}},
                  {batch, {"--max_batch_size"}},
                  {gpus, {"--tensor_parallel_size", "--tp_size"}},
                  {utilization,
                   {"kv_cache_config.free_gpu_memory_fraction",
                    "--kv_cache_free_gpu_memory_fraction", "--free_gpu_memory_fraction"}},
                  {cache, {"kv_cache_config.dtype", "--kv_cache_dtype"}},
                  {cache, {"kv_cache_dtype"}},
                  {config, {"--config", "--extra_llm_api_options"}},
                  {other, {"--pipeline_parallel_size", "--pp_size"}}},
      .read = read,
      .changes = changes};
  return syntax;
}

int recognize(const YamlEntry& root, std::string_view /*text*/) {
  static const KnownFlags flags(
      "kv-cache-config",
      "(cuda-graph|moe|speculative|cache-transceiver|attention-dp|torch-compile|build)-config|"
      "max-(batch-size|num-tokens|seq-len|input-len|beam-width)|(tensor|pipeline)-parallel-size|"
      "moe-(expert|tensor)-parallel-size|enable-(attention-dp|chunked-prefill|iter-perf-stats)|"
      "attn-backend|disable-overlap-scheduler|print-iter-log|stream-interval|trust-remote-code|"
      "num-postprocess-workers");
  // Other servers have no kv_cache_config, so it outweighs a misplaced kv_cache_dtype.
  return flags.score(root) + (root.has("kv_cache_config") ? 1 : 0);
}

}  // namespace

}  // namespace kvlens::tensorrt_llm

const kvlens::Engine kvlens::kTensorRtLlm{.name = "tensorrt-llm",
                                          .title = "TensorRT-LLM",
                                          .file_name = "trtllm-serve.yaml",
                                          .settings = tensorrt_llm::settings,
                                          .why_unsupported = tensorrt_llm::why_unsupported,
                                          .recognize = tensorrt_llm::recognize,
                                          .syntax = tensorrt_llm::syntax,
                                          .rounding = &tensorrt_llm::kRounding};
