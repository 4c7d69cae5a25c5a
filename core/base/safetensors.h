#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "core/base/files.h"
#include "core/base/output.h"
#include "core/base/tensor.h"

namespace kvlens {

/// Gives `count` bytes from `offset` on. A file's are mapped only while they are held.
using ByteSource = std::function<SharedBytes(size_t offset, size_t count)>;

/// A tensor as a safetensors file holds it.
struct StoredTensor {
  std::string origin;  ///< the file, for messages
  std::string name;
  std::string type;  ///< as the format spells it: "BF16"
  std::vector<int64_t> shape;
  std::shared_ptr<const ByteSource> source;
  size_t offset = 0;
  size_t size = 0;

  /// Throws unless the type is F32, F16 or BF16.
  DType float_type() const;
  /// At an address that suits the type. The format promises none, so this may copy.
  SharedBytes data() const;
  /// One entry of the first axis.
  StoredTensor operator[](int64_t index) const;
  [[noreturn]] void fail(std::string_view problem) const;
};

using Tensors = std::map<std::string, StoredTensor>;

constexpr const char* kPickleAdvice =
    "Pickle files can run code, so they are not read. To convert a checkpoint that you trust, "
    "run in Python: transformers.AutoModelForCausalLM.from_pretrained(OLD).save_pretrained(NEW)";

struct Safetensors {
  Tensors tensors;
  std::map<std::string, std::string> metadata;
};

/// Checks the header against the bytes; the tensors keep pointing into them.
Safetensors read_safetensors(const SharedBytes& file, const std::string& origin);
/// The same, having read only the header.
Safetensors read_safetensors(const std::filesystem::path& path);
void write_safetensors(const Output& output, const Safetensors& content,
                       const Progress& progress = {});
/// What that would write.
std::string safetensors_bytes(const Safetensors& content);

/// Dense host memory, ready to be written.
StoredTensor stored_tensor(DType dtype, std::vector<int64_t> shape, const SharedBytes& data);
StoredTensor stored_tensor(const Tensor& tensor);

std::string safetensors_type(DType dtype);
std::string shape_text(std::span<const int64_t> shape);

}  // namespace kvlens
