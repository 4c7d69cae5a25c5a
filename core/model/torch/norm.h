#pragma once

#include "core/model/torch/operations.h"

namespace kvlens {

/// RMSNorm, y = w · x / sqrt(mean(x²) + epsilon), or LayerNorm.
class Norm {
 public:
  Norm() = default;
  /// With nothing stored, it passes its input on.
  Norm(const std::optional<NormWeights>& stored, const DecoderConfig& config,
       at::TensorOptions options);

  at::Tensor operator()(const at::Tensor& x) const;

  double epsilon = 0;

 private:
  at::Tensor weight_;
  at::Tensor bias_;  // only LayerNorm has one
};

/// RMSNorm with no weight.
at::Tensor rms_normalized(const at::Tensor& x, double epsilon);

}  // namespace kvlens
