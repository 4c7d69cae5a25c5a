#include "core/model/torch/norm.h"

#include <ATen/ops/layer_norm.h>
#include <ATen/ops/rms_norm.h>

#include "core/model/torch/linear.h"

namespace kvlens {

Norm::Norm(const std::optional<NormWeights>& stored, const DecoderConfig& config,
           at::TensorOptions options)
    : epsilon(config.epsilon) {
  if (!stored) return;
  weight_ = config.norm == NormKind::zero_centred_rms
                ? loaded_tensor(stored->weight, options.dtype(at::kFloat)).add(1)
                : loaded_tensor(stored->weight, options);
  if (stored->bias) bias_ = loaded_tensor(*stored->bias, options);
}

at::Tensor Norm::operator()(const at::Tensor& x) const {
  if (!weight_.defined()) return x;
  if (bias_.defined()) return at::layer_norm(spare(x), {x.size(-1)}, weight_, bias_, epsilon);
  return at::rms_norm(spare(x).to(weight_.scalar_type()), {x.size(-1)}, weight_, epsilon)
      .to(x.scalar_type());
}

at::Tensor rms_normalized(const at::Tensor& x, double epsilon) {
  return at::rms_norm(spare(x), {x.size(-1)}, std::nullopt, epsilon);
}

}  // namespace kvlens
