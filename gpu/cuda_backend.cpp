#include "gpu/cuda_backend.h"

#include <fmt/core.h>

#include <algorithm>
#include <atomic>

#include "gpu/kernels/launch.h"
#include "gpu/uploader.h"

namespace kvlens {
namespace {

using gpu::check;
using gpu::current_device;
using gpu::Event;
using gpu::make_event;

/// The name of the GPU, once it is known to run our kernels.
std::string usable_device_name() {
  int driver = 0;
  cudaDriverGetVersion(&driver);
  if (driver == 0) throw CudaUnavailable("no NVIDIA driver was found");
  cudaDeviceProp properties{};
  const cudaError_t status = cudaGetDeviceProperties(&properties, current_device());
  if (status == cudaErrorInsufficientDriver) {
    throw CudaUnavailable(fmt::format("the NVIDIA driver supports CUDA {}, but CUDA {} is needed",
                                      driver / 1000, CUDART_VERSION / 1000));
  }
  if (status != cudaSuccess) throw CudaUnavailable(cudaGetErrorString(status));
  if (const cudaError_t image = gpu::check_kernel_image(); image != cudaSuccess) {
    throw CudaUnavailable(fmt::format("the kernels cannot run on the {} (sm_{}{}): {}",
                                      properties.name, properties.major, properties.minor,
                                      cudaGetErrorString(image)));
  }
  return properties.name;
}

/// Has the pool keep some freed memory beyond what is in use, as asking the driver again takes
/// milliseconds. The rest goes back, for LibTorch.
void note_in_use(cudaMemPool_t pool, int64_t more_bytes) {
  static std::atomic<int64_t> in_use = 0;
  uint64_t kept = (in_use += more_bytes) + (int64_t{2} << 30);
  cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &kept);
}

/// One family of kernels for codecs.
struct CodecKernels {
  decltype(&gpu::launch_staged_encode) encode;
  decltype(&gpu::launch_staged_decode) decode;
  decltype(&gpu::staged_partial_count) partial_count;
  decltype(&gpu::launch_staged_sweep) sweep;
};

bool runs_in_strips(const FittedCodec& codec) {
  return !codec.staged_only && gpu::strips_support(codec);
}

bool runs_in_trellis_kernels(const FittedCodec& codec, const TensorView& packed = {}) {
  const auto bytes =
      reinterpret_cast<intptr_t>(packed.data) | packed.head_stride | packed.token_stride;
  return gpu::CodingWords::supports(codec) && bytes % 2 == 0;
}

CodecKernels kernels_for(const FittedCodec& codec, const TensorView& packed = {}) {
  if (runs_in_trellis_kernels(codec, packed)) {
    return {gpu::launch_trellis_encode, gpu::launch_trellis_decode, gpu::trellis_partial_count,
            gpu::launch_trellis_sweep};
  }
  if (runs_in_strips(codec)) {
    return {gpu::launch_strip_encode, gpu::launch_strip_decode, gpu::strip_partial_count,
            gpu::launch_strip_sweep};
  }
  return {gpu::launch_staged_encode, gpu::launch_staged_decode, gpu::staged_partial_count,
          gpu::launch_staged_sweep};
}

class CudaBackend final : public Backend {
 public:
  explicit CudaBackend(cudaStream_t stream) : stream_(stream), name_(usable_device_name()) {
    check(cudaDeviceGetDefaultMemPool(&pool_, current_device()));
  }

  Device device() const override { return Device::cuda; }
  std::string device_name() const override { return name_; }

  int64_t memory_at_hand() const override {
    size_t free = 0;
    size_t total = 0;
    check(cudaMemGetInfo(&free, &total));
    uint64_t reserved = 0;
    uint64_t used = 0;
    check(cudaMemPoolGetAttribute(pool_, cudaMemPoolAttrReservedMemCurrent, &reserved));
    check(cudaMemPoolGetAttribute(pool_, cudaMemPoolAttrUsedMemCurrent, &used));
    return static_cast<int64_t>(free + reserved - used);
  }

