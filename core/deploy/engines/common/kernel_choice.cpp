#include "core/deploy/engines/common/kernel_choice.h"

#include <algorithm>

#include "core/base/text.h"
#include "core/runtime/codec/codec_table.h"

namespace kvlens {

bool is_stored_as(const BySide<Codec>& codecs, std::initializer_list<std::string_view> names) {
  const auto is_named = [&](Codec codec) {
    // An engine sees only the scales, not how they were observed.
    codec.observer = Codec().observer;
    codec.percentile = Codec().percentile;
    return std::ranges::any_of(names,
                               [&](std::string_view name) { return find_codec(name) == codec; });
  };
  return is_named(codecs.key) && (!codecs.value.is_lossy() || is_named(codecs.value));
}

bool is_stored_as_e4m3(const BySide<Codec>& codecs) {
  return is_stored_as(codecs, {"fp8", "fp8_tensor", "fp8_head"});
}

bool is_stored_as_e5m2(const BySide<Codec>& codecs) {
  return is_stored_as(codecs, {"fp8_e5m2", "fp8_e5m2_tensor"});
}

bool is_stored_as_nvfp4(const BySide<Codec>& codecs) {
  return is_stored_as(codecs, {"nvfp4", "nvfp4_unit", "nvfp4_4over6", "nvfp4_4over6_tensor"});
}

int gpu_generation(const Deployment& deployment) {
  const GpuProfile& gpu = deployment.gpu;
  if (gpu.is_amd) return 0;
  return gpu.compute_capability > 0 ? gpu.compute_capability / 10 : kHopper;
}

std::string lower_case_flag(const Deployment& deployment, const std::string& name) {
  const std::optional<EngineFlags>& flags = deployment.flags;
  return flags && flags->contains(name) ? lower_case(trimmed(flags->at(name))) : "";
}

int64_t count_flag(const Deployment& deployment, const std::string& name, int64_t usual) {
  const int64_t count = parse_count(lower_case_flag(deployment, name)).value_or(usual);
  return count < 1 ? kMaxTokens : std::min(count, kMaxTokens);  // -1 stands for no limit
}

}  // namespace kvlens
