#include "core/model/capture/capture.h"

namespace kvlens {

std::vector<int64_t> Capture::text_identity() const {
  if (!token_ids.empty() || layers.empty()) return token_ids;
  const Tensor& values = layers.front().cache.value;
  std::vector<int64_t> bits;
  for (int64_t token = 0; values.device == Device::cpu && token < values.extent.tokens; ++token)
    bits.push_back(bits_of(values.at(0, token, 0)));
  return bits;
}

}  // namespace kvlens
