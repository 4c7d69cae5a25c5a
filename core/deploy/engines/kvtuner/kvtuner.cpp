// KVTuner gives each layer's keys and values their own widths, under one quantizer.

#include "core/deploy/engines/kvtuner/kvtuner.h"

#include "core/base/error.h"
#include "core/base/text.h"
#include "core/deploy/engines/common/rewriting.h"

namespace kvlens::kvtuner {
namespace {

constexpr int kPerTokenFamily = 1;
constexpr int kKiviFamily = 2;

std::vector<EngineSetting> settings(const Plan& /*plan*/, const ExportOptions& /*options*/) {
  const auto [least, most] = widths_of(Code::integer, ScaleRule::kvtuner);
  std::vector<EngineSetting> all;
  for (const int family : {kPerTokenFamily, kKiviFamily}) {
    for (int key = most; key >= least; --key) {
      for (int value = most; value >= least; --value) {
        all.push_back({family == kKiviFamily ? "its kivi mode" : "its pertoken mode",
                       codecs_for(family == kKiviFamily, {key, value}), false, family});
      }
    }
  }
  return all;
}

std::string why_unsupported(const Plan& /*plan*/, const LayerPlan& layer,
                            const EngineSetting& setting, const ExportOptions& /*options*/) {
  if (layer.shape.mla) return "KVTuner is not known to quantize the cache of MLA";
  const int group = setting.codecs.value.group;
  return group > 0 && layer.shape.dim.value % group != 0
             ? "the group size does not divide the head size, so KVTuner's groups would span tokens"
             : "";
}

Export write(const ExportJob& job) {
  const bool kivi = job.setting.family == kKiviFamily;
  if (names_kivi_mode(job.output) != kivi && !job.may_rename && !is_stream(job.output)) {
    throw InputError(
        "{}: KVTuner chooses its quantizer by the file's name; for this plan, the name must "
        "{}contain 'kivi'",
        job.output.string(), kivi ? "" : "not ");
  }
  Export result{{},
                fmt::format("FlexibleQuantizedCacheConfig(per_layer_quant=True, "
                            "per_layer_config_path=FILE, asym=True, {})",
                            kivi ? "axis_key=1, q_group_size=32, residual_length=32"
                                 : "q_group_size=-1, residual_length=0")};
  std::string text = comments_for(job.plan, result, file_to_keep(job.options, kKvTuner));
  for (const LayerPlan& layer : job.plan.layers) {
    text += fmt::format("{}:\n  nbits_key: {}\n  nbits_value: {}\n", layer.shape.index,
                        layer.codecs.key.bits, layer.codecs.value.bits);
  }
  result.files = {{kivi && job.may_rename ? "kvtuner_kivi.yaml" : job.output, text, &kKvTuner}};
  return result;
}

}  // namespace

bool names_kivi_mode(const std::filesystem::path& file) {
  return lower_case(file.filename().string()).find("kivi") != std::string::npos;
}

BySide<Codec> codecs_for(bool kivi_mode, BySide<int> bits) {
  BySide<Codec> codecs{on_both_sides(kivi_mode ? "kvtuner_kivi4_key" : "kvtuner4").key,
                       on_both_sides(kivi_mode ? "kvtuner_kivi4_value" : "kvtuner4").key};
  for (const Side side : kSides) codecs[side].bits = bits[side];
  return codecs;
}

}  // namespace kvlens::kvtuner

const kvlens::Engine kvlens::kKvTuner{.name = "kvtuner",
                                      .title = "KVTuner",
                                      .file_name = "kvtuner.yaml",
                                      .settings = kvtuner::settings,
                                      .why_unsupported = kvtuner::why_unsupported,
                                      .write = kvtuner::write,
                                      .read = kvtuner::read,
                                      .recognize = kvtuner::recognize};
