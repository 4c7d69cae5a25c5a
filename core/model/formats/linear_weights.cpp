#include "core/model/formats/linear_weights.h"

namespace kvlens {

LinearWeights entry_of(LinearWeights stack, int64_t index) {
  stack.weight = stack.weight[index];
  if (stack.bias) stack.bias = (*stack.bias)[index];
  if (stack.scales) stack.scales = (*stack.scales)[index];
  return stack;
}

}  // namespace kvlens
