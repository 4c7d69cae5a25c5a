#include "core/deploy/engines/common/setting.h"

#include <algorithm>

#include "core/runtime/codec/codec_table.h"

namespace kvlens {

BySide<Codec> on_both_sides(std::string_view codec_name) {
  const Codec codec = find_codec(codec_name).value();
  return {codec, codec};
}

const Fit* saved_fit(const LayerPlan& layer, Side side) {
  const SharedCalibration& saved = layer.calibrations[side];
  return saved ? &saved->layers.at(layer.shape.index) : nullptr;
}

bool has_mla(const Plan& plan) { return !plan.layers.empty() && plan.layers.front().shape.mla; }

bool has_sparse_attention(const Plan& plan) {
  return plan.model.type == "deepseek_v32" || plan.model.type == "glm_moe_dsa" ||
         has_compressed_cache(plan);
}

bool has_compressed_cache(const Plan& plan) {
  return has_mla(plan) && plan.layers.front().shape.attention.window > 0 &&
         std::ranges::any_of(plan.layers, [](const LayerPlan& layer) {
           return layer.shape.sparse && layer.shape.sparse->compress_ratio > 0;
         });
}

bool is_multimodal(const LayerShape& layer) {
  return layer.module_name.find("language_model.") != std::string::npos;
}

}  // namespace kvlens
