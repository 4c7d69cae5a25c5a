#include "core/model/formats/linear_weights.h"

namespace kvlens {

ScaleType scale_type_of(const StoredTensor& scales) {
  if (scales.type == "U8" || scales.type == "F8_E8M0") return ScaleType::e8m0;
  if (scales.type == "F8_E4M3") return ScaleType::e4m3;
  const DType type = scales.float_type();
  return type == DType::float32   ? ScaleType::f32
         : type == DType::float16 ? ScaleType::f16
                                  : ScaleType::bf16;
}

LinearWeights entry_of(LinearWeights stack, int64_t index) {
  const auto select = [&](StoredTensor& tensor) {
    tensor = tensor[tensor.shape[0] == 1 ? 0 : index];
  };
  const auto select_if_there = [&](std::optional<StoredTensor>& tensor) {
    if (tensor) select(*tensor);
  };
  select(stack.weight);
  select_if_there(stack.input_scales);
  select_if_there(stack.bias);
  if (stack.scales) {
    select(stack.scales->values);
    select_if_there(stack.scales->zeros);
    select_if_there(stack.scales->groups);
    select_if_there(stack.scales->tensor_scale);
  }
  return stack;
}

}  // namespace kvlens
