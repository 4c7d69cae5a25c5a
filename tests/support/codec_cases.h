#pragma once

#include <random>
#include <vector>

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
    if (codec.needs_fit() || !FittedCodec(codec, 8).simple) continue;
    codecs.push_back(codec);
    if (codec.bits != 3 && codec.bits != 8) continue;
    codec.rotation = codec.rotation == Rotation::none ? Rotation::hadamard : Rotation::none;
    codecs.push_back(codec);
    codec.rotation = Rotation::hadamard;
    codec.sign_seed = 7;
    codecs.push_back(codec);
  }
  return codecs;
}

/// Any valid mix of stages, such as the editor lets people make.
inline Codec random_codec(std::mt19937& generator) {
  const auto below = [&](size_t count) { return static_cast<int>(generator() % count); };
  Codec codec{.sign_seed = below(2) == 0 ? std::nullopt : std::optional<uint32_t>(below(2)),
              .rotation = static_cast<Rotation>(below(kRotationNames.size())),
              .code = static_cast<Code>(1 + below(kCodeNames.size() - 1)),
              .bits = 1 + below(8)};
  codec.scale = scales_of(codec.code)[below(scales_of(codec.code).size())];
  for (const CodecOption& option : codec_options()) {
    const auto span = static_cast<size_t>(std::min(option.most - option.least, 50.0));
    if (below(3) == 0) option.set(codec, option.least + 1 + below(span));
  }
  return nearest_valid(codec);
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
