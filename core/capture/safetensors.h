#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "core/base/files.h"
#include "core/base/tensor.h"

namespace kvlens {

/// A tensor as a safetensors file holds it.
struct StoredTensor {
  std::string origin;  ///< the file, for messages
  std::string name;
  std::string type;  ///< as the format spells it: "BF16"
  std::vector<int64_t> shape;
  SharedBytes data;

  /// Throws unless the type is F32, F16 or BF16.
  DType float_type() const;
  /// The data at an address that suits its type. The format promises none, so this may copy.
  SharedBytes aligned() const;
  [[noreturn]] void fail(std::string_view problem) const;
};

struct Safetensors {
  std::map<std::string, StoredTensor> tensors;
  std::map<std::string, std::string> metadata;
};

/// Checks the header against the bytes; the tensors keep pointing into them.
Safetensors read_safetensors(const SharedBytes& file, const std::string& origin);
void write_safetensors(const std::filesystem::path& path, const Safetensors& content);

/// A dense host tensor, ready to be written.
StoredTensor stored_tensor(const Tensor& tensor);

std::string safetensors_type(DType dtype);
std::string shape_text(std::span<const int64_t> shape);

}  // namespace kvlens
