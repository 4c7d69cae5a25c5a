#pragma once

#include <string>

#include "core/runtime/codec/codec.h"

namespace kvlens {

/// One optional setting of a `Codec`. The preset format, the labels and the editor all read this,
/// so they need no change for a new one.
struct CodecOption : OptionSpec {
  OptionField<Codec> field;
  std::function<bool(const Codec&)> applies;

  double get(const Codec& codec) const { return field.get(codec); }
  void set(Codec& codec, double value) const { field.set(codec, value); }
  bool is_set(const Codec& codec) const { return get(codec) != get({}); }
  /// The value as a preset spells it.
  std::string text(const Codec& codec) const;
};

/// Those of the transforms, and then the quantizer's. Whether an option applies depends only on
/// those before it.
std::span<const CodecOption> codec_options();

}  // namespace kvlens
