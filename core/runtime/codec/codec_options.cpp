#include "core/runtime/codec/codec_options.h"

#include <fmt/core.h>

#include <type_traits>

namespace kvlens {
namespace {

constexpr int kMaxOutliers = 16;
constexpr int kMaxTokenGroup = 1024;

template <auto Member>
constexpr CodecOption::Access field() {
  using Value = std::remove_cvref_t<decltype(Codec().*Member)>;
  using Number = std::conditional_t<std::is_enum_v<Value>, int, Value>;
  using enum CodecOption::Kind;
  return {
      std::is_same_v<Value, bool> ? flag
      : std::is_enum_v<Value>     ? choice
      : std::is_integral_v<Value> ? whole
                                  : real,
      [](const Codec& codec) { return static_cast<double>(static_cast<Number>(codec.*Member)); },
      [](Codec& codec, double value) {
        codec.*Member = static_cast<Value>(static_cast<Number>(value));
      }};
}

bool always(const Codec& codec) { return codec.is_lossy(); }
bool stores_norm(const Codec& codec) { return codec.scale == ScaleRule::norm; }

bool can_split(const Codec& codec) {
  return (stores_norm(codec) || codec.scale == ScaleRule::best_fit) &&
         codec.bits < widths_of(codec.code, codec.scale).most && codec.rotation != Rotation::ggml &&
         codec.rotation != Rotation::vllm;
}

bool can_group(const Codec& codec) {
  return codec.scale == ScaleRule::min_max || codec.scale == ScaleRule::abs_max ||
         codec.scale == ScaleRule::range || codec.scale == ScaleRule::kvtuner ||
         codec.scale == ScaleRule::llm_compressor_abs_max;
}

bool can_group_tokens(const Codec& codec) {
  return (codec.scale == ScaleRule::range || codec.scale == ScaleRule::kvtuner) &&
         codec.group == 0 && codec.outliers == 0;
}

bool can_shift(const Codec& codec) {
  return codec.scale == ScaleRule::calibrated ||
         (codec.scale == ScaleRule::fastdeploy_calibrated && codec.code == Code::integer);
}

constexpr auto kOptions = std::to_array<CodecOption>({
    {"before_rope", "Quantizes keys as they were before RoPE", field<&Codec::before_rope>(), always,
     "a code"},
    {"centre", "Subtracts each head's fitted mean, which turns with RoPE", field<&Codec::centre>(),
     always, "a code"},
    {"balance", "Divides each channel by a fitted scale, which a query can take over",
     field<&Codec::balance>(), always, "a code"},
    {"split", "The percentage of channels, the largest, that are coded apart with one more bit",
     field<&Codec::split>(), can_split,
     "scale 'norm' or 'best_fit', room for one more bit, and no engine's own rotation", 0, 75},
    {"outliers", "How many values of each vector are stored apart, in 16 bits",
     field<&Codec::outliers>(), always, "a code", 0, kMaxOutliers},
    {"group", "Channels that share a scale; 0 for the whole vector", field<&Codec::group>(),
     can_group, "a dynamic scale that fixes no group of its own", 0, kMaxHeadDim},
    {"token_group", "Gives each channel its own scale, over this many tokens",
     field<&Codec::token_group>(), can_group_tokens,
     "scale 'range' or 'kvtuner', with no group or outliers", 0, kMaxTokenGroup},
    {"per", "What shares one static scale", field<&Codec::per>(),
     [](const Codec& codec) { return codec.has_static_scale(); }, "a static scale", 0, 2,
     kPerNames},
    {"zero_point", "Covers the range from minimum to maximum, not the largest magnitude",
     field<&Codec::zero_point>(), can_shift,
     "scale 'static', or 'fastdeploy_static' with integers"},
    {"observer", "How calibration picks the range", field<&Codec::observer>(),
     [](const Codec& codec) { return codec.has_static_scale(); }, "a static scale", 0, 2,
     kObserverNames},
    {"percentile", "The percentage of values that the range covers", field<&Codec::percentile>(),
     [](const Codec& codec) { return codec.observer == Observer::percentile; },
     "observer 'percentile'", 50, 100},
    {"qjl", "Spends one of the bits on signs of the residual, which unbiases dot products",
     field<&Codec::qjl>(),
     [](const Codec& codec) { return stores_norm(codec) && codec.code != Code::trellis; },
     "code 'lloyd_max' or 'beta' with scale 'norm'"},
    {"norm_correction", "Decoding restores each vector's length", field<&Codec::norm_correction>(),
     [](const Codec& codec) { return stores_norm(codec) && !codec.qjl; },
     "scale 'norm', as with code 'lloyd_max', and no qjl"},
    {"batch", "Tokens wait unquantized until this many have come", field<&Codec::batch>(), always,
     "a code", 0, kMaxWaiting},
    {"delay", "The newest tokens that stay unquantized on this side", field<&Codec::delay>(),
     always, "a code", 0, kMaxWaiting},
});

}  // namespace

std::string CodecOption::text(const Codec& codec) const {
  const double value = get(codec);
  if (access.kind == Kind::flag) return value != 0 ? "true" : "false";
  if (access.kind == Kind::choice) return std::string(choices[static_cast<size_t>(value)]);
  return fmt::format("{}", value);
}

std::span<const CodecOption> codec_options() { return kOptions; }

}  // namespace kvlens
