#include "core/model/config/rope.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <numbers>
#include <set>

#include "core/base/attention.h"

namespace kvlens {
namespace {

constexpr const char* kTrainedLength = "original_max_position_embeddings";

/// The settings of one kind of layer, wherever the config's version keeps them.
class RopeSettings {
 public:
  RopeSettings(const TextConfig& config, bool slides)
      : config_(config),
        is_local_(slides && config.family->rope == RopeUse::by_layer_kind),
        map_(config["rope_parameters"]) {
    if (map_.has("full_attention")) map_ = map_[slides ? "sliding_attention" : "full_attention"];
    const Json scaling = config["rope_scaling"];
    if (!is_local_ && scaling.is_set() && !scaling.members().empty()) map_ = scaling;
  }

  Json operator[](const char* key) const { return map_[key]; }
  Json or_top_level(const char* key) const { return map_[key].is_set() ? map_[key] : config_[key]; }
  Json type_setting() const { return map_[map_["rope_type"].is_set() ? "rope_type" : "type"]; }

  std::string type() const {
    std::string type = type_setting().text("default");
    if (type == "mrope" && config_.family->has_position_axes) return "default";
    if ((type == "su" || type == "yarn") && config_.family->rope == RopeUse::long_only)
      return "longrope";
    return type;
  }

  double theta() const {
    return map_["rope_theta"].positive(
        config_[is_local_ ? "rope_local_base_freq" : "rope_theta"].positive(10000));
  }
  double stated_length() const {
    return static_cast<double>(config_[config_.architecture().keys.context].integer(1, kMaxTokens));
  }
  double trained_length() const {
    return config_[kTrainedLength].positive(map_[kTrainedLength].positive(stated_length()));
  }
  double factor() const { return map_["factor"].positive(stated_length() / trained_length()); }

  void refuse_unknown() const {
    static const std::set<std::string> known{"rope_type",
                                             "type",
                                             "rope_theta",
                                             "factor",
                                             "partial_rotary_factor",
                                             kTrainedLength,
                                             "low_freq_factor",
                                             "high_freq_factor",
                                             "beta_fast",
                                             "beta_slow",
                                             "truncate",
                                             "mscale",
                                             "mscale_all_dim",
                                             "attention_factor",
                                             "short_factor",
                                             "long_factor"};
    if (!map_.is_set()) return;
    for (const auto& [key, value] : map_.members()) {
      if (!known.contains(key) && !(config_.family->has_position_axes && key.starts_with("mrope_")))
        refuse_if_on(value);
    }
  }

