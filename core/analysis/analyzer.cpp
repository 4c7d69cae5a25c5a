#include "core/analysis/analyzer.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "core/analysis/head_errors.h"

namespace kvlens {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

/// Beyond this the squares of an error overflow the float sums, even if no stored scale does.
constexpr double kLargestSummable = 1e17;

/// Few enough for a prompt Cancel on a CPU, and enough to fill a GPU.
constexpr int64_t kValuesPerSweep = int64_t{1} << 28;

double infinite_if_nan(double value) { return std::isnan(value) ? kInfinity : value; }

/// An overflowing key spoils its group's weights and outputs; a value, only the outputs.
void spread_overflows(LayerErrors& errors, const LayerShape& shape) {
  for (const Overflow& overflow : errors.overflows) {
    for (int head = 0; head < std::ssize(errors[Metric::output_nmse]); ++head) {
      if (shape.kv_head_of(head) != overflow.head) continue;
      errors[Metric::output_nmse][head] = kInfinity;
      if (overflow.side == Side::key) errors[Metric::attention_kl][head] = kInfinity;
    }
  }
}

}  // namespace

Analyzer::Analyzer(std::shared_ptr<const Capture> capture, std::shared_ptr<Backend> backend)
    : capture_(std::move(capture)), backend_(std::move(backend)) {}

const CapturedLayer& Analyzer::resident(size_t layer) {
  if (const auto found = resident_.find(layer); found != resident_.end()) return found->second;
  CapturedLayer moved = capture_->layers[layer];
  for (const Side side : kSides) moved.cache[side] = backend_->to_device(moved.cache[side]);
  if (moved.queries) moved.queries = backend_->to_device(moved.queries);
  return resident_[layer] = std::move(moved);
}

Analysis Analyzer::analyze(const Plan& plan, const Progress& progress) {
  for (const Side side : kSides) sweep(plan, side, progress);
  for (size_t layer = 0; layer < plan.layers.size(); ++layer) {
    const AttentionKey key{layer, plan.layers[layer].codecs, plan.keep};
    if (attention_errors_.contains(key)) continue;
    progress.step("Measuring attention error", static_cast<int64_t>(layer),
                  std::ssize(plan.layers));
    AttentionErrors errors = attention_errors(layer, plan.layers[layer], plan.keep);
    const std::scoped_lock lock(mutex_);
    attention_errors_[key] = std::move(errors);
  }
  return remembered(plan).value();
}

void Analyzer::sweep(const Plan& plan, Side side, const Progress& progress) {
  const auto key_of = [&](size_t layer) {
    return TensorKey{layer, side, plan.layers[layer].codecs[side], plan.keep};
  };
  const auto kind_of = [&](size_t layer) {
    const Tensor& tensor = capture_->layers[layer].cache[side];
    return std::tuple(plan.layers[layer].codecs[side], tensor.dtype, tensor.extent);
  };
  for (size_t first = 0; first < plan.layers.size(); ++first) {
    if (tensor_errors_.contains(key_of(first))) continue;
    const auto [codec, dtype, extent] = kind_of(first);

    // Neighbours of one kind go through the backend together.
    std::vector<TensorView> batch;
    for (size_t layer = first; layer < plan.layers.size() && kind_of(layer) == kind_of(first) &&
                               !tensor_errors_.contains(key_of(layer)) &&
                               std::ssize(batch) * extent.elements() < kValuesPerSweep;
         ++layer) {
      progress.step(side == Side::key ? "Measuring key error" : "Measuring value error",
                    static_cast<int64_t>(layer), std::ssize(plan.layers));
      batch.push_back(resident(layer).cache[side]);
    }
    const std::vector<SquaredError> sums =
        codec.is_lossy() ? backend_->sweep(FittedCodec(codec, static_cast<int>(extent.dim)), batch,
                                           capture_->layers[first].quantized_tokens(plan.keep))
                         : std::vector<SquaredError>(batch.size() * extent.heads);
    for (size_t i = 0; i < batch.size(); ++i) {
      TensorErrors errors = tensor_errors(first + i, side, plan.layers[first + i], plan.keep,
                                          std::span(sums).subspan(i * extent.heads, extent.heads));
      const std::scoped_lock lock(mutex_);
      tensor_errors_[key_of(first + i)] = std::move(errors);
    }
  }
}

