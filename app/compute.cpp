#include "app/compute.h"

#include "core/base/error.h"
#include "core/model/forward/forward.h"
#include "core/runtime/backend/cpu/cpu_backend.h"
#include "gpu/cuda_backend.h"

namespace kvlens {

Compute choose_compute(DeviceChoice choice) {
  if (choice == DeviceChoice::cpu)
    return {make_cpu_backend(), Device::cpu, "--device cpu was given"};
  try {
    std::shared_ptr<Backend> backend = make_cuda_backend();
    if (const auto problem = forward_cuda_problem()) return {backend, Device::cpu, *problem};
    return {backend, Device::cuda, ""};
  } catch (const CudaUnavailable& reason) {
    if (choice == DeviceChoice::cuda) throw InputError("--device cuda: {}", reason.what());
    return {make_cpu_backend(), Device::cpu, reason.what()};
  }
}

std::shared_ptr<Backend> make_backend(Device device) {
  return device == Device::cuda ? make_cuda_backend() : make_cpu_backend();
}

}  // namespace kvlens
