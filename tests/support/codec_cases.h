#pragma once

#include <vector>

#include "core/codec/codec_table.h"

namespace kvlens::test {

/// Every lossy codec of the table, and a few with their rotation changed.
inline std::vector<Codec> lossy_codecs() {
  std::vector<Codec> codecs;
  for (const NamedCodec& named : codec_table()) {
    if (!named.codec.is_lossy()) continue;
    codecs.push_back(named.codec);
    if (named.codec.bits != 3 && named.codec.bits != 8) continue;
    Codec changed = named.codec;
    changed.rotation = changed.rotation == Rotation::none ? Rotation::hadamard : Rotation::none;
    codecs.push_back(changed);
    changed.rotation = Rotation::hadamard;
    changed.sign_seed = 7;
    codecs.push_back(changed);
  }
  return codecs;
}

/// One lane and all 32, whole and ragged registers, and codes that end within a byte.
inline const std::vector<int> kHeadSizes{5, 16, 32, 64, 80, 100, 128, 256, 576, 1024};

}  // namespace kvlens::test
