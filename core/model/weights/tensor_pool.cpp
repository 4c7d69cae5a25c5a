#include "core/model/weights/tensor_pool.h"

#include "core/base/error.h"
#include "core/model/formats/ggml_types.h"

namespace kvlens {
namespace {

/// The reader of safetensors checks only the types that it knows.
void check_size(const StoredTensor& tensor) {
  const GgmlType* type = ggml_type(tensor.type);
  if (type == nullptr) return;
  double values = 1;  // cannot overflow, and is exact wherever it could match a size
  for (const int64_t size : tensor.shape) values *= static_cast<double>(size);
  if ((!tensor.shape.empty() && tensor.shape.back() % type->block_values != 0) ||
      values / type->block_values * type->block_bytes != static_cast<double>(tensor.size)) {
    tensor.fail(fmt::format("{} bytes is the wrong size for a {} tensor of shape {}", tensor.size,
                            tensor.type, shape_text(tensor.shape)));
  }
}

}  // namespace

TensorPool::TensorPool(const std::filesystem::path& weights, WeightQuantization quantization)
    : path_(weights), quantization_(std::move(quantization)), tensors_(read_weights(weights)) {
  std::erase_if(tensors_, [](const auto& entry) { return is_attention_extra(entry.first); });
}

const StoredTensor& TensorPool::at(const std::string& name) const {
  const auto found = tensors_.find(name);
  if (found == tensors_.end())
    throw InputError("{}: the checkpoint has no tensor {}", path_.string(),
                     name_in_file(path_, name));
  return found->second;
}

StoredTensor TensorPool::take(const std::string& name, const std::vector<int64_t>& shape,
                              std::string_view type) {
  const StoredTensor& tensor = at(name);
  if (!type.empty() && tensor.type != type)
    tensor.fail(fmt::format("its dtype is {}, not {}", tensor.type, type));
  if (tensor.shape != shape) {
    tensor.fail(fmt::format("its shape is {}, but {} implies {}", shape_text(tensor.shape),
                            settings_of(path_), shape_text(shape)));
  }
  check_size(tensor);
  return std::move(tensors_.extract(name).mapped());
}

StoredTensor TensorPool::floats(const std::string& name, const std::vector<int64_t>& shape) {
  at(name).float_type();
  return take(name, shape);
}

}  // namespace kvlens
