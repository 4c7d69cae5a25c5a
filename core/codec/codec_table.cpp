#include "core/codec/codec_table.h"

#include <fmt/core.h>

#include <algorithm>
#include <vector>

namespace kvlens {
namespace {

struct Row {
  const char* name;  // {} stands for the bits: a row gives one codec for each width of its code
  Codec codec;
};

std::vector<NamedCodec> build_table() {
  const std::initializer_list<Row> rows = {
      {"none", {}},
      {"fp8", {.code = Code::fp8_e4m3}},
      {"fp8_absmax", {.scale = ScaleRule::abs_max, .code = Code::fp8_e4m3}},
      {"int{}_minmax", {.scale = ScaleRule::min_max, .code = Code::integer}},
      {"int{}_absmax", {.scale = ScaleRule::abs_max, .code = Code::integer}},
      {"lloyd{}",
       {.rotation = Rotation::hadamard, .scale = ScaleRule::norm, .code = Code::lloyd_max}},
      {"lloyd{}_nc",
       {.rotation = Rotation::hadamard,
        .scale = ScaleRule::norm,
        .code = Code::lloyd_max,
        .norm_correction = true}},
  };
  std::vector<NamedCodec> table;
  for (Row row : rows) {
    const CodeTraits traits = traits_of(row.codec.code);
    for (row.codec.bits = traits.min_bits; row.codec.bits <= traits.max_bits; ++row.codec.bits) {
      table.push_back({fmt::format(fmt::runtime(row.name), row.codec.bits), row.codec});
    }
  }
  return table;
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
  const auto row = std::ranges::find_if(codec_table(), [&](const NamedCodec& named) {
    Codec same_transform = named.codec;
    same_transform.sign_seed = codec.sign_seed;
    same_transform.rotation = codec.rotation;
    return same_transform == codec;
  });
  std::string label = row == codec_table().end() ? std::string(name_of(codec.code)) : row->name;
  if (row != codec_table().end() && row->codec.rotation != codec.rotation) {
    label += codec.rotation == Rotation::none ? " unrotated" : " rotated";
  }
  if (codec.sign_seed) label += fmt::format(" signs {}", *codec.sign_seed);
  return label;
}

}  // namespace kvlens
