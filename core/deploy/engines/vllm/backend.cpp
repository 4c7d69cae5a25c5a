#include "core/deploy/engines/vllm/backend.h"

#include <algorithm>
#include <cctype>

#include "core/base/text.h"
#include "core/base/yaml_entry.h"
#include "core/deploy/engines/vllm/plugin_flags.h"
#include "core/deploy/engines/vllm/vllm.h"

namespace kvlens::vllm {
namespace selector {
namespace {

constexpr std::array kFlashInferHeadSizes{64, 128, 256, 512};
constexpr std::array kRocmHeadSizes{32, 64, 80, 96, 128, 160, 192, 224, 256};

std::optional<bool> as_switch(std::string_view value) {
  if (value == "1" || value == "true") return true;
  if (value == "0" || value == "false") return false;
  return std::nullopt;
}

/// For the dtypes that only one backend reads; empty for the others.
std::string_view own_backend(const BySide<Codec>& codecs) {
  if (codecs == BySide<Codec>() || is_stored_as_e4m3(codecs) || is_stored_as_e5m2(codecs))
    return {};
  if (is_stored_as_nvfp4(codecs)) return "FLASHINFER";
  static const std::vector<EngineSetting> all = kVllm.settings({}, {});
  const auto setting = std::ranges::find(all, codecs, &EngineSetting::codecs);
  const std::string_view dtype = setting != all.end() ? setting->name : std::string_view();
  if (dtype.starts_with("turboquant_")) return "TURBOQUANT";
  if (dtype.starts_with("ultraquant_")) return "ULTRAQUANT";
  return dtype.starts_with("octave_") ? "ROCM_OCTAVE" : "TRITON_ATTN";
}

std::string_view mla_backend(const Codec& keys, const Deployment& deployment) {
  if (deployment.gpu.is_amd &&
      as_switch(lower_case_flag(deployment, "VLLM_ROCM_USE_AITER")) == true)
    return "ROCM_AITER_MLA";
  const int generation = gpu_generation(deployment);
  if (generation == kHopper) return keys.is_lossy() ? "FLASHMLA" : "FLASH_ATTN_MLA";
  return generation == kBlackwell ? "FLASHINFER_MLA" : "TRITON_MLA";
}

bool flash_attn_takes(const LayerShape& shape, const Codec& keys, const Deployment& deployment) {
  const int generation = gpu_generation(deployment);
  const int dim = shape.dim.key;
  const bool is_version_2 = (generation != kHopper && generation != kBlackwell) ||
                            attention_option(deployment, "flash_attn_version") == "2";
  if (generation < kAmpere || dim % 8 != 0 || keys.code == Code::fp8_e5m2) return false;
  if (is_version_2) return dim <= 256 && !shape.has_sinks && !keys.is_lossy();
  if (!keys.is_lossy()) return dim <= 512;
  return generation == kHopper ? dim <= 256 || dim == 512 : dim <= 128 || dim == 256;
}

bool flashinfer_takes(const LayerShape& shape, const Codec& keys, const Deployment& deployment) {
  const int generation = gpu_generation(deployment);
  const bool takes_sinks =
      generation >= kHopper && attention_switch(deployment, "use_trtllm_attention") != false;
  return generation >= kAmpere && std::ranges::count(kFlashInferHeadSizes, shape.dim.key) > 0 &&
         keys.per != Per::head && (takes_sinks || !shape.has_sinks);
}

std::string_view default_backend(const LayerShape& shape, const BySide<Codec>& codecs,
                                 const Deployment& deployment) {
  if (shape.mla) return mla_backend(codecs.key, deployment);
  if (const std::string_view own = own_backend(codecs); !own.empty()) return own;
  if (deployment.gpu.is_amd) {
    const bool fits = std::ranges::count(kRocmHeadSizes, shape.dim.key) > 0 && !shape.has_sinks;
    return fits ? "ROCM_ATTN" : "TRITON_ATTN";
  }
  const bool has_flash_attn = flash_attn_takes(shape, codecs.key, deployment);
  if (flashinfer_takes(shape, codecs.key, deployment) &&
      (!has_flash_attn || gpu_generation(deployment) == kBlackwell))
    return "FLASHINFER";
  return has_flash_attn ? "FLASH_ATTN" : "TRITON_ATTN";
}

}  // namespace
}  // namespace selector

std::string attention_backend(const LayerShape& shape, const BySide<Codec>& codecs,
                              const Deployment& deployment) {
  std::string name = lower_case_flag(deployment, "attention-backend");
  if (name.empty()) name = attention_option(deployment, "backend");
  if (name.empty() || name == "auto" || name == kPluginDtype)
    return std::string(selector::default_backend(shape, codecs, deployment));
  for (char& letter : name)
    letter = static_cast<char>(std::toupper(static_cast<unsigned char>(letter)));
  return name;
}

int64_t usual_prefill_chunk(const GpuProfile& gpu) {
  const int64_t gib = gpu.memory_bytes >> 30;
  return gib >= 160 ? 16384 : gib >= 70 && gpu.compute_capability != 80 ? 8192 : 2048;
}

int64_t tokens_in_flight(const MemoryJob& job) {
  return job.count("max-num-batched-tokens").value_or(usual_prefill_chunk(job.deployment.gpu)) *
         (job.is_on("async-scheduling").value_or(true) ? 2 : 1);
}

std::string attention_option(const Deployment& deployment, const std::string& field) {
  for (const std::string& spelling : {field, replace_all(field, "_", "-")}) {
    std::string value = lower_case_flag(deployment, "attention-config." + spelling);
    if (!value.empty()) return value;
  }
  const std::string json = lower_case_flag(deployment, "attention-config");
  if (json.empty()) return {};
  try {
    const std::string origin = "--attention-config";
    const std::optional<YamlEntry> entry = YamlEntry::parse(json, origin).find(field);
    return entry ? entry->text() : "";
  } catch (const InputError&) {  // such as a shell variable, whose value is not known here
    return {};
  }
}

std::optional<bool> attention_switch(const Deployment& deployment, const std::string& field) {
  return selector::as_switch(attention_option(deployment, field));
}

}  // namespace kvlens::vllm
