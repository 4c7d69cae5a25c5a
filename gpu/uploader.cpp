#include "gpu/uploader.h"

#include <algorithm>

namespace kvlens::gpu {
namespace {

constexpr size_t kBufferBytes = size_t{16} << 20;

}  // namespace

Uploader::Uploader() {
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  stream_.reset(stream, &cudaStreamDestroy);
  for (Buffer& buffer : buffers_) {
    void* memory = nullptr;
    check(cudaMallocHost(&memory, kBufferBytes));
    buffer.memory.reset(memory, &cudaFreeHost);
  }
  thread_ = std::jthread([this](const std::stop_token& stop) { serve(stop); });
}

std::future<Tensor> Uploader::send(Tensor from, Tensor to, Event writable) {
  const std::scoped_lock lock(mutex_);
  asked_.notify_one();
  return tasks_
      .emplace_back([this, from = std::move(from), to = std::move(to),
                     after = std::move(writable)]() mutable {
        check(cudaStreamWaitEvent(stream_.get(), after.get()));
        copy(from, to);
        return std::move(to);
      })
      .get_future();
}

void Uploader::serve(const std::stop_token& stop) {
  for (std::unique_lock lock(mutex_); asked_.wait(lock, stop, [&] { return !tasks_.empty(); });
       lock.lock()) {
    std::packaged_task<Tensor()> task = std::move(tasks_.front());
    tasks_.pop_front();
    lock.unlock();
    task();
  }
}

void Uploader::copy(const TensorView& from, const TensorView& to) {
  for (size_t start = 0; start < from.bytes(); start += kBufferBytes) {
    const Buffer& buffer = buffers_[start / kBufferBytes % buffers_.size()];
    const size_t bytes = std::min(kBufferBytes, from.bytes() - start);
    check(cudaEventSynchronize(buffer.emptied.get()));
    copy_on_all_cores(from.vector(0, 0) + start, bytes, static_cast<uint8_t*>(buffer.memory.get()));
    check(cudaMemcpyAsync(to.vector(0, 0) + start, buffer.memory.get(), bytes,
                          cudaMemcpyHostToDevice, stream_.get()));
    check(cudaEventRecord(buffer.emptied.get(), stream_.get()));
  }
  check(cudaStreamSynchronize(stream_.get()));
}

}  // namespace kvlens::gpu
