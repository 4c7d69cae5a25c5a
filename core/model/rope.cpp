#include "core/model/rope.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <numbers>
#include <set>

namespace kvlens {
namespace {

/// Slows the long wavelengths by `factor`, keeps the short ones, and blends between them.
void stretch_like_llama3(std::vector<float>& frequencies, const Json& rope, double trained_length) {
  const double factor = rope["factor"].positive();
  const double low = rope["low_freq_factor"].positive();
  const double high = rope["high_freq_factor"].positive();
  if (high <= low) rope["high_freq_factor"].fail("this must be above low_freq_factor");
  for (float& frequency : frequencies) {
    const double turns = trained_length * frequency / (2 * std::numbers::pi);
    const double kept = std::clamp((turns - low) / (high - low), 0.0, 1.0);
    frequency = static_cast<float>(frequency * (kept + (1 - kept) / factor));
  }
}

void refuse_unknown_settings(const Json& rope) {
  static const std::set<std::string> known{"rope_type",
                                           "type",
                                           "rope_theta",
                                           "factor",
                                           "low_freq_factor",
                                           "high_freq_factor",
                                           "partial_rotary_factor",
                                           "original_max_position_embeddings"};
  if (!rope.is_set()) return;
  for (const auto& [key, value] : rope.members()) {
    if (!known.contains(key) && value.is_set()) value.fail("this setting is not supported");
  }
}

}  // namespace

std::vector<float> rope_frequencies(const Json& config, int dim, int64_t context) {
  const Json scaling = config["rope_scaling"];
  const Json rope =
      scaling.is_set() && !scaling.members().empty() ? scaling : config["rope_parameters"];
  const auto setting = [&](const char* key) {
    return rope[key].is_set() ? rope[key] : config[key];
  };

  const Json type_setting = rope["rope_type"].is_set() ? rope["rope_type"] : rope["type"];
  const std::string type = type_setting.text("default");
  if (type != "default" && type != "linear" && type != "llama3") {
    type_setting.fail(fmt::format(
        "'{}' is not supported; the supported types are default, linear, llama3", type));
  }
  refuse_unknown_settings(rope);
  if (const Json part = setting("partial_rotary_factor"); part.positive(1) != 1) {
    part.fail("rotating only part of a head is not supported");
  }
  if (dim % 2 != 0) config.fail(fmt::format("RoPE needs an even head size, not {}", dim));

  // In float, step by step as transformers does it: an angle multiplies any rounding by its
  // position.
  const auto theta = static_cast<float>(setting("rope_theta").positive(10000));
  std::vector<float> frequencies;
  for (int channel = 0; channel < dim; channel += 2) {
    frequencies.push_back(1 /
                          std::pow(theta, static_cast<float>(channel) / static_cast<float>(dim)));
  }
  if (type == "linear") {
    for (float& frequency : frequencies) frequency /= static_cast<float>(rope["factor"].positive());
  } else if (type == "llama3") {
    const char* key = "original_max_position_embeddings";
    stretch_like_llama3(frequencies, rope,
                        config[key].positive(rope[key].positive(static_cast<double>(context))));
  }
  return frequencies;
}

}  // namespace kvlens
