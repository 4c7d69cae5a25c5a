#pragma once

#include <string_view>
#include <vector>

#include "core/base/safetensors.h"

namespace kvlens {

/// A tensor type of GGUF. Each row of a tensor is a whole number of blocks. A `StoredTensor` of
/// such a type has its `name` as `type`, and its shape counts numbers, with the row last.
struct GgmlType {
  uint32_t id;
  std::string_view name;  ///< "Q4_K"; the float types are spelled as in safetensors
  int block_values;
  int block_bytes;
};

/// Null for a type that is not known.
const GgmlType* ggml_type(uint32_t id);
const GgmlType* ggml_type(std::string_view name);

/// The numbers of a tensor of any such type, on the host.
std::vector<float> ggml_values(const StoredTensor& tensor);

}  // namespace kvlens
