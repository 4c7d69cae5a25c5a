#pragma once

#include "core/deploy/engines/engine.h"

namespace kvlens {

constexpr std::string_view kFastDeployScaleFile = "kv_cache_scale.json";

/// One rank's file in the `activation_quanter` convention.
std::string fastdeploy_rank_file(int rank);

/// What a step, or a zero point, is multiplied by in a file of scales.
double fastdeploy_step_factor(const Codec& codec, ScaleConvention convention);
double fastdeploy_zero_point_factor(ScaleConvention convention);

}  // namespace kvlens
