#pragma once

#include <filesystem>

#include "core/base/json.h"
#include "core/base/safetensors.h"

namespace kvlens {

/// A GGUF as llama.cpp names its parts. Only headers have been read.
struct GgufFile {
  Json metadata;    ///< one object, by whole keys such as "llama.block_count"
  Tensors tensors;  ///< of all its splits
};

/// By its first four bytes.
bool is_gguf(const std::filesystem::path& file);
/// Any one of a model's splits stands for all of them.
GgufFile read_gguf(const std::filesystem::path& file);

}  // namespace kvlens
