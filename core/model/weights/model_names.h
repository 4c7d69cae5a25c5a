#pragma once

// How people and llama.cpp name models. Nothing here reads a file.

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/base/model_shape.h"

namespace kvlens {

struct HubName {
  std::string repository;  ///< "owner/model"
  std::string tag{};       ///< picks a GGUF: "Q4_K_M", or a file's name; may be empty
};

/// Takes "owner/model:TAG", Ollama's "hf.co/owner/model:TAG", and the address of a repository's
/// page or of a GGUF in it. The tag "latest" is none.
std::optional<HubName> parse_hub_name(std::string_view text);

/// Without its folder, its ending, or the number of its split.
std::string gguf_stem(std::string_view file);

/// Whether this is a model's GGUF or its first split, and not a projector, a draft model or an
/// importance matrix.
bool is_main_gguf(std::string_view file);

/// llama.cpp's choice among a repository's files: the first that has the tag as a whole word, in
/// any case. With no tag, that is Q4_K_M, or else Q8_0, or else the first model.
std::optional<std::string> choose_gguf(std::span<const std::string> files, std::string_view tag);

/// A tag by which llama.cpp chooses `file`: `wanted` if that does, or else its quantization, or
/// else its whole name.
std::string tag_of(const std::string& file, std::span<const std::string> files,
                   std::string_view wanted = {});

/// For titles. A GGUF's name is followed by its quantization, unless it has that already.
std::string provenance_name(const ModelShape& shape);

}  // namespace kvlens
