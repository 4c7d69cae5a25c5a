#include "core/deploy/timing/synthetic_layer.h"

#include <cmath>
#include <numeric>

#include "core/plan/fit/fitting.h"
#include "core/plan/preset/footprint.h"

namespace kvlens {
namespace {

constexpr int64_t kFittedTokens = 256;
constexpr float kRopeBase = 500'000;

int64_t held_tokens(const LayerShape& shape, Workload workload) {
  return kvlens::held_tokens(shape, workload.tokens).size();
}

TensorView numbers_of(const TensorView& tensor, int64_t first, int64_t count) {
  return TensorView::dense(tensor.vector(0, 0) + first * size_of(tensor.dtype), tensor.dtype,
                           {1, 1, count}, tensor.device);
}

Fit synthetic_fit(const Codec& codec, const Site& site) {
  const FitSample sample{random_normal(DType::bfloat16, {site.heads, kFittedTokens, site.dim}, 2)};
  Fit fit = fit_codec(codec, site, std::span(&sample, 1));
  // Gaussian numbers would give all groups one width, which is the fastest case. These weights fall
  // as those of SmolLM2's keys do.
  for (size_t i = 0; i < fit.group_weight.size(); ++i) {
    const auto group = static_cast<float>(i % ceil_div(site.dim, kGradedGroup));
    fit.group_weight[i] = std::pow(group + 0.5F, -2.0F);
  }
  return fit;
}

}  // namespace

std::string_view name_of(Operation operation) {
  constexpr std::array kNames{"encode", "decode", "attend", "append", "prefill"};
  return kNames[static_cast<size_t>(operation)];
}

Tensor synthetic_tensor(Backend& backend, Extent extent) {
  static const Tensor random = random_normal(DType::bfloat16, {16, 1, 65537}, 1);
  Tensor tensor = backend.allocate(DType::bfloat16, extent);
  int64_t filled = std::min(random.extent.elements(), extent.elements());
  backend.copy(numbers_of(random, 0, filled), numbers_of(tensor, 0, filled));
  for (; filled < extent.elements(); filled *= 2) {
    const int64_t count = std::min(filled, extent.elements() - filled);
    backend.copy(numbers_of(tensor, 0, count), numbers_of(tensor, filled, count));
  }
  return tensor;
}

FittedCodecs synthetic_codecs(const LayerPlan& layer) {
  const LayerShape& shape = layer.shape;
  FittedCodecs fitted;
  for (const Side side : kSides) {
    const Codec codec = layer.codecs_in_use()[side];
    if (!codec.is_lossy()) continue;
    const int dim = shape.dim[side];
    Rope rope;
    for (int i = 0; side == shape.rotated_side() && dim % 2 == 0 && i < dim; i += 2)
      rope.frequencies.push_back(
          std::pow(kRopeBase, -static_cast<float>(i) / static_cast<float>(dim)));
    // The fit of a layer with head overrides has more heads than each of its groups.
    const SharedCalibration& saved = layer.calibrations[side];
    const Site site{dim, shape.kv_heads, side, DType::bfloat16, rope};
    const bool has_fit =
        saved && !fit_error(saved->layers.at(shape.index), codec, shape.kv_heads, dim);
    fitted[side].emplace(codec, site,
                         has_fit ? saved->layers.at(shape.index) : synthetic_fit(codec, site));
  }
  return fitted;
}

SyntheticLayer::SyntheticLayer(const Stopwatch& stopwatch, const LayerShape& shape,
                               FittedCodecs codecs, Keep keep, Workload workload)
    : stopwatch_(stopwatch),
      shape_(shape),
      lengths_(workload.batch, held_tokens(shape, workload)),
      cache_(stopwatch.backend, shape, std::move(codecs), lengths_,
             {.keep = keep, .max_new_tokens = kPrefillTokens}) {
  for (const Side side : kSides) {
    plain_[side] = synthetic_tensor(stopwatch.backend, cache_.plain_extent(side));
    cache_.store(side, plain_[side]);
    if (const Tensor& exact = cache_.exact_pool(side))
      stopwatch.backend.copy(numbers_of(plain_[side], 0, exact.extent.elements()), exact);
  }
}

int64_t SyntheticLayer::bytes_for(const LayerShape& shape, Workload workload) {
  constexpr int kCopies = 3;  // plain, packed, and exact or decoded for attention
  return workload.batch * held_tokens(shape, workload) * shape.kv_heads *
         (shape.dim.key + shape.dim.value) * size_of(DType::bfloat16) * kCopies;
}

int64_t SyntheticLayer::sequence_bytes() const {
  const int64_t length = lengths_.front();
  const int64_t quantized = cache_.view().keep.quantized(length).size();
  int64_t bytes = 0;
  for (const Side side : kSides) {
    const auto pool = static_cast<int64_t>(cache_.pool(side).bytes());
    bytes += quantized * pool / cache_.plain_extent(side).tokens +
             (length - quantized) * shape_.kv_heads * shape_.dim[side] * size_of(DType::bfloat16);
  }
  return bytes;
}

std::optional<Timing> SyntheticLayer::time(Operation operation) {
  if (operation == Operation::encode || operation == Operation::decode) {
    const auto transfer =
        operation == Operation::encode ? &PagedCache::store : &PagedCache::restore;
    size_t bytes = 0;
    for (const Side side : kSides) bytes += plain_[side].bytes() + cache_.pool(side).bytes();
    return stopwatch_.time(static_cast<int64_t>(bytes), Traffic::writes, [&] {
      for (const Side side : kSides) (cache_.*transfer)(side, plain_[side]);
    });
  }
  return time_step(operation);
}

std::optional<Timing> SyntheticLayer::time_step(Operation operation) {
  const bool appends = operation != Operation::attend;
  if (appends && !cache_.view().can_append()) return std::nullopt;
  std::vector new_tokens(lengths_.size(), operation == Operation::prefill ? 0 : 1);
  if (operation == Operation::prefill)
    new_tokens.front() = static_cast<int>(std::min<int64_t>(kPrefillTokens, lengths_.front()));
  Backend& backend = stopwatch_.backend;
  cache_.schedule(lengths_, new_tokens);
  const int rows = std::reduce(new_tokens.begin(), new_tokens.end());
  int64_t bytes = 0;
  BySide<TensorView> tokens;
  for (const Side side : kSides) {
    tokens[side] = plain_[side].tokens(0, rows);
    const size_t per_slot =
        (plain_[side].bytes() + cache_.pool(side).bytes()) / plain_[side].extent.tokens;
    if (appends) bytes += rows * static_cast<int64_t>(per_slot);
  }
  const Tensor queries = synthetic_tensor(backend, {shape_.heads, rows, shape_.query_dim()});
  const Tensor outputs =
      backend.allocate(DType::bfloat16, {shape_.heads, rows, shape_.dim[shape_.attended_side()]});
  std::optional<PagedAttention> attention;
  if (runs_attention(operation)) {
    is_fused_ = attention.emplace(cache_, queries, outputs).is_fused();
    bytes += sequence_bytes() * (std::ssize(new_tokens) - std::ranges::count(new_tokens, 0));
  }
  return stopwatch_.time(bytes, Traffic::reads, [&] {
    if (appends) cache_.append(tokens);
    if (attention) attention->run();
  });
}

}  // namespace kvlens