Analyzer::TensorErrors Analyzer::tensor_errors(size_t layer, Side side, const LayerPlan& plan,
                                               Keep keep, std::span<const SquaredError> sums) {
  TensorErrors errors;
  for (int head = 0; head < std::ssize(sums); ++head) {
    errors.nmse.push_back(infinite_if_nan(sums[head].nmse()));
    if (std::isfinite(sums[head].error)) continue;
    // Rare, so the sweep does not track places; look again at this head alone.
    const std::vector<double> by_token =
        head_errors(head_sample(*backend_, resident(layer), side, head, plan.codecs[side], keep))
            .by_token.error;
    const auto overflows = [](double error) { return error > kLargestSummable; };
    const auto first = std::ranges::find_if(by_token, overflows);
    if (first == by_token.end()) continue;
    errors.overflows.push_back({side, head,
                                resident(layer).first_token + (first - by_token.begin()),
                                std::ranges::count_if(by_token, overflows)});
  }
  return errors;
}

Analyzer::AttentionErrors Analyzer::attention_errors(size_t layer, const LayerPlan& plan,
                                                     Keep keep) {
  const CapturedLayer& captured = resident(layer);
  if (!captured.queries) return {};
  AttentionErrors errors{std::vector<double>(plan.shape.heads),
                         std::vector<double>(plan.shape.heads)};
  if (!plan.is_lossy()) return errors;

  BySide<Tensor> decoded = captured.cache;
  for (const Side side : kSides) {
    if (!plan.codecs[side].is_lossy()) continue;
    decoded[side] =
        backend_->round_trip(FittedCodec(plan.codecs[side], plan.shape.dim[side]), decoded[side]);
  }
  const std::vector<QueryError> rows =
      backend_->attention_error({.queries = captured.queries,
                                 .keys = captured.cache.key,
                                 .values = captured.cache.value,
                                 .decoded_keys = decoded.key,
                                 .decoded_values = decoded.value,
                                 .positions = captured.query_positions,
                                 .sinks = captured.sinks,
                                 .spec = plan.shape.attention,
                                 .keep = captured.local(keep)});
  const size_t queries = captured.query_positions.size();
  for (size_t head = 0; head < errors.kl.size(); ++head) {
    double kl = 0;
    SquaredError output;
    for (const QueryError& row : std::span(rows).subspan(head * queries, queries)) {
      kl += row.kl;
      output += row.output;
    }
    errors.kl[head] = infinite_if_nan(kl / static_cast<double>(queries));
    errors.output_nmse[head] = infinite_if_nan(output.nmse());
  }
  return errors;
}

std::optional<LayerErrors> Analyzer::remembered(size_t layer, const LayerPlan& plan,
                                                Keep keep) const {
  const auto attention = attention_errors_.find({layer, plan.codecs, keep});
  if (attention == attention_errors_.end()) return std::nullopt;
  LayerErrors errors;
  errors[Metric::attention_kl] = attention->second.kl;
  errors[Metric::output_nmse] = attention->second.output_nmse;
  for (const Side side : kSides) {
    const TensorErrors& tensor = tensor_errors_.at({layer, side, plan.codecs[side], keep});
    errors[nmse_of(side)] = tensor.nmse;
    errors.overflows.insert(errors.overflows.end(), tensor.overflows.begin(),
                            tensor.overflows.end());
  }
  spread_overflows(errors, plan.shape);
  if (plan.is_lossy())
    errors.quantized_tokens = capture_->layers[layer].quantized_tokens(keep).size();
  return errors;
}

std::optional<Analysis> Analyzer::remembered(const Plan& plan) const {
  const std::scoped_lock lock(mutex_);
  Analysis analysis{plan, capture_->tokens, {}};
  for (size_t layer = 0; layer < plan.layers.size(); ++layer) {
    std::optional<LayerErrors> errors = remembered(layer, plan.layers[layer], plan.keep);
    if (!errors) return std::nullopt;
    analysis.if_quantized.push_back(std::move(*errors));
  }
  return analysis;
}

}  // namespace kvlens