 private:
  const TextConfig& config_;
  bool is_local_;
  Json map_;
};

/// Slows the long wavelengths by `factor`, keeps the short ones, and blends between them.
void stretch_like_llama3(std::vector<float>& frequencies, const RopeSettings& rope) {
  const double factor = rope["factor"].positive();
  const double low = rope["low_freq_factor"].positive();
  const double high = rope["high_freq_factor"].positive();
  if (high <= low) rope["high_freq_factor"].fail("this must be above low_freq_factor");
  for (float& frequency : frequencies) {
    const double turns = rope.trained_length() * frequency / (2 * std::numbers::pi);
    const double kept = std::clamp((turns - low) / (high - low), 0.0, 1.0);
    frequency = static_cast<float>(frequency * (kept + (1 - kept) / factor));
  }
}

/// The same, but it blends along the pairs rather than along their turns.
std::vector<float> yarn_frequencies(std::span<const float> periods, const RopeSettings& rope) {
  const auto pairs = static_cast<double>(periods.size());
  const auto pair_with = [&](double turns) {
    return pairs * std::log(rope.trained_length() / (2 * std::numbers::pi * turns)) /
           std::log(rope.theta());
  };
  double low = pair_with(rope["beta_fast"].positive(32));
  double high = pair_with(rope["beta_slow"].positive(1));
  if (rope["truncate"].flag(true))
    std::tie(low, high) = std::pair(std::floor(low), std::ceil(high));
  low = std::max(low, 0.0);
  high = std::min(high, 2 * pairs - 1);
  const auto width = static_cast<float>(high == low ? 0.001 : high - low);
  std::vector<float> frequencies(periods.size());
  for (size_t pair = 0; pair < periods.size(); ++pair) {
    const float kept =
        1 - std::clamp((static_cast<float>(pair) - static_cast<float>(low)) / width, 0.0F, 1.0F);
    frequencies[pair] = 1 / (static_cast<float>(rope.factor()) * periods[pair]) * (1 - kept) +
                        1 / periods[pair] * kept;
  }
  return frequencies;
}

double yarn_magnitude(const RopeSettings& rope, double weight) {
  return 1 + 0.1 * weight * std::log(std::max(rope.factor(), 1.0));
}

double yarn_gain(const RopeSettings& rope) {
  return rope["mscale"].is_on() && rope["mscale_all_dim"].is_on()
             ? yarn_magnitude(rope, rope["mscale"].real()) /
                   yarn_magnitude(rope, rope["mscale_all_dim"].real())
             : yarn_magnitude(rope, 1);
}

std::vector<float> longrope_frequencies(std::span<const float> periods, const Json& factors) {
  if (factors.items().size() != periods.size())
    factors.fail(
        fmt::format("expected {} numbers, one for each pair of RoPE channels", periods.size()));
  std::vector<float> frequencies(periods.size());
  for (size_t pair = 0; pair < periods.size(); ++pair)
    frequencies[pair] = 1 / (static_cast<float>(factors[pair].positive()) * periods[pair]);
  return frequencies;
}

/// A period is the tokens in which an unscaled pair turns by one radian.
void set_frequencies(std::span<const float> periods, const RopeSettings& rope, RopeScheme& scheme) {
  const std::string type = rope.type();
  std::vector<float>& frequencies = scheme.usual.frequencies;
  for (const float period : periods) frequencies.push_back(1 / period);
  if (type == "linear") {
    for (float& frequency : frequencies) frequency /= static_cast<float>(rope["factor"].positive());
  } else if (type == "llama3") {
    stretch_like_llama3(frequencies, rope);
  } else if (type == "yarn") {
    frequencies = yarn_frequencies(periods, rope);
    scheme.gain = static_cast<float>(rope["attention_factor"].positive(yarn_gain(rope)));
  } else if (type == "longrope") {
    frequencies = longrope_frequencies(periods, rope["short_factor"]);
    scheme.when_long = {longrope_frequencies(periods, rope["long_factor"]),
                        scheme.usual.adjacent_pairs};
    scheme.long_after = static_cast<int64_t>(std::min<double>(rope.trained_length(), kMaxTokens));
    scheme.gain = static_cast<float>(rope["attention_factor"].positive(
        std::sqrt(1 + std::log(std::max(rope.factor(), 1.0)) / std::log(rope.trained_length()))));
  } else if (type != "default") {
    rope.type_setting().fail(fmt::format(
        "'{}' is not supported; the supported types are default, linear, llama3, yarn, longrope",
        type));
  }
}

int rotated_channels(const TextConfig& config, const RopeSettings& rope, int dim) {
  const Json part = rope.or_top_level("partial_rotary_factor");
  const RopeUse use = config.family->rope;
  if (part.positive(1) > 1 ||
      (part.positive(1) < 1 && use != RopeUse::partial && use != RopeUse::long_only))
    part.fail("this value is not supported for this model type");
  const auto channels = static_cast<int>(dim * part.positive(1));
  if (channels % 2 != 0 || channels == 0)
    config.settings.fail(fmt::format("RoPE needs an even head size, not {}", channels));
  return channels;
}

}  // namespace

RopeScheme read_rope(const TextConfig& config, int dim, bool slides) {
  const RopeSettings rope(config, slides);
  rope.refuse_unknown();
  RopeScheme scheme;
  if (config.family->heads == Heads::latent) {
    scheme.usual.adjacent_pairs = config.family->routing == Routing::deepseek_v2;
    scheme.projects_adjacent_pairs =
        scheme.usual.adjacent_pairs || config["rope_interleave"].flag(false);
  }
  // In float, step by step as transformers does it: an angle multiplies any rounding by its
  // position.
  const auto theta = static_cast<float>(rope.theta());
  const int channels = rotated_channels(config, rope, dim);
  std::vector<float> periods;
  for (int channel = 0; channel < channels; channel += 2)
    periods.push_back(std::pow(theta, static_cast<float>(channel) / static_cast<float>(channels)));
  set_frequencies(periods, rope, scheme);
  return scheme;
}

double yarn_score_gain(const TextConfig& config) {
  const RopeSettings rope(config, false);
  return rope.type() == "default"
             ? 1
             : std::pow(yarn_magnitude(rope, rope["mscale_all_dim"].real(0)), 2);
}

int64_t longest_context(const TextConfig& config) {
  const RopeSettings rope(config, false);
  const double stretched = rope.type() == "yarn" ? rope.factor() * rope.trained_length() : 0;
  return static_cast<int64_t>(std::clamp<double>(stretched, rope.stated_length(), kMaxTokens));
}

}  // namespace kvlens
