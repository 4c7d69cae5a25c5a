#pragma once

#include <span>
#include <string>
#include <string_view>

#include "core/runtime/codec/codec.h"

namespace kvlens {

/// One optional field of `Codec`. The preset format, the labels and the editor all read this, so
/// they need no change for a new one. Every value travels as a double: a choice by its index.
struct CodecOption {
  enum class Kind { flag, whole, real, choice };
  struct Access {
    Kind kind;
    double (*get)(const Codec&);
    void (*set)(Codec&, double);
  };

  std::string_view key;
  std::string_view help;
  Access access;
  bool (*applies)(const Codec&);
  std::string_view needs;  ///< `applies`, in words
  double least = 0;
  double most = 1;
  std::span<const std::string_view> choices{};

  double get(const Codec& codec) const { return access.get(codec); }
  void set(Codec& codec, double value) const { access.set(codec, value); }
  bool is_set(const Codec& codec) const { return get(codec) != get({}); }
  /// The value as a preset spells it.
  std::string text(const Codec& codec) const;
};

/// Whether an option applies depends only on those before it.
std::span<const CodecOption> codec_options();

}  // namespace kvlens