  Tensor allocate(DType dtype, Extent extent) override {
    const auto memory = buffer<uint8_t>(extent.elements() * size_of(dtype));
    return {TensorView::dense(memory.get(), dtype, extent, Device::cuda), memory};
  }

  void copy(const TensorView& from, const TensorView& to) override {
    check_copy(from, to);
    if (to.device == Device::cpu) return fetch(from.data, from.bytes(), to.data);
    check(cudaMemcpyAsync(to.data, from.data, from.bytes(), cudaMemcpyDefault, stream_));
  }

  std::future<Tensor> send_ahead(const Tensor& tensor) override {
    if (tensor.device == Device::cuda) return Backend::send_ahead(tensor);
    if (!uploader_) uploader_.emplace();
    Tensor moved = allocate(tensor.dtype, tensor.extent);
    check_copy(tensor, moved);
    Event allocated = make_event();
    check(cudaEventRecord(allocated.get(), stream_));
    return uploader_->send(tensor, std::move(moved), std::move(allocated));
  }

  bool has_fused_kernels(const FittedCodec& codec) const override {
    return runs_in_strips(codec) || runs_in_trellis_kernels(codec);
  }

  void load(const FittedCodec& codec) override {
    codecs_.for_coding(&codec);
    codecs_.for_attention(&codec);
  }

  void encode(const FittedCodec& codec, const TensorView& from, const TensorView& to) override {
    check_operands(codec, from, to);
    check(kernels_for(codec, to).encode(loaded(codec), from, to, stream_));
  }

  void decode(const FittedCodec& codec, const TensorView& from, const TensorView& to) override {
    check_operands(codec, to, from);
    check(kernels_for(codec, from).decode(loaded(codec), from, to, stream_));
  }

  std::vector<HeadSums> sweep(const FittedCodec& codec, std::span<const TensorView> tensors,
                              TokenRange quantized) override {
    check_operands(codec, tensors);
    const CodecKernels kernels = kernels_for(codec);
    const Extent extent = tensors.front().extent;
    const int64_t count = std::ssize(tensors);
    const auto sums = buffer<HeadSums>(count * extent.heads);
    const auto partials = buffer<HeadSums>(std::min<int64_t>(count, gpu::kMaxSweepTensors) *
                                           kernels.partial_count(codec.stages, extent));
    for (int64_t first = 0; first < count; first += gpu::kMaxSweepTensors) {
      const auto batch =
          tensors.subspan(first, std::min<int64_t>(count - first, gpu::kMaxSweepTensors));
      check(kernels.sweep(loaded(codec), batch, quantized, partials.get(),
                          sums.get() + first * extent.heads, stream_));
    }
    return download(sums.get(), count * extent.heads);
  }

  std::vector<HeadSums> compare(const TensorView& exact, const TensorView& decoded,
                                TokenRange quantized) override {
    check_operands(exact, decoded);
    const auto sums = buffer<HeadSums>(exact.extent.heads);
    const auto partials = buffer<HeadSums>(gpu::staged_partial_count({}, exact.extent));
    check(gpu::launch_compare(exact, decoded, quantized, partials.get(), sums.get(), stream_));
    return download(sums.get(), exact.extent.heads);
  }

  std::vector<QueryError> attention_error(const AttentionProblem& problem) override {
    check_operands(problem);
    const int64_t count = problem.queries.extent.heads * problem.queries.extent.tokens;
    const auto results = buffer<QueryError>(count);
    const auto scratch = buffer<float>(gpu::attention_scratch_floats(problem));
    const auto positions = upload(problem.positions);
    const auto sinks = problem.sinks.empty() ? nullptr : upload(problem.sinks);
    check(gpu::launch_attention_error(problem, positions.get(), sinks.get(), scratch.get(),
                                      results.get(), stream_));
    return download(results.get(), count);
  }

