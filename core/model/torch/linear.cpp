#include "core/model/torch/linear.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/tensor.h>

#include <cmath>

#include "core/runtime/codec/stages/codes.h"

namespace kvlens {
namespace {

at::Tensor on_device(const StoredTensor& stored, at::Device device) {
  // All cores fill pinned memory, where the driver would stage a mapped file with one.
  return device.is_cuda() ? mapped_tensor(stored).pin_memory().to(device) : mapped_tensor(stored);
}

/// A byte is a power of two, with the bias of float32.
at::Tensor scales_on(const StoredTensor& stored, at::Device device) {
  const at::Tensor scales = on_device(stored, device);
  return scales.is_floating_point() ? scales.to(at::kFloat)
                                    : scales.to(at::kInt).bitwise_left_shift(23).view(at::kFloat);
}

at::Tensor from_fp8(const LinearWeights& stored, at::Device device) {
  const at::Tensor weight = on_device(stored.weight, device).to(at::kFloat);
  at::Tensor scales = scales_on(stored.scales.value(), device);
  for (const int axis : {0, 1}) {
    const at::Tensor indices = at::arange(weight.size(axis), scales.options().dtype(at::kLong));
    scales = scales.index_select(axis, indices.floor_divide(stored.fp8_block[axis]));
  }
  return weight.mul_(scales);
}

/// Each byte holds two E2M1 numbers, the first in its low half.
at::Tensor from_mxfp4(const LinearWeights& stored, at::Device device) {
  std::vector<float> pairs;
  for (int byte = 0; byte < 256; ++byte) {
    for (const int code : {byte & 15, byte >> 4}) pairs.push_back(stages::e2m1_level(code));
  }
  const at::Tensor bytes = on_device(stored.weight, device);
  const at::Tensor levels =
      at::tensor(pairs).to(device).view({-1, 2}).index_select(0, bytes.flatten().to(at::kInt));
  return levels.view({bytes.size(0), -1, kMxfp4Block})
      .mul_(scales_on(stored.scales.value(), device).unsqueeze(-1))
      .flatten(1);
}

}  // namespace

at::Tensor mapped_tensor(const StoredTensor& stored) {
  const SharedBytes data = stored.data();
  return at::from_blob(
      const_cast<char*>(data.bytes.data()), stored.shape, [owner = data.storage](void*) {},
      stored.type == "F8_E4M3" ? at::TensorOptions(at::kFloat8_e4m3fn)
      : stored.type == "U8" || stored.type == "F8_E8M0"
          ? at::TensorOptions(at::kByte)
          : options_for(stored.float_type(), Device::cpu));
}

at::Tensor loaded_tensor(const StoredTensor& stored, at::TensorOptions options) {
  const at::Tensor tensor = on_device(stored, options.device());
  check_finite(tensor, stored);
  return tensor.to(options);
}

at::Tensor embedded_rows(const LinearWeights& table, const at::Tensor& ids,
                         at::TensorOptions options) {
  const at::Tensor rows = mapped_tensor(table.weight).index_select(0, ids.flatten());
  check_finite(rows, table.weight);
  return rows.to(options).unflatten(0, ids.sizes());
}

Linear::Linear(const std::optional<LinearWeights>& stored, at::TensorOptions options) {
  if (!stored) return;
  if (stored->scales) {
    const at::Tensor wide = stored->fp8_block[0] > 0 ? from_fp8(*stored, options.device())
                                                     : from_mxfp4(*stored, options.device());
    check_finite(wide, stored->weight);
    weight = wide.to(options);
  } else {
    weight = loaded_tensor(stored->weight, options);
  }
  if (stored->inputs_first) weight = weight.t().contiguous();
  if (stored->bias) bias = loaded_tensor(*stored->bias, options);
}

}  // namespace kvlens
