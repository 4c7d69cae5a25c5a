#pragma once

#include "core/model/gguf/config_draft.h"

namespace kvlens {

/// How one of llama.cpp's architectures differs from plain attention with llama.cpp's usual keys.
/// Its tensors' names follow from the family.
struct GgufArchitecture {
  std::string_view name;
  std::string_view model_type;
  /// Reads the keys that are its own, and sets what llama.cpp hard-codes. It runs last.
  void (*describe)(ConfigDraft&) = nullptr;
  int window_period = 0;  ///< all layers slide but every so many, unless the header lists them
  /// The converter moved each RoPE pair of a head, rows i and i + dim/2, to rows 2i and 2i + 1.
  bool pairs_are_adjacent = false;
  bool lists_kv_heads = false;  ///< they may differ by layer, as `describe` will read them
};

/// Null for one that is not known.
const GgufArchitecture* gguf_architecture(std::string_view name);
/// Those among the known ones that are sized, but not run.
std::span<const GgufArchitecture> sized_gguf_architectures();

}  // namespace kvlens