  void use_stream(void* stream) override { stream_ = static_cast<cudaStream_t>(stream); }

  void append(const AppendStep& step) override {
    check_operands(step);
    check(gpu::launch_append(step, codecs_.for_coding(step.cache.codecs), stream_));
  }

  void gather(const AppendStep& step) override {
    check_operands(step);
    check(gpu::launch_gather(step, codecs_.for_coding(step.cache.codecs), stream_));
  }

  std::optional<int64_t> attend_scratch_bytes(const AttendStep& step) const override {
    return gpu::attend_scratch_bytes(step);
  }

  void attend(const AttendStep& step, const TensorView& scratch) override {
    check_operands(step, scratch);
    const BySide<const FittedCodec*> codecs = step.cache.codecs;
    check(gpu::launch_attend(
        step, {codecs_.for_attention(codecs.key), codecs_.for_attention(codecs.value)},
        scratch.data, stream_));
  }

  double time(const std::function<void()>& work, Traffic traffic) override {
    const Event start = make_event();
    const Event stop = make_event();
    // Overwriting L2 also keeps the GPU busy while the work is queued, which hides launch delays.
    int l2_bytes = 0;
    check(cudaDeviceGetAttribute(&l2_bytes, cudaDevAttrL2CacheSize, current_device()));
    const int64_t filler_bytes = int64_t{4} * l2_bytes;
    const auto filler = buffer<uint8_t>(filler_bytes);
    check(cudaMemsetAsync(filler.get(), 0, filler_bytes, stream_));
    if (traffic == Traffic::reads) check(gpu::launch_read(filler.get(), filler_bytes, stream_));
    check(cudaEventRecord(start.get(), stream_));
    work();
    check(cudaEventRecord(stop.get(), stream_));
    check(cudaEventSynchronize(stop.get()));
    float milliseconds = 0;
    check(cudaEventElapsedTime(&milliseconds, start.get(), stop.get()));
    return milliseconds / 1e3;
  }

 private:
  /// Freed in stream order, so it may be dropped while kernels that use it are queued.
  template <typename Item>
  std::shared_ptr<Item> buffer(int64_t count) {
    void* memory = nullptr;
    const int64_t bytes = count * static_cast<int64_t>(sizeof(Item));
    check(cudaMallocAsync(&memory, bytes, stream_));
    note_in_use(pool_, bytes);
    return {static_cast<Item*>(memory), [bytes, pool = pool_, stream = stream_](Item* items) {
              cudaFreeAsync(items, stream);
              note_in_use(pool, -bytes);
            }};
  }

  template <typename Item>
  std::shared_ptr<Item> upload(std::span<const Item> items) {
    auto memory = buffer<Item>(std::ssize(items));
    check(cudaMemcpyAsync(memory.get(), items.data(), items.size_bytes(), cudaMemcpyHostToDevice,
                          stream_));
    return memory;
  }

  /// Waits first, since a copy to the host that has to wait holds up other threads' copies.
  void fetch(const void* from, size_t bytes, void* to) {
    check(cudaStreamSynchronize(stream_));
    check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream_));
    check(cudaStreamSynchronize(stream_));
  }

  template <typename Item>
  std::vector<Item> download(const Item* from, int64_t count) {
    std::vector<Item> items(count);
    fetch(from, items.size() * sizeof(Item), items.data());
    return items;
  }

  gpu::DeviceCodec loaded(const FittedCodec& codec) { return codecs_.for_coding(&codec); }

  cudaStream_t stream_;
  std::string name_;
  cudaMemPool_t pool_ = nullptr;
  std::optional<gpu::Uploader> uploader_;  // made at its first use, as pinning memory is slow
  gpu::DeviceCodecs codecs_{[this](std::span<const std::byte> bytes) { return upload(bytes); }};
};

}  // namespace

std::unique_ptr<Backend> make_cuda_backend(CUstream_st* stream) {
  return std::make_unique<CudaBackend>(stream);
}

}  // namespace kvlens
