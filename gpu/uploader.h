#pragma once

#include <array>
#include <condition_variable>
#include <deque>
#include <future>
#include <thread>

#include "core/base/tensor.h"
#include "gpu/status.h"

namespace kvlens::gpu {

/// Copies from ordinary host memory, on a thread and a stream of its own. The GPU can only fetch
/// from pinned memory, so all cores fill one pinned buffer while it empties the other.
class Uploader {
 public:
  Uploader();

  /// Starts once `writable` has passed, and gives `to` back when the bytes are there.
  std::future<Tensor> send(Tensor from, Tensor to, Event writable);

 private:
  struct Buffer {
    std::shared_ptr<void> memory;
    Event emptied = make_event();
  };

  void copy(const TensorView& from, const TensorView& to);
  void serve(const std::stop_token& stop);

  std::shared_ptr<CUstream_st> stream_;
  std::array<Buffer, 2> buffers_;
  std::mutex mutex_;
  std::condition_variable_any asked_;
  std::deque<std::packaged_task<Tensor()>> tasks_;
  std::jthread thread_;  // one for good, so that it keeps its team of OpenMP threads
};

}  // namespace kvlens::gpu
