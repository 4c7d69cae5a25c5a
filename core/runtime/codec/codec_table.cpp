#include "core/runtime/codec/codec_table.h"

#include <fmt/core.h>

#include <algorithm>
#include <vector>

#include "core/runtime/codec/codec_options.h"

namespace kvlens {
namespace {

struct Row {
  const char* name;  // {} stands for the bits
  Codec codec;
  std::vector<int> widths{};  // by default, all that its code and scale take
};

std::vector<Row> engine_rows() {
  using enum ScaleRule;
  constexpr Code kInt = Code::integer;
  constexpr Code kFp8 = Code::fp8_e4m3;
  constexpr Code kFp4 = Code::fp4_e2m1;
  constexpr Rotate kHadamard{.kind = Rotation::hadamard};
  constexpr Rotate kGgml{.kind = Rotation::ggml};
  constexpr Rotate kVllm{.kind = Rotation::vllm};
  constexpr Rotate kOctave{.kind = Rotation::octave};
  constexpr Per kChannel = Per::channel;
  // clang-format off
  return {
      {"none", {}},
      {"fp8", {.code = kFp8}},
      {"fp8_e5m2", {.code = Code::fp8_e5m2}},
      {"fp8_absmax", {.scale = abs_max, .code = kFp8}},
      {"int{}_minmax", {.scale = min_max, .code = kInt}},
      {"int{}_absmax", {.scale = abs_max, .code = kInt}},
      {"int4_per_token_head", {.transforms = {kVllm}, .scale = vllm_zero_point, .code = kInt}, {4}},
      {"lloyd{}", {.transforms = {kHadamard}, .scale = norm, .code = Code::lloyd_max}},
      {"lloyd{}_nc", {.transforms = {kHadamard}, .scale = norm, .code = Code::lloyd_max, .norm_correction = true}},

      {"int{}", {.scale = calibrated, .code = kInt}, {4, 8}},
      {"fp8", {.scale = calibrated, .code = kFp8}},
      {"fp8_e5m2", {.scale = calibrated, .code = Code::fp8_e5m2}},
      {"int{}_token", {.scale = llm_compressor_abs_max, .code = kInt}, {4, 8}},
      {"fp8_token", {.scale = llm_compressor_abs_max, .code = kFp8}},

      {"fastdeploy_int8", {.scale = fastdeploy_calibrated, .per = kChannel, .code = kInt}, {8}},
      {"fastdeploy_int4_zp", {.scale = fastdeploy_calibrated, .per = kChannel, .zero_point = true, .code = kInt}, {4}},
      {"fastdeploy_fp8", {.scale = fastdeploy_calibrated, .per = Per::head, .code = kFp8}},
      {"block_wise_fp8", {.scale = fastdeploy_abs_max, .code = kFp8}},

      {"q8_0", {.transforms = {kGgml}, .scale = ggml_abs_max, .code = kInt}},
      {"q{}_0", {.transforms = {kGgml}, .scale = ggml_signed_max, .code = kInt}},
      {"q{}_1", {.transforms = {kGgml}, .scale = ggml_min_max, .code = kInt}},
      {"iq4_nl", {.transforms = {kGgml}, .scale = ggml_signed_max, .code = Code::iq4_nl}},

      {"nvfp4", {.scale = nvfp4, .code = kFp4}},
      {"mxfp4", {.scale = mx_exponent, .code = kFp4}},
      {"mxfp4_ggml", {.scale = ggml_exponent, .code = kFp4}},
      {"nvfp4_unit", {.scale = nvfp4_unit, .code = kFp4}},
      {"nvfp4_4over6", {.scale = nvfp4_unit, .four_over_six = true, .code = kFp4}},
      {"nvfp4_4over6_tensor", {.scale = nvfp4, .four_over_six = true, .code = kFp4}},
      {"fp4_e4m3_block16", {.scale = e4m3_block, .code = kFp4}},
      {"fp4_mx_block16", {.scale = sglang_exponent, .code = kFp4}},
      {"mxfp4_ceil", {.scale = ceil_exponent, .code = kFp4}},
      {"mxfp8", {.scale = ceil_exponent, .code = kFp8}},
      {"fp8_ds_latent", {.scale = deepseek_exponent, .code = kFp8}},
      {"transformers_fp8", {.scale = transformers_calibrated, .code = kFp8}},

      {"ultraquant_key", {.transforms = {kHadamard}, .scale = nearest_exponent, .code = kFp4}},
      {"ultraquant_value", {.scale = nearest_exponent, .code = kFp4}},
      {"octave{}", {.transforms = {kOctave}, .scale = octave, .code = Code::octave}},
      {"octave_key", {.transforms = {kOctave}, .scale = octave, .group = 64, .code = Code::octave, .wide_channels = 64}, {3}},
  };
  // clang-format on
}

std::vector<Row> research_rows() {
  using enum ScaleRule;
  constexpr Code kInt = Code::integer;
  constexpr Code kBeta = Code::beta;
  constexpr Rotate kHadamard{.kind = Rotation::hadamard};
  constexpr Rotate kSignedHadamard{.seed = 0, .kind = Rotation::hadamard};
  constexpr Rotate kDense{.kind = Rotation::dense};
  // clang-format off
  return {
      {"kivi{}_key", {.scale = range, .token_group = 32, .code = kInt}, {2, 4}},
      {"kivi{}_value", {.scale = range, .group = 32, .code = kInt, .delay = 32}, {2, 4}},
      {"quanto{}", {.scale = range, .group = 64, .code = kInt, .batch = 128}, {2, 4}},
      {"kvtuner{}", {.scale = kvtuner, .code = kInt}},
      {"kvtuner_kivi{}_key", {.scale = kvtuner, .token_group = 32, .code = kInt}},
      {"kvtuner_kivi{}_value", {.scale = kvtuner, .group = 32, .code = kInt, .batch = 32}},

      {"turboquant_mse{}", {.transforms = {kDense}, .scale = norm, .code = kBeta}, {1, 2, 3, 4}},
      {"turboquant_prod{}", {.transforms = {kDense}, .scale = norm, .code = kBeta, .qjl = true}, {1, 2, 3, 4}},
      {"turboquant_split{}", {.transforms = {Split{25}, kDense}, .scale = norm, .code = kBeta}, {2, 3}},

      {"kvquant{}_key", {.transforms = {UndoRope{true}}, .outliers = 1, .scale = calibrated, .per = Per::channel, .zero_point = true,
                         .observer = Observer::percentile, .percentile = 99, .code = Code::k_means}, {2, 3, 4}},
      {"kvquant{}_value", {.outliers = 1, .scale = range, .code = Code::k_means}, {2, 3, 4}},

      {"kvarn{}_key", {.transforms = {kHadamard}, .scale = kvarn_key, .token_group = 128, .code = kInt}, {2, 3, 4}},
      {"kvarn{}_value", {.transforms = {kHadamard}, .scale = kvarn_value, .token_group = 128, .code = kInt}, {2, 3, 4}},
      {"oscar{}_key", {.transforms = {Basis{BasisKind::oscar}}, .clip = 96, .scale = min_max, .group = 128, .code = kInt}, {2}},
      {"oscar{}_value", {.transforms = {Basis{BasisKind::oscar}}, .clip = 92, .scale = min_max, .group = 128, .code = kInt}, {2}},
      {"wush{}", {.transforms = {Basis{BasisKind::wush}}, .scale = norm, .code = Code::uniform}, {2, 3, 4}},

      {"centred{}", {.transforms = {Centre{true}, kSignedHadamard}, .scale = best_fit, .code = Code::trellis}},
      {"balanced{}", {.transforms = {Centre{true}, Balance{true}, kSignedHadamard}, .scale = best_fit, .code = Code::trellis}},
      {"unbiased{}", {.transforms = {Centre{true}, kSignedHadamard}, .scale = unbiased, .code = Code::short_trellis}},
      {"graded{}", {.transforms = {BlockRope{256}, Centre{true}, Basis{BasisKind::graded}}, .scale = unbiased, .code = Code::short_trellis}},
  };
  // clang-format on
}

/// A ggml row also comes unrotated, and a plain static one in every granularity.
void add_with_variants(std::vector<NamedCodec>& table, const std::string& name, Codec codec) {
  if (codec.scale == ScaleRule::calibrated && codec.code != Code::k_means) {
    for (size_t i = 0; i < 2 * kPerNames.size(); ++i) {
      codec.per = static_cast<Per>(i / 2);
      codec.zero_point = i % 2 == 1;
      table.push_back(
          {fmt::format("{}_{}{}", name, kPerNames[i / 2], codec.zero_point ? "_zp" : ""), codec});
    }
    return;
  }
  table.push_back({name, codec});
  if (rotation_of(codec) == Rotation::ggml)
    table.push_back({name + "_unrotated", with_rotation(codec, Rotation::none)});
}

std::vector<NamedCodec> build_table() {
  std::vector<NamedCodec> table;
  std::vector<Row> rows = engine_rows();
  std::ranges::move(research_rows(), std::back_inserter(rows));
  for (Row& row : rows) {
    const auto [least, most] = widths_of(row.codec.code, row.codec.scale);
    for (int& bits = row.codec.bits = least; bits <= most; ++bits) {
      if (!row.widths.empty() && std::ranges::count(row.widths, bits) == 0) continue;
      add_with_variants(table, fmt::format(fmt::runtime(row.name), bits), row.codec);
    }
  }
  return table;
}

/// What must be said after the name of `row` to describe `codec`.
std::string differences(const Codec& codec, const Codec& row) {
  std::string words = codec.transforms.get<Rotate>().difference_from(row.transforms.get<Rotate>());
  for (const CodecOption& option : codec_options()) {
    if (option.is_primary || option.get(codec) == option.get(row)) continue;
    words += option.field.kind != OptionKind::flag
                 ? fmt::format(" {} {}", option.key, option.text(codec))
                 : fmt::format(" {}{}", option.is_set(codec) ? "" : "no ", option.key);
  }
  return words;
}

}  // namespace

std::span<const NamedCodec> codec_table() {
  static const std::vector<NamedCodec> table = build_table();
  return table;
}

std::optional<Codec> find_codec(std::string_view name) {
  const auto row = std::ranges::find(codec_table(), name, &NamedCodec::name);
  if (row == codec_table().end()) return std::nullopt;
  return row->codec;
}

std::string label_of(const Codec& codec) {
  const Codec bare{.scale = codec.scale, .code = codec.code, .bits = codec.bits};
  std::string name =
      fmt::format("{} {} bits {}", name_of(codec.code), codec.bits, name_of(codec.scale));
  std::optional<std::string> fewest;
  for (const NamedCodec& row : codec_table()) {
    if (row.codec.code != codec.code || row.codec.bits != codec.bits ||
        row.codec.scale != codec.scale)
      continue;
    std::string words = differences(codec, row.codec);
    if (fewest && fewest->size() <= words.size()) continue;
    name = row.name;
    fewest = std::move(words);
  }
  return name + fewest.value_or(differences(codec, bare));
}

}  // namespace kvlens
