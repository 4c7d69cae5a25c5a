#include "app/python/binding/binding.h"
#include "core/base/error.h"

namespace kvlens::python {

DType dtype_of(const Array& array) {
  using Code = nb::dlpack::dtype_code;
  const auto code = static_cast<Code>(array.dtype().code);
  if (code == Code::Float && array.itemsize() == 4) return DType::float32;
  if (code == Code::Float && array.itemsize() == 2) return DType::float16;
  if (code == Code::Bfloat) return DType::bfloat16;
  throw InputError("the tensor must be float32, float16 or bfloat16");
}

Device device_of(const Array& array) {
  if (array.device_type() == nb::device::cpu::value) return Device::cpu;
  if (array.device_type() == nb::device::cuda::value) return Device::cuda;
  throw InputError("the tensor must lie on the CPU or on a CUDA device");
}

TensorView view_of(const Array& array) {
  if (array.ndim() != 3 || (array.shape(2) > 1 && array.stride(2) != 1))
    throw InputError("the tensor must have three axes, with neighbouring channels");
  const int64_t* shape = array.shape_ptr();
  return {const_cast<void*>(array.data()), dtype_of(array), device_of(array),
          {shape[0], shape[1], shape[2]},  array.stride(0), array.stride(1)};
}

Floats to_numpy(const TensorView& tensor) {
  const auto [heads, tokens, dim] = tensor.extent;
  auto numbers = std::make_unique<std::vector<float>>(tensor.extent.elements());
  float* const start = numbers->data();
  for (int64_t row = 0; row < heads * tokens; ++row) {
    for (int64_t c = 0; c < dim; ++c)
      start[row * dim + c] = tensor.at(row / tokens, row % tokens, c);
  }
  const nb::capsule owner(numbers.release(), [](void* held) noexcept {
    delete static_cast<std::vector<float>*>(held);
  });
  return {start,
          {static_cast<size_t>(heads), static_cast<size_t>(tokens), static_cast<size_t>(dim)},
          owner};
}

}  // namespace kvlens::python
