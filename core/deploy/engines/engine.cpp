#include "core/deploy/engines/engine.h"

#include <algorithm>
#include <sstream>
#include <utility>

#include "core/base/error.h"
#include "core/base/files.h"
#include "core/runtime/codec/codec_table.h"

namespace kvlens {

std::span<const Engine* const> engines() {
  static constexpr std::array kAll{&kVllm,        &kLlmCompressor, &kLlamaCpp,     &kSglang,
                                   &kTensorRtLlm, &kFastDeploy,    &kTransformers, &kKvTuner};
  return kAll;
}

const Engine* find_engine(std::string_view name) {
  const auto found = std::ranges::find(engines(), name, &Engine::name);
  return found == engines().end() ? nullptr : *found;
}

std::string heading_of(const Plan& plan) {
  // {:?} keeps a name on its line.
  return fmt::format("{} from the preset {:?}, for a model of {} layers.\n", kExportMark, plan.name,
                     plan.layer_count);
}

std::string as_comment(std::string_view text) {
  constexpr size_t kWidth = 100;
  std::string comment;
  std::string line = "#";
  std::istringstream words{std::string(text)};
  for (std::string word; words >> word; line += " " + word) {
    if (line.size() + word.size() >= kWidth) comment += std::exchange(line, "#") + "\n";
  }
  return comment + line + "\n";
}

BySide<Codec> on_both_sides(std::string_view codec_name) {
  const Codec codec = find_codec(codec_name).value();
  return {codec, codec};
}

const Fit* saved_fit(const LayerPlan& layer, Side side) {
  const SharedCalibration& saved = layer.calibrations[side];
  return saved ? &saved->layers.at(layer.shape.index) : nullptr;
}

Codec served_fp8(const Plan& plan) {
  return find_codec(plan.kv_scheme == KvScheme::none       ? "fp8"
                    : plan.kv_scheme == KvScheme::fp8_head ? "fp8_head"
                                                           : "fp8_tensor")
      .value();
}

std::string foreign_scales(const LayerPlan& layer) {
  const bool calibrated_here = std::ranges::any_of(kSides, [&](Side side) {
    return layer.calibrations[side] && layer.calibrations[side]->origin == FitOrigin::calibrated;
  });
  return calibrated_here ? "the scales were calibrated here, but the engine reads only a "
                           "checkpoint's; export to llm-compressor to make one"
                         : "";
}

bool has_two_mla_scales(const LayerPlan& layer) {
  const Fit* latent = saved_fit(layer, Side::key);
  const Fit* rope_key = saved_fit(layer, Side::value);
  return layer.shape.mla && layer.codecs.key.has_static_scale() &&
         (latent == nullptr || rope_key == nullptr || *latent != *rope_key);
}

void require_yaml_name(const ExportJob& job, std::string_view engine) {
  if (job.output.extension() != ".yaml" && job.output.extension() != ".yml" &&
      !is_stream(job.output)) {
    throw InputError("{}: {} reads only names that end in .yaml or .yml", job.output.string(),
                     engine);
  }
}

}  // namespace kvlens
