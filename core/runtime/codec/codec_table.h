#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "core/runtime/codec/codec.h"

namespace kvlens {

struct NamedCodec {
  std::string name;
  Codec codec;
};

/// Every codec that has a name. Tests walk this table on both backends.
std::span<const NamedCodec> codec_table();

std::optional<Codec> find_codec(std::string_view name);

/// The codec's name in the table, or else a short list of its stages.
std::string label_of(const Codec& codec);

}  // namespace kvlens
