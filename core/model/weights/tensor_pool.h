#pragma once

#include "core/model/config/weight_quantization.h"
#include "core/model/formats/linear_weights.h"
#include "core/model/weights/weight_files.h"

namespace kvlens {

/// The sizes of a linear layer, or of `stacked` of them in one tensor.
struct LinearShape {
  int64_t inputs;
  int64_t outputs;
  bool has_bias = false;
  bool inputs_first = false;
  int64_t stacked = 0;
};

/// Hands out each of a checkpoint's tensors once, so that what the decoder does not use is left
/// over. Each is checked against the shape that the config implies. It leaves out attention's
/// extras.
class TensorPool {
 public:
  TensorPool(const std::filesystem::path& weights, const WeightQuantization& quantization);

  const Tensors& remaining() const { return tensors_; }
  /// Of the projections that were handed out so far.
  int64_t parameters() const { return parameters_; }

  StoredTensor floats(const std::string& name, const std::vector<int64_t>& shape);
  /// Its weight may be floats, FP8 in blocks, or MXFP4.
  LinearWeights projection(const std::string& weight_name, const std::string& bias_name,
                           const LinearShape& shape);

 private:
  StoredTensor take(const std::string& name, const std::vector<int64_t>& shape,
                    std::string_view type = {});

  std::string folder_;
  std::array<int64_t, 2> fp8_block_;
  Tensors tensors_;
  int64_t parameters_ = 0;
};

}  // namespace kvlens
