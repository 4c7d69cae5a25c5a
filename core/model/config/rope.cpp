#include "core/model/config/rope.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <numbers>
#include <set>

#include "core/model/config/layer_kinds.h"

namespace kvlens {
namespace {

constexpr const char* kTrainedLength = "original_max_position_embeddings";
constexpr const char* kGrowthRate = "llama_4_scaling_beta";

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
        config_[is_local_ ? "rope_local_base_freq" : config_.architecture().keys.rope_theta]
            .positive(10000));
  }
  /// The part of a head that has RoPE.
  Json share() const {
    const Json own = map_["partial_rotary_factor"];
    return own.is_set() ? own : config_[config_.architecture().keys.rope_share];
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
                                             "long_factor",
                                             "max_position_embeddings"};
    if (!map_.is_set()) return;
    for (const auto& [key, value] : map_.members()) {
      const Family& family = *config_.family;
      const bool is_own = (family.has_position_axes && key.starts_with("mrope_")) ||
                          (family.temperature == Temperature::everywhere && key == kGrowthRate);
      if (!known.contains(key) && !is_own) refuse_if_on(value);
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
  if (high < low) rope["high_freq_factor"].fail("this must not be below low_freq_factor");
  for (float& frequency : frequencies) {
    const double turns = rope.trained_length() * frequency / (2 * std::numbers::pi);
    const double kept = turns >= high ? 1 : turns <= low ? 0 : (turns - low) / (high - low);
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
  } else if (type == "proportional") {
    const auto turning =
        static_cast<size_t>(rope.share().positive(1) * static_cast<double>(periods.size()));
    const auto factor = static_cast<float>(rope["factor"].positive(1));
    for (size_t pair = 0; pair < periods.size(); ++pair)
      frequencies[pair] = pair < turning ? frequencies[pair] / factor : 0;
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
        "'{}' is not supported; the supported types are default, linear, llama3, yarn, longrope, "
        "proportional",
        type));
  }
}

/// Proportional RoPE pairs all channels, and leaves the slowest pairs at rest.
int rotated_channels(const TextConfig& config, const RopeSettings& rope, int dim) {
  const Json share = rope.share();
  const RopeUse use = config.family->rope;
  const bool pairs_all = rope.type() == "proportional";
  const bool may_be_partial = pairs_all || use == RopeUse::partial || use == RopeUse::long_only;
  if (share.positive(1) > 1 || (share.positive(1) < 1 && !may_be_partial))
    share.fail("this value is not supported for this model type");
  int channels = pairs_all ? dim : static_cast<int>(dim * share.positive(1));
  if (use == RopeUse::partial && !share.is_set())
    channels = static_cast<int>(config["rotary_dim"].integer(1, dim, dim));
  if (channels % 2 != 0 || channels == 0)
    config.settings.fail(fmt::format("RoPE needs an even head size, not {}", channels));
  return channels;
}

QueryGrowth query_growth(const TextConfig& config, const RopeSettings& rope, bool has_rope) {
  const Temperature temperature = config.family->temperature;
  if (temperature == Temperature::everywhere)
    return {rope[kGrowthRate].real(0), rope.trained_length()};
  // Early Llama 4 configs have a number in place of the flag.
  if (temperature == Temperature::without_rope && !has_rope &&
      config["attn_temperature_tuning"].is_on())
    return {config["attn_scale"].real(), config["floor_scale"].positive(), 1};
  return {};
}

}  // namespace

RopeScheme read_rope(const TextConfig& config, const LayerShape& layer) {
  const RopeUse use = config.family->rope;
  if (use == RopeUse::none) return {};
  const RopeSettings rope(config, layer.attention.window > 0);
  rope.refuse_unknown();
  const bool has_rope = use != RopeUse::listed_layers || is_rope_layer(config, layer.index);
  RopeScheme scheme;
  scheme.query_growth = query_growth(config, rope, has_rope);
  if (!has_rope) return scheme;
  scheme.usual.adjacent_pairs =
      use == RopeUse::listed_layers || config.family->routing == Routing::deepseek_v2;
  scheme.projects_adjacent_pairs =
      scheme.usual.adjacent_pairs || (layer.mla && config["rope_interleave"].flag(false));
  // In float, step by step as transformers does it: an angle multiplies any rounding by its
  // position.
  const auto theta = static_cast<float>(rope.theta());
  const int channels = rotated_channels(config, rope, layer.dim[layer.rotated_side()]);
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
