#pragma once

#include <array>
#include <mutex>

#include "core/base/tensor.h"
#include "gpu/status.h"

namespace kvlens::gpu {

/// Copies from ordinary host memory on a stream of its own. The GPU can only fetch from pinned
/// memory, so all cores fill one pinned buffer while it empties the other.
class Uploader {
 public:
  Uploader();

  /// Starts once `writable` has passed, and returns when the bytes are there. Threads take turns.
  void copy(const TensorView& from, const TensorView& to, cudaEvent_t writable);

 private:
  struct Buffer {
    std::shared_ptr<void> memory;
    Event emptied = make_event();
  };

  std::mutex mutex_;
  std::shared_ptr<CUstream_st> stream_;
  std::array<Buffer, 2> buffers_;
};

}  // namespace kvlens::gpu
