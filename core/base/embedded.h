#pragma once

#include <algorithm>
#include <span>
#include <string_view>

namespace kvlens {

/// A file that the build placed inside the program, so that it runs from anywhere.
struct EmbeddedFile {
  std::string_view name;
  std::string_view bytes;
};

// Each is defined by a `kvlens_embed` call in a CMakeLists.txt.
std::span<const EmbeddedFile> embedded_presets();
std::span<const EmbeddedFile> embedded_gpus();
std::span<const EmbeddedFile> embedded_vllm_speeds();
std::span<const EmbeddedFile> embedded_texts();
std::span<const EmbeddedFile> embedded_captures();
std::span<const EmbeddedFile> embedded_icons();

/// By its path in the source tree, which must be among `embedded_texts`.
inline std::string_view embedded_text(std::string_view name) {
  return std::ranges::find(embedded_texts(), name, &EmbeddedFile::name)->bytes;
}

}  // namespace kvlens
