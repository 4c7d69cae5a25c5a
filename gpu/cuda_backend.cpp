#include "gpu/cuda_backend.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "gpu/kernels/launch.h"

namespace kvlens {
namespace {

void check(cudaError_t status) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // or the next call would report it again
  throw std::runtime_error(
      status == cudaErrorMemoryAllocation
          ? "the GPU is out of memory; use fewer tokens, or --device cpu"
          : fmt::format("CUDA: {} ({})", cudaGetErrorString(status), cudaGetErrorName(status)));
}

/// The name of the GPU, once it is known to run our kernels.
std::string usable_device_name() {
  int driver = 0;
  cudaDriverGetVersion(&driver);
  if (driver == 0) throw CudaUnavailable("no NVIDIA driver was found");
  cudaDeviceProp properties{};
  const cudaError_t status = cudaGetDeviceProperties(&properties, 0);
  if (status == cudaErrorInsufficientDriver) {
    throw CudaUnavailable(fmt::format("the NVIDIA driver supports CUDA {}, and CUDA {} is needed",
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

using Event = std::unique_ptr<CUevent_st, cudaError_t (*)(cudaEvent_t)>;

Event make_event() {
  cudaEvent_t event = nullptr;
  check(cudaEventCreate(&event));
  return {event, &cudaEventDestroy};
}

class CudaBackend final : public Backend {
 public:
  explicit CudaBackend(cudaStream_t stream) : stream_(stream), name_(usable_device_name()) {
    // Keep freed scratch memory in the pool, as asking the driver again takes milliseconds.
    cudaMemPool_t pool = nullptr;
    check(cudaDeviceGetDefaultMemPool(&pool, 0));
    uint64_t kept_bytes = uint64_t{2} << 30;
    check(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &kept_bytes));
  }

  Device device() const override { return Device::cuda; }
  std::string device_name() const override { return name_; }

  int64_t memory_at_hand() const override {
    size_t free = 0;
    size_t total = 0;
    check(cudaMemGetInfo(&free, &total));
    return static_cast<int64_t>(free);
  }

  Tensor allocate(DType dtype, Extent extent) override {
    const auto memory = buffer<uint8_t>(extent.elements() * size_of(dtype));
    return {TensorView::dense(memory.get(), dtype, extent, Device::cuda), memory};
  }

  void copy(const TensorView& from, const TensorView& to) override {
    check_copy(from, to);
    check(cudaMemcpyAsync(to.data, from.data, from.bytes(), cudaMemcpyDefault, stream_));
    if (to.device == Device::cpu) check(cudaStreamSynchronize(stream_));
  }

  void encode(const FittedCodec& codec, const TensorView& from, const TensorView& to) override {
    check_operands(codec, from, to);
    check(codec.fused ? gpu::launch_encode(fused(codec), from, to, stream_)
                      : gpu::launch_encode(staged(codec), from, to, stream_));
  }

  void decode(const FittedCodec& codec, const TensorView& from, const TensorView& to) override {
    check_operands(codec, to, from);
    check(codec.fused ? gpu::launch_decode(fused(codec), from, to, stream_)
                      : gpu::launch_decode(staged(codec), from, to, stream_));
  }

  std::vector<HeadSums> sweep(const FittedCodec& codec, std::span<const TensorView> tensors,
                              TokenRange quantized) override {
    check_operands(codec, tensors);
    const Extent extent = tensors.front().extent;
    const int64_t count = std::ssize(tensors);
    const auto sums = buffer<HeadSums>(count * extent.heads);
    if (!codec.fused) {
      const auto partials = buffer<HeadSums>(gpu::staged_partial_count(codec.stages, extent));
      for (int64_t i = 0; i < count; ++i) {
        check(gpu::launch_sweep(staged(codec), tensors[i], quantized, partials.get(),
                                sums.get() + i * extent.heads, stream_));
      }
      return download(sums.get(), count * extent.heads);
    }
    const auto partials = buffer<HeadSums>(std::min<int64_t>(count, gpu::kMaxSweepTensors) *
                                           gpu::sweep_partial_count(extent));
    for (int64_t first = 0; first < count; first += gpu::kMaxSweepTensors) {
      const auto batch =
          tensors.subspan(first, std::min<int64_t>(count - first, gpu::kMaxSweepTensors));
      check(gpu::launch_sweep(fused(codec), batch, quantized, partials.get(),
                              sums.get() + first * extent.heads, stream_));
    }
    return download(sums.get(), count * extent.heads);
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

  double time(const std::function<void()>& work) override {
    const Event start = make_event();
    const Event stop = make_event();
    // Overwriting L2 also keeps the GPU busy while the work is queued, which hides launch delays.
    int l2_bytes = 0;
    check(cudaDeviceGetAttribute(&l2_bytes, cudaDevAttrL2CacheSize, 0));
    const int64_t filler_bytes = int64_t{4} * l2_bytes;
    check(cudaMemsetAsync(buffer<uint8_t>(filler_bytes).get(), 0, filler_bytes, stream_));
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
    check(cudaMallocAsync(&memory, static_cast<size_t>(count) * sizeof(Item), stream_));
    return {static_cast<Item*>(memory),
            [stream = stream_](Item* items) { cudaFreeAsync(items, stream); }};
  }

  template <typename Item>
  std::shared_ptr<Item> upload(std::span<const Item> items) {
    auto memory = buffer<Item>(std::ssize(items));
    check(cudaMemcpyAsync(memory.get(), items.data(), items.size_bytes(), cudaMemcpyHostToDevice,
                          stream_));
    return memory;
  }

  template <typename Item>
  std::vector<Item> download(const Item* from, int64_t count) {
    std::vector<Item> items(count);
    check(cudaMemcpyAsync(items.data(), from, items.size() * sizeof(Item), cudaMemcpyDeviceToHost,
                          stream_));
    check(cudaStreamSynchronize(stream_));
    return items;
  }

  gpu::DeviceCodec fused(const FittedCodec& codec) {
    if (codec.codebook == nullptr) return gpu::device_codec(codec, nullptr);
    auto& uploaded = codebooks_[codec.codebook];
    if (!uploaded) {
      const gpu::CodebookTables tables = gpu::codebook_tables(*codec.codebook);
      uploaded = upload(std::span<const gpu::CodebookTables>(&tables, 1));
    }
    return gpu::device_codec(codec, uploaded.get());
  }

  /// A codec's tables are uploaded at its first use, and dropped some time after it is gone.
  gpu::StagedCodec staged(const FittedCodec& codec) {
    if (codec.tables->empty()) return {codec.stages, nullptr};
    if (!tables_.contains(codec.tables)) {
      std::erase_if(tables_, [](const auto& entry) { return entry.first.expired(); });
      tables_.emplace(codec.tables, upload(std::span<const float>(*codec.tables)));
    }
    return {codec.stages, tables_.at(codec.tables).get()};
  }

  cudaStream_t stream_;
  std::string name_;
  std::map<const Codebook*, std::shared_ptr<gpu::CodebookTables>> codebooks_;
  std::map<std::weak_ptr<const std::vector<float>>, std::shared_ptr<float>, std::owner_less<>>
      tables_;
};

}  // namespace

std::unique_ptr<Backend> make_cuda_backend(CUstream_st* stream) {
  return std::make_unique<CudaBackend>(stream);
}

}  // namespace kvlens
