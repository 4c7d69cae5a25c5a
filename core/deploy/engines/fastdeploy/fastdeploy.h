#pragma once

#include "core/deploy/engines/common/engine.h"

namespace kvlens {

extern const Engine kFastDeploy;

namespace fastdeploy {

constexpr std::string_view kScaleFile = "kv_cache_scale.json";

/// One rank's file in the `activation_quanter` convention.
std::string rank_file(int rank);

/// What a step, or a zero point, is multiplied by in a file of scales.
double step_factor(const Codec& codec, ScaleConvention convention);
double zero_point_factor(ScaleConvention convention);

bool read(const ImportJob& job);

}  // namespace fastdeploy
}  // namespace kvlens
