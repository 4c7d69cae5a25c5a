// TensorRT-LLM takes FP8 for all layers, with a ModelOpt checkpoint's scales or else 1.

#include "core/deploy/engines/rewriting.h"

namespace kvlens {
namespace {

std::vector<Offer> offers(const Plan& plan, const ExportOptions& /*options*/) {
  if (plan.kv_scheme == KvScheme::none) return {{"auto", {}}, {"fp8", on_both_sides("fp8")}};
  if (plan.kv_scheme == KvScheme::fp8_tensor) return {{"fp8", on_both_sides("fp8_tensor")}};
  return {};
}

std::string objection(const Plan& /*plan*/, const LayerPlan& layer, const Offer& /*offer*/,
                      const ExportOptions& /*options*/) {
  return has_two_mla_scales(layer) ? kTwoMlaScales : foreign_scales(layer);
}

Export write(const ExportJob& job) {
  Export result{{}, "trtllm-serve MODEL --config FILE"};
  if (job.offer.codecs.key.has_static_scale())
    result.notes.emplace_back(
        "TensorRT-LLM's documents promise a checkpoint's scales only if ModelOpt made it.");
  const SourceFile* kept = file_to_keep(job.options, kTensorRtLlm);
  YAML::Emitter out;
  out << YAML::BeginMap << "kv_cache_config" << YAML::BeginMap;
  const std::optional<YamlEntry> root = settings_in(kept);
  if (const std::optional<YamlEntry> cache = root ? root->find("kv_cache_config") : std::nullopt) {
    for (const YamlEntry& setting : cache->last_members()) {
      if (setting.key != "dtype") write_as_read(out << setting.spelling, setting);
    }
  }
  out << "dtype" << job.offer.setting << YAML::EndMap << YAML::EndMap;
  result.files = {
      {job.output, flag_file(job, kept, result, std::array<std::string_view, 1>{"kv-cache-config"},
                             std::string(out.c_str()) + "\n")}};
  return result;
}

}  // namespace

const Engine kTensorRtLlm{"tensorrt-llm", "TensorRT-LLM", "trtllm-serve.yaml",
                          offers,         objection,      write};

}  // namespace kvlens
