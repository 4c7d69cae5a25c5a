#pragma once

#include <random>
#include <vector>

#include "core/runtime/backend/cpu/kernels.h"
#include "core/runtime/codec/codec_options.h"
#include "core/runtime/codec/codec_table.h"
#include "core/runtime/codec/fitted_codec.h"

namespace kvlens::test {

/// Every lossy codec of the table.
inline std::vector<Codec> table_codecs() {
  std::vector<Codec> codecs;
  for (const NamedCodec& named : codec_table()) {
    if (named.codec.is_lossy()) codecs.push_back(named.codec);
  }
  return codecs;
}

/// Those that have fused kernels on both backends, and a few of them with their rotation changed.
inline std::vector<Codec> fused_codecs() {
  std::vector<Codec> codecs;
  for (Codec codec : table_codecs()) {
    if (codec.needs_fit() || !cpu::supports(FittedCodec(codec, 8))) continue;
    codecs.push_back(codec);
    if (codec.bits != 3 && codec.bits != 8) continue;
    codecs.push_back(with_rotation(
        codec, rotation_of(codec) == Rotation::none ? Rotation::hadamard : Rotation::none));
    codec.transforms = {Rotate{7, Rotation::hadamard}};
    codecs.push_back(codec);
  }
  return codecs;
}

/// Any valid mix of options, such as the editor lets people make.
inline Codec random_codec(std::mt19937& generator) {
  const auto below = [&](size_t count) { return static_cast<int>(generator() % count); };
  const Rotate rotate{.seed = below(2) == 0 ? std::nullopt : std::optional<uint32_t>(below(2)),
                      .kind = static_cast<Rotation>(below(kRotationNames.size()))};
  Codec codec{.transforms = {rotate},
              .code = static_cast<Code>(1 + below(kCodeNames.size() - 1)),
              .bits = 1 + below(8)};
  codec.scale = scales_of(codec.code)[below(scales_of(codec.code).size())];
  for (const CodecOption& option : codec_options()) {
    if (option.is_primary) continue;
    const auto span = static_cast<size_t>(std::min(option.most - option.least, 50.0));
    if (below(3) == 0) option.set(codec, option.least + 1 + below(span));
  }
  return nearest_valid(codec);
}

/// The valid codecs that differ from `base` in one option of this transform, and have it on.
template <typename Transform>
std::vector<Codec> variants_with(const Codec& base) {
  std::vector<Codec> variants;
  for (const TransformOption& option : Transform::options()) {
    const bool is_choice = option.field.kind == OptionKind::choice;
    for (size_t i = 1; i < (is_choice ? option.spec.choices.size() : 2); ++i) {
      Codec codec = base;
      option.field.set(codec.transforms,
                       is_choice ? static_cast<double>(i) : std::min(option.spec.most, 16.0));
      if (codec != base && codec == nearest_valid(codec) && codec.transforms.has<Transform>())
        variants.push_back(codec);
    }
  }
  return variants;
}

/// The table's codecs, and then seeded random ones.
inline std::vector<Codec> lossy_codecs() {
  std::vector<Codec> codecs = table_codecs();
  std::mt19937 generator(1);
  for (int i = 0; i < 120; ++i) codecs.push_back(random_codec(generator));
  return codecs;
}

/// One lane and all 32, whole and ragged registers, and codes that end within a byte.
inline const std::vector<int> kHeadSizes{5, 16, 32, 64, 80, 100, 128, 256, 576, 1024};
/// The same for the staged kernels, whose dense matrices take long to make at the largest size.
inline const std::vector<int> kStagedHeadSizes{1, 6, 64, 80, 96, 100, 192, 576};

}  // namespace kvlens::test
