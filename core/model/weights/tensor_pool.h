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
  bool inputs_first = false;  ///< its unquantized weight is [inputs, outputs]
  int64_t stacked = 0;
};

/// Hands out each of a checkpoint's tensors once, so that what the decoder does not use is left
/// over. Each is checked against the shape that the config implies. It leaves out attention's
/// extras.
class TensorPool {
 public:
  TensorPool(const std::filesystem::path& weights, WeightQuantization quantization);

  const Tensors& remaining() const { return tensors_; }
  /// Of the projections that were handed out so far.
  int64_t parameters() const { return parameters_; }

  StoredTensor floats(const std::string& name, const std::vector<int64_t>& shape);
  /// In any format. `weight_name` is what its weight would be called if it were not quantized.
  LinearWeights projection(const std::string& weight_name, const std::string& bias_name,
                           const LinearShape& shape);
  bool has_projection(const std::string& weight_name) const;

 private:
  class ProjectionReader;

  /// Throws `InputError` if it is not there.
  const StoredTensor& at(const std::string& name) const;
  StoredTensor take(const std::string& name, const std::vector<int64_t>& shape,
                    std::string_view type = {});

  std::filesystem::path path_;
  WeightQuantization quantization_;
  Tensors tensors_;
  int64_t parameters_ = 0;
};

}  // namespace kvlens
