#include "core/runtime/codec/codec_options.h"

#include <fmt/core.h>

#include <algorithm>
#include <functional>

namespace kvlens {
namespace {

constexpr int kMaxOutliers = 16;
constexpr int kMaxTokenGroup = 1024;

bool stores_norm(const Codec& codec) { return codec.scale == ScaleRule::norm; }

bool can_group(const Codec& codec) {
  return codec.scale == ScaleRule::min_max || codec.scale == ScaleRule::abs_max ||
         codec.scale == ScaleRule::range || codec.scale == ScaleRule::kvtuner ||
         codec.scale == ScaleRule::llm_compressor_abs_max || codec.scale == ScaleRule::octave;
}

bool can_group_tokens(const Codec& codec) {
  return is_kvarn(codec.scale) ||
         ((codec.scale == ScaleRule::range || codec.scale == ScaleRule::kvtuner) &&
          codec.group == 0 && codec.outliers == 0);
}

bool takes_zero_point(const Codec& codec) {
  return codec.scale == ScaleRule::calibrated ||
         (codec.scale == ScaleRule::fastdeploy_calibrated && codec.code == Code::integer);
}

std::vector<CodecOption> quantizer_options() {
  using Field = OptionField<Codec>;
  return {
      {{"outliers", "How many values of each vector are stored separately, in 16 bits",
        "a code, and a scale other than KVarN's", 0, kMaxOutliers},
       Field::of(&Codec::outliers),
       [](const Codec& codec) { return codec.is_lossy() && !is_kvarn(codec.scale); }},
      {{"clip", "Clips each vector at this percentile of its own magnitudes", "scale 'min_max'", 50,
        100},
       Field::of(&Codec::clip),
       [](const Codec& codec) { return codec.scale == ScaleRule::min_max; }},
      {{"group", "How many channels share a scale; 0 means the whole vector",
        "a dynamic scale with no fixed group size", 0, kMaxHeadDim},
       Field::of(&Codec::group),
       can_group},
      {{"token_group", "Gives each channel its own scale, shared by this many tokens",
        "scale 'range' or 'kvtuner' with no group or outliers, or one of KVarN's", 0,
        kMaxTokenGroup},
       Field::of(&Codec::token_group),
       can_group_tokens},
      {{"per", "Whether a static scale is per tensor, per head or per channel", "a static scale", 0,
        2, kPerNames},
       Field::of(&Codec::per),
       &Codec::has_static_scale},
      {{"zero_point", "Quantizes asymmetrically, from the minimum to the maximum",
        "scale 'static', or 'fastdeploy_static' with integers"},
       Field::of(&Codec::zero_point),
       takes_zero_point},
      {{"observer", "How calibration picks the range", "a static scale", 0, 2, kObserverNames},
       Field::of(&Codec::observer),
       &Codec::has_static_scale},
      {{"percentile", "The percentage of values that the range covers", "observer 'percentile'", 50,
        100},
       Field::of(&Codec::percentile),
       [](const Codec& codec) { return codec.observer == Observer::percentile; }},
      {{"four_over_six",
        "Scales each block's largest value to 4 instead of 6, if that lowers its error",
        "scale 'nvfp4' or 'nvfp4_unit'"},
       Field::of(&Codec::four_over_six),
       [](const Codec& codec) { return is_nvfp4(codec.scale); }},
      {{"wide_channels", "How many of the first channels get one more bit",
        "code 'octave' at 3 bits", 0, kMaxHeadDim},
       Field::of(&Codec::wide_channels),
       [](const Codec& codec) { return codec.code == Code::octave && codec.bits == 3; }},
      {{"half_bit", "Adds half a bit per value", "a trellis code under 7 bits, and a graded basis"},
       Field::of(&Codec::half_bit),
       [](const Codec& codec) {
         return codec.is_graded() && codec.bits < widths_of(codec.code, codec.scale).most;
       }},
      {{"qjl", "Spends one of the bits on the signs of the residual, so dot products are unbiased",
        "code 'lloyd_max' or 'beta' with scale 'norm'"},
       Field::of(&Codec::qjl),
       [](const Codec& codec) {
         return stores_norm(codec) && !is_trellis(codec.code) && codec.code != Code::uniform;
       }},
      {{"norm_correction", "Rescales each dequantized vector to its original norm",
        "scale 'norm', as with code 'lloyd_max', and no qjl"},
       Field::of(&Codec::norm_correction),
       [](const Codec& codec) { return stores_norm(codec) && !codec.qjl; }},
      {{"batch", "New tokens stay unquantized until there are this many", "a code", 0, kMaxWaiting},
       Field::of(&Codec::batch),
       &Codec::is_lossy},
      {{"delay", "How many of the newest tokens stay unquantized", "a code", 0, kMaxWaiting},
       Field::of(&Codec::delay),
       &Codec::is_lossy},
  };
}

CodecOption codec_option(const TransformOption& option) {
  return {option.spec,
          {option.field.kind,
           [get = option.field.get](const Codec& codec) { return get(codec.transforms); },
           [set = option.field.set](Codec& codec, double value) { set(codec.transforms, value); }},
          [applies = option.applies](const Codec& codec) {
            return codec.is_lossy() &&
                   (applies == nullptr || applies(codec.transforms, codec.quantizer_kind()));
          }};
}

std::vector<CodecOption> all_options() {
  std::vector<CodecOption> options;
  Transforms().for_each([&]<typename Transform>(const Transform&) {
    std::ranges::transform(Transform::options(), std::back_inserter(options), codec_option);
  });
  std::stable_partition(options.begin(), options.end(), std::mem_fn(&CodecOption::is_primary));
  std::ranges::copy(quantizer_options(), std::back_inserter(options));
  return options;
}

}  // namespace

std::string CodecOption::text(const Codec& codec) const {
  const double value = get(codec);
  if (field.kind == OptionKind::flag) return value != 0 ? "true" : "false";
  if (field.kind == OptionKind::choice) return std::string(choices[static_cast<size_t>(value)]);
  if (field.kind == OptionKind::whole_or_null && value == kNullOption) return "null";
  return fmt::format("{}", value);
}

std::span<const CodecOption> codec_options() {
  static const std::vector<CodecOption> options = all_options();
  return options;
}

}  // namespace kvlens
