#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "core/base/json.h"
#include "core/base/safetensors.h"

namespace kvlens {

/// A GGUF as llama.cpp names its parts. Only headers have been read.
struct GgufFile {
  /// One object, by whole keys such as "llama.block_count". It leaves out `lists`.
  Json metadata;
  Tensors tensors;  ///< of all its splits that are here; a shape has the row last
  /// The tokenizer's lists, and any other long ones, still as the file holds them. Each has one
  /// axis. Read them with `texts` or `numbers`.
  Tensors lists{};
  std::string origin{};  ///< the file, or the first split
  /// Why the weights cannot be read, as a whole message: the file stops short, say. Empty if they
  /// can. Sizing does not need them.
  std::string weights_problem{};
  bool lacks_splits = false;  ///< if so, `tensors` is not the whole list

  /// Empty if there is no such list. Texts are raw bytes, which need not be UTF-8.
  std::vector<std::string> texts(const std::string& key) const;
  std::vector<double> numbers(const std::string& key) const;

  std::string architecture() const { return metadata["general.architecture"].text(); }
  /// As llama-quantize names it, such as "Q4_K_M"; "GGUF" if the file does not tell.
  std::string quantization() const;
};

/// By its first four bytes. False for a folder, or a file that cannot be read.
bool is_gguf(const std::filesystem::path& file);

/// The names of all splits, first to last, if this one ends like "-00002-of-00003.gguf". Otherwise
/// only itself. They need not exist.
std::vector<std::filesystem::path> gguf_splits(const std::filesystem::path& file);

/// Any one of a model's splits stands for all of them. Throws `InputError` if a header is broken,
/// or is not that of a language model: a projector's, an adapter's or an embedding model's, say.
GgufFile read_gguf(const std::filesystem::path& file);
/// The same for a file without splits, whose tensors keep pointing into its bytes.
GgufFile read_gguf(const SharedBytes& file, const std::string& origin);

}  // namespace kvlens
