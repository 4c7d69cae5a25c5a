#pragma once

#include <memory>
#include <stdexcept>

#include "core/runtime/backend/cpu/cpu_backend.h"

struct CUstream_st;

namespace kvlens {

/// CUDA cannot be used here. The message says why, in words for the user.
class CudaUnavailable : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// A backend on the current GPU, or `CudaUnavailable`. The default stream is LibTorch's too,
/// so their work stays in order.
std::unique_ptr<Backend> make_cuda_backend(CUstream_st* stream = nullptr);

/// A backend of its own, which nothing else uses.
inline std::unique_ptr<Backend> make_backend(Device device) {
  return device == Device::cuda ? make_cuda_backend() : make_cpu_backend();
}

}  // namespace kvlens
