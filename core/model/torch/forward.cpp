#include "core/model/forward.h"

#include <ATen/Context.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/tensor.h>
#include <c10/core/CachingDeviceAllocator.h>
#include <c10/core/InferenceMode.h>

#include <algorithm>

#include "core/base/error.h"
#include "core/model/torch/decoder_block.h"

namespace kvlens {
namespace {

/// Bounds the attention mask and the MLP's activations, and the wait for Cancel.
constexpr int64_t kTokensPerPiece = 512;

/// Keeps a layer's keys and values, and the queries at the wanted positions.
class RecordingCache final : public KvCache {
 public:
  RecordingCache(const PreparedRun& run, const LayerShape& shape, at::TensorOptions options)
      : run_(run),
        shape_(shape),
        queries_(
            at::empty({shape.heads, std::ssize(run.query_positions), shape.dim.key}, options)) {
    for (const Side side : kSides) {
      cache_[side] =
          at::empty({shape.kv_heads, std::ssize(run.token_ids), shape.dim[side]}, options);
    }
  }

  BySide<at::Tensor> update(int64_t start, const at::Tensor& queries,
                            const BySide<at::Tensor>& fresh) override {
    const int64_t end = start + queries.size(1);
    const std::vector<int64_t>& positions = run_.query_positions;
    const int64_t first = std::ranges::lower_bound(positions, start) - positions.begin();
    const int64_t count = std::ranges::lower_bound(positions, end) - positions.begin() - first;
    const at::Tensor wanted = at::tensor(at::IntArrayRef(positions).slice(first, count),
                                         queries.options().dtype(at::kLong));
    queries_.narrow(1, first, count).copy_(queries.index_select(1, wanted.sub(start)));
    for (const Side side : kSides) cache_[side].slice(1, start, end).copy_(fresh[side]);
    return {cache_.key.slice(1, 0, end), cache_.value.slice(1, 0, end)};
  }

  CapturedLayer layer() const {
    CapturedLayer layer;
    layer.cache = {shared(cache_.key), shared(cache_.value)};
    if (queries_.numel() > 0) layer.queries = shared(queries_);
    layer.query_positions = run_.query_positions;
    layer.rope_frequencies = run_.config.rope_frequencies;
    return layer;
  }

 private:
  Tensor shared(const at::Tensor& tensor) const {
    if (!is_finite(tensor)) {
      throw InputError("{}: {} overflows in {}{}", run_.config.shape.name, shape_.module_name,
                       name_of(run_.dtype),
                       run_.dtype == DType::float16 ? "; use bfloat16 or float32" : "");
    }
    return {TensorView::dense(tensor.data_ptr(), run_.dtype,
                              {tensor.size(0), tensor.size(1), tensor.size(2)},
                              tensor.is_cuda() ? Device::cuda : Device::cpu),
            std::make_shared<at::Tensor>(tensor)};
  }

  const PreparedRun& run_;
  const LayerShape& shape_;
  at::Tensor queries_;
  BySide<at::Tensor> cache_;
};

at::Tensor embed(const PreparedRun& run, at::TensorOptions options) {
  const auto checked = [&](const at::Tensor& rows, const StoredTensor& table) {
    check_finite(rows, table);
    return rows.to(options);
  };
  const StoredTensor& tokens = run.checkpoint.token_embedding;
  at::Tensor hidden =
      checked(mapped_tensor(tokens).index_select(0, at::tensor(run.token_ids)), tokens);
  if (const auto& positions = run.checkpoint.position_embedding) {
    hidden.add_(checked(mapped_tensor(*positions).slice(0, 0, hidden.size(0)), *positions));
  }
  return hidden;
}

Capture run_layers(const PreparedRun& run, at::TensorOptions options, const Progress& progress) {
  const int64_t tokens = std::ssize(run.token_ids);
  Capture capture{run.config.shape, {}, tokens, run.token_ids, run.config_text};
  const at::Tensor hidden = embed(run, options);
  for (const LayerShape& shape : run.config.shape.layers) {
    const DecoderBlock block(run.config, shape, run.checkpoint.layers[shape.index], options);
    RecordingCache cache(run, shape, options);
    for (int64_t start = 0; start < tokens; start += kTokensPerPiece) {
      progress.step("Running the model", shape.index * tokens + start,
                    capture.shape.layer_count * tokens);
      const at::Tensor piece = hidden.slice(0, start, start + kTokensPerPiece);
      piece.copy_(block.forward(piece, start, cache));
    }
    capture.layers.push_back(cache.layer());
  }
  return capture;
}

}  // namespace

Capture capture_model(const PreparedRun& run, Device device, const Progress& progress) {
  const c10::InferenceMode inference;
  const auto options = at::TensorOptions(scalar_type(run.dtype))
                           .device(device == Device::cuda ? at::kCUDA : at::kCPU);
  try {
    Capture capture = run_layers(run, options, progress);
    // The backend allocates apart from LibTorch, and needs the room that the weights had.
    if (device == Device::cuda) c10::getDeviceAllocator(at::kCUDA)->emptyCache();
    return capture;
  } catch (const c10::OutOfMemoryError&) {
    throw std::runtime_error("the GPU is out of memory; use fewer tokens, bfloat16 or the CPU");
  } catch (const c10::Error& error) {
    throw std::runtime_error(error.what_without_backtrace());
  }
}

std::optional<std::string> forward_cuda_problem() {
  if (at::hasCUDA()) return std::nullopt;
  return "LibTorch cannot use the GPU: it is a CPU build, or needs a newer NVIDIA driver";
}

}  // namespace kvlens
