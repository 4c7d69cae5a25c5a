#include "core/model/weights/tensor_pool.h"

#include "core/base/error.h"

namespace kvlens {

TensorPool::TensorPool(const std::filesystem::path& weights, const WeightQuantization& quantization)
    : folder_(weights), fp8_block_(quantization.fp8_block), tensors_(read_weights(weights)) {
  std::erase_if(tensors_, [](const auto& entry) { return is_attention_extra(entry.first); });
}

StoredTensor TensorPool::take(const std::string& name, const std::vector<int64_t>& shape,
                              std::string_view type) {
  auto found = tensors_.extract(name);
  if (!found) throw InputError("{}: the checkpoint has no tensor {}", folder_, name);
  const StoredTensor& tensor = found.mapped();
  if (!type.empty() && tensor.type != type)
    tensor.fail(fmt::format("its dtype is {}, not {}", tensor.type, type));
  if (tensor.shape != shape) {
    tensor.fail(fmt::format("its shape is {}, but config.json implies {}", shape_text(tensor.shape),
                            shape_text(shape)));
  }
  return tensor;
}

StoredTensor TensorPool::floats(const std::string& name, const std::vector<int64_t>& shape) {
  if (tensors_.contains(name)) tensors_.at(name).float_type();
  return take(name, shape);
}

LinearWeights TensorPool::projection(const std::string& weight_name, const std::string& bias_name,
                                     const LinearShape& shape) {
  const auto stacked = [&](std::vector<int64_t> sizes) {
    if (shape.stacked > 0) sizes.insert(sizes.begin(), shape.stacked);
    return sizes;
  };
  const int64_t rows = shape.inputs_first ? shape.inputs : shape.outputs;
  const int64_t columns = shape.inputs_first ? shape.outputs : shape.inputs;
  LinearWeights projection{.weight = {}, .inputs_first = shape.inputs_first};
  if (tensors_.contains(weight_name + "_blocks") && shape.inputs % kMxfp4Block == 0) {
    const int64_t blocks = shape.inputs / kMxfp4Block;
    projection.weight =
        take(weight_name + "_blocks", stacked({shape.outputs, blocks, kMxfp4Block / 2}), "U8");
    projection.scales = take(weight_name + "_scales", stacked({shape.outputs, blocks}), "U8");
    projection.inputs_first = false;
  } else if (fp8_block_[0] > 0 && tensors_.contains(weight_name) &&
             tensors_.at(weight_name).type == "F8_E4M3") {
    projection.weight = take(weight_name, stacked({rows, columns}));
    projection.fp8_block = fp8_block_;
    projection.scales =
        take(weight_name + "_scale_inv",
             stacked({ceil_div(rows, fp8_block_[0]), ceil_div(columns, fp8_block_[1])}));
    if (projection.scales->type != "U8" && projection.scales->type != "F8_E8M0")
      projection.scales->float_type();
  } else {
    projection.weight = floats(weight_name, stacked({rows, columns}));
  }
  if (shape.has_bias) projection.bias = floats(bias_name, stacked({shape.outputs}));
  parameters_ += std::max<int64_t>(shape.stacked, 1) * rows * columns;
  return projection;
}

}  // namespace kvlens
