#include "core/runtime/codec/transforms/moments.h"

#include <algorithm>

namespace kvlens {

void Moments::add(const TensorView& tensor, int64_t first_token) {
  const int64_t group = tensor.extent.heads / heads_;
  const int64_t dim = tensor.extent.dim;
  for (int64_t head = 0; head < tensor.extent.heads; ++head) {
    for (int64_t token = first_token; token < tensor.extent.tokens; ++token) {
      for (int64_t c = 0; c < dim; ++c) {
        const double value = tensor.at(head, token, c);
        sums_[head / group * dim + c] += value;
        squares_[head / group * dim + c] += value * value;
      }
    }
  }
  count_ += static_cast<double>(group * (tensor.extent.tokens - first_token));
}

double Moments::energy(size_t i, bool centred) const {
  return count_ == 0 ? 0 : std::max(squares_[i] / count_ - (centred ? mean(i) * mean(i) : 0), 0.0);
}

}  // namespace kvlens
