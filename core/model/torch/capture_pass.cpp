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
    if (output_moment_.defined()) layer.output_moment = shared_tensor(output_moment_);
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

/// One document on its way through the layers.
class DocumentCapture {
 public:
  DocumentCapture(Transformer& transformer, const DocumentToCapture& document)
      : transformer_(transformer),
        positions_(document.query_positions),
        tokens_(transformer.embed(at::tensor(document.ids).unsqueeze(0), {})),
        caches_(transformer.shape().layers.size()),
        capture_{transformer.shape(), BySlot<CapturedLayer>(caches_.size()),
                 std::ssize(document.ids), document.ids, transformer.files().config_text} {}

  void advance(LayerIndex index, const DecoderBlock& block, const at::Tensor& output_moment,
               at::Device kept_on, const std::function<void()>& before_chunk) {
    const std::optional<CacheSlot> slot = capture_.shape.slot_read_by(index);
    if (!slot) {
      RecurrentState state;
      return block.forward(tokens_.hidden, tokens_.inputs, {nullptr, &state}, before_chunk);
    }
    const LayerShape& layer = transformer_.shape().layers[*slot];
    std::unique_ptr<CapturingCache>& cache = caches_[*slot];
    if (!cache) {
      cache = std::make_unique<CapturingCache>(layer, capture_.tokens, positions_,
                                               transformer_.options(), output_moment);
    }
    block.forward(tokens_.hidden, tokens_.inputs, {cache.get(), nullptr}, before_chunk);
    if (index < last_reader(layer)) return;
    capture_.layers[*slot] = cache->layer(transformer_.files().config, kept_on);
    cache.reset();
  }

  Capture result() { return std::move(capture_); }

 private:
  const Transformer& transformer_;
  const std::vector<int64_t>& positions_;
  EmbeddedTokens tokens_;
  BySlot<std::unique_ptr<CapturingCache>> caches_;
  Capture capture_;
};

}  // namespace

std::vector<Capture> capture_pass(Transformer& transformer,
                                  std::span<const DocumentToCapture> documents,
                                  const Progress& progress) {
  if (documents.empty()) return {};
  int64_t tokens = 0;
  for (const DocumentToCapture& document : documents) tokens += std::ssize(document.ids);
  const ResidentBlocks::Reservation room =
      transformer.reserve(transformer.pass_bytes(tokens) + transformer.cache_bytes(tokens));
  std::vector<DocumentCapture> running;
  running.reserve(documents.size());
  for (const DocumentToCapture& document : documents) running.emplace_back(transformer, document);
  const at::Device kept_on = capture_device(transformer, tokens);
  const ModelShape& shape = transformer.shape();
  for (const LayerIndex index : shape.layer_indices()) {
    const std::shared_ptr<const DecoderBlock> block = transformer.block(index);
    at::Tensor moment = shape.slot_of(index) ? block->output_moment() : at::Tensor();
    if (moment.defined()) moment = moment.cpu();
    const auto step = [&] { progress.step("Running the model", to_int(index), shape.layer_count); };
    for (DocumentCapture& document : running)
      document.advance(index, *block, moment, kept_on, step);
  }
  std::vector<Capture> captures(running.size());
  std::ranges::transform(running, captures.begin(), &DocumentCapture::result);
  return captures;
}

Capture capture_model(const PreparedRun& run, Device device, const Progress& progress) {
  return with_torch([&] {
    Transformer transformer(run.model, device, 0);
    const DocumentToCapture document{run.corpus.window(run.used).ids, run.query_positions};
    Capture capture = capture_pass(transformer, {&document, 1}, progress).front();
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
