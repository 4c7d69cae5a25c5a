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
}

void Uploader::copy(const TensorView& from, const TensorView& to, cudaEvent_t writable) {
  const std::scoped_lock lock(mutex_);
  check(cudaStreamWaitEvent(stream_.get(), writable));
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
