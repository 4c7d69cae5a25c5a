#include "core/model/torch/sampled_attention.h"

#include <ATen/ops/zeros.h>

#include <algorithm>

#include "core/model/torch/round_trip.h"

namespace kvlens {
namespace {

/// What one plan does to a cache and to some queries of it.
struct Perturbation {
  const FittedLayer* plan;
  BySide<at::Tensor> errors{};  ///< decoded minus exact, in float32; undefined for an exact side
  BySide<at::Tensor>
      overflows{};  ///< [KV heads, tokens]: where those are not finite, and count as 0
  // These are for the queries at hand.
  at::Tensor queries{};                 ///< [KV heads, group, queries, dim]; undefined if exact
  BySide<at::Tensor> quantized_ends{};  ///< [queries, 1]: each reads the tokens from there on exact
  // Sums so far.
  at::Tensor kl{};  ///< [KV heads]
  at::Tensor late_kl{};
  at::Tensor squared_error{};
};

/// Consecutive ones of the sampled queries, with their exact attention.
class QueryTile {
 public:
  QueryTile(const LayerShape& shape, const BySide<at::Tensor>& cache, const SampledQueries& all,
            TokenRange rows)
      : shape_(shape),
        all_(all),
        rows_(rows),
        visible_(visible_to_any({all.positions[rows.begin], all.positions[rows.end - 1] + 1},
                                shape.attention)),
        cache_{seen(cache.key), seen(cache.value)},
        positions_(row_indices(std::span(all.positions).subspan(rows.begin, rows.size()), cache.key)
                       .unsqueeze(1)),
        is_late_(positions_.squeeze(1).ge(cache.key.size(1) / 2)),
        queries_(own(all.vectors, 1).to(at::kFloat).unflatten(0, {shape.kv_heads, -1})),
        products_(products_of(queries_)),
        weights_(softmax_of(products_.clone())),
        output_(grouped_matmul(weights_, cache_[shape.attended_side()])) {}

  at::Tensor energy() const { return weighted_squares(output_); }

  void add_to(Perturbation& sums) const {
    const at::Tensor change = change_of_output(sums);
    const at::Tensor gradients = own(all_.gradients, 2).unflatten(1, {shape_.kv_heads, -1});
    // [KV heads, queries]. A KV head's error reaches all of its query heads at once.
    const at::Tensor kl =
        gradients.mul(change).sum({2, 4}).square_().mean(0).mul_(own(all_.weights, 0)).div_(2);
    sums.kl.add_(kl.sum(1));
    sums.late_kl.add_(kl.mul_(is_late_).sum());
    sums.squared_error.add_(weighted_squares(change));
  }

 private:
  at::Tensor own(const at::Tensor& all, int axis) const {
    return all.slice(axis, rows_.begin, rows_.end);
  }
  at::Tensor seen(const at::Tensor& all) const {
    return all.slice(1, visible_.begin, visible_.end);
  }
  at::Tensor weighted_squares(const at::Tensor& outputs) const {
    return outputs.square().sum({0, 1, 3}).dot(own(all_.weights, 0));
  }

  /// The queries' product with one side of a cache. Only MLA's values have one.
  at::Tensor product_with(const at::Tensor& queries, Side side, const at::Tensor& vectors) const {
    return grouped_matmul(
        queries.narrow(-1, side == Side::key ? 0 : shape_.dim.key, shape_.dim[side]), vectors.mT());
  }
  at::Tensor products_of(const at::Tensor& queries) const {
    const at::Tensor products = product_with(queries, Side::key, cache_.key);
    return shape_.mla ? products.add_(product_with(queries, Side::value, cache_.value)) : products;
  }
  at::Tensor softmax_of(const at::Tensor& products) const {
    return softmax_weights(products, positions_, visible_, shape_.attention, all_.sinks);
  }

  /// [queries, tokens]: 1 where the query reads the token quantized.
  at::Tensor mask_of(const Perturbation& change, Side side) const {
    const at::Tensor tokens = arange_like(visible_, positions_);
    return tokens.lt(own(change.quantized_ends[side], 0))
        .logical_and_(tokens.ge(change.plan->keep[side].first))
        .to(at::kFloat);
  }

  at::Tensor change_of_output(const Perturbation& change) const {
    const at::Tensor queries = change.queries.defined() ? own(change.queries, 2) : queries_;
    at::Tensor products = change.queries.defined() ? products_of(queries) : products_;
    for (const Side side : kSides) {
      if (change.errors[side].defined() && (side == Side::key || shape_.mla))
        products = products.addcmul(product_with(queries, side, seen(change.errors[side])),
                                    mask_of(change, side));
    }
    const at::Tensor weights =
        rounded(products.is_same(products_) ? weights_ : softmax_of(products),
                change.plan->arithmetic.probabilities);
    const Side side = shape_.attended_side();
    at::Tensor sum = weights.is_same(weights_)
                         ? at::zeros(output_.sizes(), output_.options())
                         : grouped_matmul(weights, cache_[side]).sub_(output_);
    if (change.errors[side].defined())
      sum.add_(grouped_matmul(weights.mul(mask_of(change, side)), seen(change.errors[side])));
    return sum;
  }

