#include <ATen/Context.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/tensor.h>
#include <c10/core/CachingDeviceAllocator.h>

#include <algorithm>

#include "core/model/forward/fitted_plan.h"
#include "core/model/forward/forward.h"
#include "core/model/torch/attention.h"
#include "core/model/torch/transformer.h"

namespace kvlens {
namespace {

/// Keeps a layer's keys and values, and the queries of all layers that read them at the wanted
/// positions.
class CapturingCache final : public KvCache {
 public:
  CapturingCache(const LayerShape& shape, int64_t tokens, const std::vector<int64_t>& positions,
                 at::TensorOptions options, at::Tensor output_moment)
      : shape_(shape),
        positions_(positions),
        output_moment_(std::move(output_moment)),
        queries_(at::empty(
            {shape.heads, std::ssize(positions), 1 + std::ssize(shape.readers), shape.query_dim()},
            options)) {
    for (const Side side : kSides)
      cache_[side] = at::empty({1, shape.kv_heads, tokens, shape.dim[side]}, options);
  }

  int64_t capacity() const override { return cache_.key.size(2); }

  at::Tensor store_and_attend(const Queries& queries, const BySide<at::Tensor>& new_kv) override {
    const auto [start, end] = queries.positions();
    sinks_ = queries.sinks;
    for (const Side side : kSides) cache_[side].slice(2, start, end).copy_(new_kv[side]);
    return keep_and_attend(queries, 0);
  }

  at::Tensor attend_as_reader(const Queries& queries, LayerIndex reader) override {
    const auto found = std::ranges::find(shape_.readers, reader, &CacheReader::index);
    return keep_and_attend(queries, 1 + (found - shape_.readers.begin()));
  }

  CapturedLayer layer(const DecoderConfig& config, at::Device device) const {
    const auto shared = [&](const at::Tensor& made) {
      check_no_overflow(made, config.shape.name, shape_.module_name);
      return shared_tensor(made.to(device));
    };
    CapturedLayer layer;
    layer.cache = {shared(cache_.key[0]), shared(cache_.value[0])};
    if (queries_.numel() > 0) layer.queries = shared(queries_.flatten(1, 2));
    for (const int64_t position : positions_)
      layer.query_positions.insert(layer.query_positions.end(), queries_.size(2), position);
    if (sinks_.defined()) layer.sinks = to_vector<float>(sinks_);
    if (output_moment_.defined()) layer.output_moment = shared_tensor(output_moment_.cpu());
    layer.rope[shape_.rotated_side()] = config.rope_of(shape_).at_length(capacity());
    return layer;
  }

 private:
  /// The owner has rank 0, and its readers follow.
  at::Tensor keep_and_attend(const Queries& queries, int64_t rank) {
    const auto [start, end] = queries.positions();
    const int64_t first = std::ranges::lower_bound(positions_, start) - positions_.begin();
    const int64_t count = std::ranges::lower_bound(positions_, end) - positions_.begin() - first;
    const at::Tensor wanted = at::tensor(at::IntArrayRef(positions_).slice(first, count),
                                         queries_.options().dtype(at::kLong));
    queries_.select(2, rank)
        .narrow(1, first, count)
        .copy_(queries.vectors[0].index_select(1, wanted.sub(start)));
    return attend(queries, cache_, shape_);
  }

  const LayerShape& shape_;
  const std::vector<int64_t>& positions_;
  at::Tensor output_moment_;
  at::Tensor queries_;  // [heads, positions, layers that read the cache, dim]
  at::Tensor sinks_;
  BySide<at::Tensor> cache_;
};

/// A capture that would crowd the GPU goes to the host, and is streamed from there.
at::Device capture_device(const Transformer& transformer, int64_t tokens) {
  const at::Device device = transformer.options().device();
  if (!device.is_cuda()) return device;
  const size_t free = c10::getDeviceAllocator(at::kCUDA)->getMemoryInfo(0).first;
  return transformer.cache_bytes(tokens) <= static_cast<int64_t>(free / 3) ? device
                                                                           : at::Device(at::kCPU);
}

}  // namespace

Capture capture_pass(Transformer& transformer, const std::vector<int64_t>& ids,
                     const std::vector<int64_t>& query_positions, const Progress& progress) {
  const ModelFiles& model = transformer.files();
  Capture capture{model.config.shape, {}, std::ssize(ids), ids, model.config_text};
  const ResidentBlocks::Reservation room = transformer.reserve(
      transformer.pass_bytes(capture.tokens) + transformer.cache_bytes(capture.tokens));
  const EmbeddedTokens tokens = transformer.embed(at::tensor(ids).unsqueeze(0), {});
  const at::Device device = capture_device(transformer, capture.tokens);
  const ModelShape& shape = transformer.shape();
  BySlot<std::optional<CapturingCache>> caches(shape.layers.size());
  capture.layers.resize(caches.size());
  for (const LayerIndex index : shape.layer_indices()) {
    const std::shared_ptr<const DecoderBlock> block = transformer.block(index);
    const auto run = [&](MixerMemory memory) {
      block->forward(tokens.hidden, tokens.inputs, memory,
                     [&] { progress.step("Running the model", to_int(index), shape.layer_count); });
    };
    const std::optional<CacheSlot> slot = shape.slot_read_by(index);
    if (!slot) {
      RecurrentState state;
      run({nullptr, &state});
      continue;
    }
    const LayerShape& layer = shape.layers[*slot];
    std::optional<CapturingCache>& cache = caches[*slot];
    if (!cache)
      cache.emplace(layer, capture.tokens, query_positions, transformer.options(),
                    block->output_moment());
    run({&*cache, nullptr});
    if (index < last_reader(layer)) continue;
    capture.layers[*slot] = cache->layer(model.config, device);
    cache.reset();
  }
  return capture;
}

Capture capture_model(const PreparedRun& run, Device device, const Progress& progress) {
  return with_torch([&] {
    Transformer transformer(run.model, device, 0);
    Capture capture =
        capture_pass(transformer, run.corpus.window(run.used).ids, run.query_positions, progress);
    // The backend allocates apart from LibTorch, and needs the room that the weights had.
    if (device == Device::cuda) c10::getDeviceAllocator(at::kCUDA)->emptyCache();
    return capture;
  });
}

std::optional<std::string> forward_cuda_problem() {
  if (at::hasCUDA()) return std::nullopt;
  return "LibTorch cannot use the GPU: it is a CPU build, or needs a newer NVIDIA driver";
}

}  // namespace kvlens
