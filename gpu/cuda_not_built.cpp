#include "gpu/cuda_backend.h"

namespace kvlens {

std::unique_ptr<Backend> make_cuda_backend(CUstream_st* /*stream*/) {
  throw CudaUnavailable(
      "built without CUDA; ./run adds it when it finds an NVIDIA driver, and pip when it finds "
      "nvcc");
}

}  // namespace kvlens