  const LayerShape& shape_;
  const SampledQueries& all_;
  TokenRange rows_;
  TokenRange visible_;
  BySide<at::Tensor> cache_;
  at::Tensor positions_, is_late_, queries_, products_, weights_, output_;
};

bool has_same_codecs(const FittedLayer& a, const FittedLayer& b, Side side) {
  const std::optional<FittedCodec>& first = a.codecs[side];
  const std::optional<FittedCodec>& second = b.codecs[side];
  return first && second && first->tables == second->tables && a.by_head[side].empty() &&
         b.by_head[side].empty() && a.paired_channels[side] == b.paired_channels[side];
}

class TorchOutputGradients final : public OutputGradients {
 public:
  TorchOutputGradients(BySlot<SampledCache> layers, std::vector<TokenRange> prefills,
                       Transformer& transformer, Backend& backend)
      : layers_(std::move(layers)),
        prefills_(std::move(prefills)),
        config_(transformer.files().config),
        backend_(backend),
        length_(layers_.front().cache.key.size(1)),
        room_(transformer.reserve(2 * transformer.cache_bytes(length_))) {}

  std::vector<LayerLoss> losses(CacheSlot slot, std::span<const FittedLayer> plans,
                                const Progress& progress) override {
    return with_torch([&] {
      const LayerShape& shape = config_.shape.layers[slot];
      const SampledCache& layer = layers_[slot];
      const BySide<at::Tensor> exact{layer.cache.key.to(at::kFloat),
                                     layer.cache.value.to(at::kFloat)};
      const at::TensorOptions sums = exact.key.options();
      std::vector<Perturbation> changes;
      for (const FittedLayer& plan : plans) {
        progress.step({});
        Perturbation change{.plan = &plan,
                            .kl = at::zeros({shape.kv_heads}, sums),
                            .late_kl = at::zeros({}, sums),
                            .squared_error = at::zeros({}, sums)};
        for (const Side side : kSides) {
          if (!changes.empty() && has_same_codecs(*changes.back().plan, plan, side)) {
            change.errors[side] = changes.back().errors[side];
            change.overflows[side] = changes.back().overflows[side];
          } else if (plan.codecs[side]) {
            const Rope& rope = config_.rope_of(shape).at_length(length_);
            change.errors[side] = round_trip(plan, side, layer.cache[side], rope, 0, backend_)
                                      .to(at::kFloat)
                                      .sub_(exact[side]);
            change.overflows[side] = change.errors[side].sum(2).isfinite().logical_not_();
            change.errors[side].nan_to_num_(0, 0, 0);
          }
          if (!plan.codecs[side]) continue;
          const TokenRange quantized = plan.keep[side].quantized(length_);
          change.kl.masked_fill_(
              change.overflows[side].slice(1, quantized.begin, quantized.end).any(1), INFINITY);
        }
        changes.push_back(std::move(change));
      }
      const at::Tensor energy = at::zeros({}, sums);
      const int64_t rows =
          std::max<int64_t>(scores_per_tile(energy) / 4 / (shape.heads * length_), 16);
      for (const SampledQueries& queries : layer.readers) {
        const int64_t count = std::ssize(queries.positions);
        if (count == 0) continue;
        for (Perturbation& change : changes) apply_to(queries, shape, change);
        for (int64_t first = 0; first < count; first += rows) {
          progress.step({});
          const QueryTile tile(shape, exact, queries, {first, std::min(first + rows, count)});
          energy.add_(tile.energy());
          for (Perturbation& change : changes) tile.add_to(change);
        }
      }
      std::vector<LayerLoss> all;
      all.reserve(changes.size());
      for (const Perturbation& change : changes) {
        const bool overflows = !is_finite(change.kl);
        all.push_back(
            {to_vector<double>(change.kl.nan_to_num(INFINITY, INFINITY)),
             overflows ? INFINITY : change.late_kl.item<double>(),
             {overflows ? INFINITY : change.squared_error.item<double>(), energy.item<double>()}});
      }
      return all;
    });
  }

 private:
  /// Says how these queries read the cache, in decoding or in the engine's prefill.
  void apply_to(const SampledQueries& queries, const LayerShape& shape,
                Perturbation& change) const {
    const FittedLayer& plan = *change.plan;
    const std::vector<TokenRange> chunks = plan.prefill.exact_chunks(prefills_);
    BySide<std::vector<int64_t>> ends;
    std::vector<int64_t> rounds;
    for (const int64_t position : queries.positions) {
      const auto holds_it = [=](TokenRange range) { return range.contains(position); };
      const auto chunk = std::ranges::find_if(chunks, holds_it);
      const bool reads_own_chunk = chunk != chunks.end();
      for (const Side side : kSides)
        ends[side].push_back(
            plan.keep[side].quantized(reads_own_chunk ? chunk->begin : position + 1).end);
      rounds.push_back(
          static_cast<int64_t>(!reads_own_chunk && (plan.prefill.rounds_queries ||
                                                    std::ranges::none_of(prefills_, holds_it))));
    }
    for (const Side side : kSides)
      change.quantized_ends[side] = row_indices(ends[side], queries.vectors).unsqueeze(1);
    if (!plan.queries && !plan.arithmetic.queries.is_lossy()) return;
    at::Tensor vectors = queries.vectors;
    if (plan.queries) {
      vectors =
          round_trip(*plan.queries, vectors, plan.paired_channels[shape.rotated_side()], backend_)
              .where(row_indices(rounds, vectors).to(at::kBool).unsqueeze(1), vectors);
    }
    change.queries =
        rounded(vectors.to(at::kFloat), plan.arithmetic.queries).unflatten(0, {shape.kv_heads, -1});
  }

  BySlot<SampledCache> layers_;
  std::vector<TokenRange> prefills_;
  const DecoderConfig& config_;
  Backend& backend_;
  int64_t length_;
  ResidentBlocks::Reservation room_;
};

}  // namespace

std::unique_ptr<OutputGradients> make_output_gradients(BySlot<SampledCache> layers,
                                                       std::vector<TokenRange> prefills,
                                                       Transformer& transformer, Backend& backend) {
  return std::make_unique<TorchOutputGradients>(std::move(layers), std::move(prefills), transformer,
                                                backend);
}

}  // namespace kvlens
