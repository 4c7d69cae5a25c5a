#include "core/measure/errors/analyzer.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "core/base/error.h"
#include "core/measure/calibration/calibrate.h"
#include "core/measure/errors/channel_order.h"
#include "core/measure/errors/head_errors.h"
#include "core/measure/errors/layer_attention.h"

namespace kvlens {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

/// Beyond this the squares of an error overflow the float sums, even if no stored scale does.
constexpr double kLargestSummable = 1e17;

/// Few enough for a prompt Cancel on a CPU, and enough to fill a GPU.
constexpr int64_t kValuesPerSweep = int64_t{1} << 28;

/// An overflowing key spoils its group's weights and outputs; a value, only the outputs.
/// Both sides of MLA are keys.
void spread_overflows(std::span<const Overflow> overflows, const LayerShape& shape,
                      LayerErrors& errors) {
  for (const Overflow& overflow : overflows) {
    for (int head = 0; head < std::ssize(errors[Metric::output_nmse]); ++head) {
      if (shape.kv_head_of(head) != overflow.head) continue;
      errors[Metric::output_nmse][head] = kInfinity;
      if (overflow.side == Side::key || shape.mla) errors[Metric::attention_kl][head] = kInfinity;
    }
  }
}

/// A layer's side, cut into the tokens that a codec may have been fitted on and those that judge
/// it.
struct Parts {
  struct Part {
    Part(const TensorView& all, TokenRange tokens, TokenRange lossy)
        : first(tokens.begin),
          view(all.tokens(first, tokens.size())),
          quantized{std::max(lossy.begin, first) - first, lossy.end - first} {}

    int64_t first;
    TensorView view;
    TokenRange quantized;  ///< within the view
  };

  Parts(const CapturedLayer& layer, Side side, Keep keep, FitUse use)
      : unjudged(layer.cache[side], {0, use.judged_from}, layer.quantized_tokens(keep)),
        judged(layer.cache[side], {use.judged_from, layer.tokens()}, layer.quantized_tokens(keep)) {
  }

  Part unjudged, judged;
};

}  // namespace

Analyzer::Analyzer(std::shared_ptr<const Capture> capture, std::shared_ptr<Backend> backend)
    : capture_(std::move(capture)),
      backend_(std::move(backend)),
      device_(backend_->device_name()),
      text_(capture_->text_identity()),
      device_layers_(*capture_, *backend_),
      last_coded_(*backend_) {}

FitUse Analyzer::fit_use(CacheSlot slot, const LayerPlan& plan, Side side) const {
  return kvlens::fit_use(plan, side, capture_->layers[slot], text_);
}

const Fit& Analyzer::fit(CacheSlot slot, const LayerPlan& plan, Side side) {
  static const Fit nothing;
  const Codec& codec = plan.codecs[side];
  if (!codec.needs_fit()) return nothing;
  const FitUse use = fit_use(slot, plan, side);
  if (use.origin != FitOrigin::capture) return plan.calibrations[side]->layers.at(plan.shape.index);
  fit_on_capture(std::array{PlannedSide{slot, &plan, side}}, {});
  return own_fits_.at({slot, side, fitted_like(codec)});
}

void Analyzer::fit_on_capture(std::span<const PlannedSide> sides, const Progress& progress) {
  const auto key_of = [](const PlannedSide& one) {
    return std::tuple{one.slot, one.side, fitted_like(one.plan->codecs[one.side])};
  };
  std::vector<PlannedSide> due;
  std::ranges::copy_if(sides, std::back_inserter(due), [&](const PlannedSide& one) {
    return fit_use(one.slot, *one.plan, one.side).origin == FitOrigin::capture &&
           !own_fits_.contains(key_of(one));
  });
  const auto make = [&](size_t i) {
    const auto [slot, plan, side] = due[i];
    const int64_t end = fit_use(slot, *plan, side).judged_from;
    if (end == 0) {
      throw InputError(
          "layer {} has too few tokens to calibrate a codec and still measure its error",
          plan->shape.index);
    }
    return task_on_start(plan->codecs[side], capture_->layers[slot], plan->shape.attention, side,
                         end, *backend_);
  };
  fit_many(
      due.size(), make, [&](size_t i, Fit fit) { own_fits_[key_of(due[i])] = std::move(fit); },
      progress);
}

FittedCodec Analyzer::fitted(CacheSlot slot, const LayerPlan& plan, Side side) {
  const Fit& frozen = fit(slot, plan, side);
  try {
    return last_coded_.fitted({slot, side}, coding(slot, plan, side),
                              site_of(capture_->layers[slot], side), frozen);
  } catch (const InputError& error) {
    throw InputError("layer {}, {}s: {}", plan.shape.index, name_of(side), error.what());
  }
}

int Analyzer::paired_channels(CacheSlot slot, const LayerPlan& plan, Side side) const {
  return kvlens::paired_channels(plan, side, capture_->layers[slot].rope[side]);
}

CapturedLayer Analyzer::resident(CacheSlot slot, const LayerPlan& plan, Side side) {
  return paired_channels(slot, plan, side) > 0 ? device_layers_.fetch_paired(slot, side)
                                               : resident(slot);
}

Tensor Analyzer::rounded_queries(CacheSlot slot, const LayerPlan& plan) {
  const Side side = plan.shape.rotated_side();
  const Tensor rounded = kvlens::rounded_queries(
      resident(slot, plan, side).queries, fitted_queries(plan), plan.arithmetic.queries, *backend_);
  return unpaired(backend_->to_host(rounded), paired_channels(slot, plan, side));
}

Coding Analyzer::coding(CacheSlot slot, const LayerPlan& planned, Side side) const {
  const SharedCalibration& saved = planned.calibrations[side];
  return {planned.codecs[side], fit_use(slot, planned, side),
          saved ? saved.digest_of(planned.shape.index) : 0, paired_channels(slot, planned, side)};
}

Analyzer::TensorKey Analyzer::tensor_key(CacheSlot slot, const LayerPlan& planned, Keep keep,
                                         Side side) const {
  return {slot, side, {coding(slot, planned, side), keep_of(planned.codecs[side], keep)}};
}

Analyzer::AttentionKey Analyzer::attention_key(CacheSlot slot, const LayerPlan& planned,
                                               Keep keep) const {
  return {slot, std::get<SideKey>(tensor_key(slot, planned, keep, Side::key)),
          std::get<SideKey>(tensor_key(slot, planned, keep, Side::value)), planned.arithmetic,
          planned.rounding};
}

Analysis Analyzer::analyze(const Plan& plan, const Progress& progress) {
  plan.check_fits();
  // A head's errors depend on its own codecs alone, so each group's are tried on the whole layer.
  for (size_t round = 0, rounds = 1; round < rounds; ++round) {
    Plan uniform = plan;
    for (LayerPlan& layer : uniform.layers) {
      const std::vector<HeadGroup> groups = layer.head_groups();
      rounds = std::max(rounds, groups.size());
      layer = groups[std::min(round, groups.size() - 1)].plan;
    }
    retry_on_oom([&] { measure(uniform, plan.layers.indices(), progress); });
  }
  return remembered(plan).value();
}

LayerErrors Analyzer::analyze_layer(CacheSlot slot, const LayerPlan& plan, Keep keep,
                                    const Progress& progress) {
  Plan alone;
  alone.keep = keep;
  for (const LayerShape& shape : capture_->shape.layers) alone.layers.push_back({shape, {}});
  alone.layers[slot] = plan;
  retry_on_oom([&] { measure(alone, std::array{slot}, progress); });
  return remembered(slot, plan, keep).value();
}

/// Finishes one layer before the next, so that a layer that streams is copied once.
void Analyzer::measure(const Plan& plan, std::span<const CacheSlot> slots,
                       const Progress& progress) {
  std::vector<CacheSlot> unknown;
  std::vector<PlannedSide> sides;
  for (const CacheSlot slot : slots) {
    if (attention_errors_.contains(attention_key(slot, plan.layers[slot], plan.keep))) continue;
    unknown.push_back(slot);
    for (const Side side : kSides) sides.push_back({slot, &plan.layers[slot], side});
  }
  fit_on_capture(sides, progress);
  for (int64_t i = 0; i < std::ssize(unknown); ++i) {
    const CacheSlot slot = unknown[i];
    const Progress step =
        progress.within("Measuring the error", to_int(slot), std::ssize(plan.layers));
    resident(slot);
    if (i + 1 < std::ssize(unknown)) device_layers_.prefetch(unknown[i + 1]);
    BySide<Tensor> lossy;
    for (const Side side : kSides) {
      const bool is_known =
          tensor_errors_.contains(tensor_key(slot, plan.layers[slot], plan.keep, side));
      if (!is_known) step.step({});
      lossy[side] = decoded(slot, plan.layers[slot], side);
      if (!is_known) measure_side(plan, slot, side, lossy[side]);
    }
    step.step({});
    LayerErrors errors = attention_errors(slot, plan.layers[slot], plan.keep, lossy);
    const std::scoped_lock lock(mutex_);
    attention_errors_[attention_key(slot, plan.layers[slot], plan.keep)] = std::move(errors);
  }
}

Tensor Analyzer::decoded(CacheSlot slot, const LayerPlan& plan, Side side) {
  if (!capture_->layers[slot].queries) return {};
  Tensor exact = resident(slot, plan, side).cache[side];
  if (!plan.codecs[side].is_lossy()) return exact;
  fitted(slot, plan, side);
  return last_coded_.round_trip({slot, side}, exact);
}

/// A sweep on the general path would encode once more. Only a sweep counts clipped values, though.
void Analyzer::measure_side(const Plan& plan, CacheSlot slot, Side side, const Tensor& decoded) {
  const LayerPlan& planned = plan.layers[slot];
  const Codec& codec = planned.codecs[side];
  if (!decoded || !codec.is_lossy() || codec.has_fixed_scale() ||
      backend_->has_fused_kernels(fitted(slot, planned, side)))
    return sweep(plan, slot, side);
  const CapturedLayer layer = resident(slot, planned, side);
  const auto sums_of = [&](const Parts::Part& part) {
    return part.view.extent.tokens == 0
               ? std::vector<HeadSums>(part.view.extent.heads)
               : backend_->compare(part.view, decoded.tokens(part.first, part.view.extent.tokens),
                                   part.quantized);
  };
  const Parts parts(layer, side, keep_of(codec, plan.keep), fit_use(slot, planned, side));
  remember(plan, slot, side, sums_of(parts.judged), sums_of(parts.unjudged));
}

/// Later layers of the same kind go through the backend along with `first`, if they are at hand.
void Analyzer::sweep(const Plan& plan, CacheSlot first, Side side) {
  const auto is_known = [&](CacheSlot slot) {
    return tensor_errors_.contains(tensor_key(slot, plan.layers[slot], plan.keep, side));
  };
  const auto kind_of = [&](CacheSlot slot) {
    const Tensor& tensor = capture_->layers[slot].cache[side];
    const Codec& codec = plan.layers[slot].codecs[side];
    // A fit or a layer's own RoPE would give the layers different tables, and a paired copy may
    // not outlive the next one.
    const bool is_shared = !codec.needs_fit() && !has_transform_besides_rotation(codec) &&
                           paired_channels(slot, plan.layers[slot], side) == 0;
    return std::tuple(codec, tensor.dtype, tensor.extent,
                      is_shared ? std::nullopt : std::optional(slot));
  };
  const LayerPlan& planned = plan.layers[first];
  const Codec& codec = planned.codecs[side];
  const auto parts_of = [&](CacheSlot slot) {
    return Parts(resident(slot, planned, side), side, keep_of(codec, plan.keep),
                 fit_use(first, planned, side));
  };

  const Parts parts = parts_of(first);
  const Extent extent = capture_->layers[first].cache[side].extent;
  std::vector<TensorView> batch{parts.judged.view};
  for (CacheSlot slot = next_slot(first);
       slot < plan.layers.end_index() && device_layers_.stays(slot) &&
       kind_of(slot) == kind_of(first) && !is_known(slot) &&
       std::ssize(batch) * extent.elements() < kValuesPerSweep;
       slot = next_slot(slot)) {
    batch.push_back(parts_of(slot).judged.view);
  }
  const auto sums_of = [&](const Parts::Part& part, std::span<const TensorView> views) {
    if (!codec.is_lossy() || part.view.extent.tokens == 0)
      return std::vector<HeadSums>(views.size() * extent.heads);
    return backend_->sweep(fitted(first, planned, side).from(0, part.first), views, part.quantized);
  };
  const std::vector<HeadSums> sums = sums_of(parts.judged, batch);
  // Only a layer with a fit has unjudged tokens, and that goes alone.
  const std::vector<HeadSums> unjudged = sums_of(parts.unjudged, std::array{parts.unjudged.view});
  for (size_t i = 0; i < batch.size(); ++i) {
    remember(plan, static_cast<CacheSlot>(to_int(first) + i), side,
             std::span(sums).subspan(i * extent.heads, extent.heads), unjudged);
  }
}

void Analyzer::remember(const Plan& plan, CacheSlot slot, Side side, std::span<const HeadSums> sums,
                        std::span<const HeadSums> unjudged) {
  const LayerPlan& planned = plan.layers[slot];
  const Codec& codec = planned.codecs[side];
  TensorErrors errors{{}, {}, {fit_use(slot, planned, side)}};
  if (codec.has_fixed_scale()) {
    const auto [least, greatest] = std::ranges::minmax(
        codec.observes_range() ? fit(slot, planned, side).scale : std::vector{1.0F});
    errors.scales.least_scale = least;
    errors.scales.greatest_scale = greatest;
    const Parts::Part part =
        Parts(capture_->layers[slot], side, keep_of(codec, plan.keep), errors.scales.use).judged;
    const auto values =
        static_cast<double>(std::max<int64_t>(part.quantized.size(), 1) * part.view.extent.dim);
    for (const HeadSums& head : sums) {
      errors.scales.clipped.push_back(head.clipped / values);
      errors.scales.flushed.push_back(head.flushed / values);
    }
  }
  for (int head = 0; head < std::ssize(sums); ++head) {
    errors.nmse.push_back(infinite_if_nan(sums[head].nmse()));
    // Attention reads the fitted tokens too, so an overflow among them must be named as well.
    if (std::isfinite(sums[head].error + unjudged[head].error)) continue;
    // Rare, so the sweep does not track places; look again at this head alone.
    const std::vector<double> by_token =
        head_errors(head_sample(*this, plan, slot, side, head)).by_token.error;
    const auto overflows = [](double error) { return error > kLargestSummable; };
    const auto first = std::ranges::find_if(by_token, overflows);
    if (first == by_token.end()) continue;
    errors.overflows.push_back({side, head, resident(slot).first_token + (first - by_token.begin()),
                                std::ranges::count_if(by_token, overflows)});
  }
  const std::scoped_lock lock(mutex_);
  tensor_errors_[tensor_key(slot, planned, plan.keep, side)] = std::move(errors);
}

LayerErrors Analyzer::attention_errors(CacheSlot slot, const LayerPlan& plan, Keep keep,
                                       const BySide<Tensor>& decoded) {
  if (!capture_->layers[slot].queries) return {};
  const CapturedLayer captured = resident(slot, plan, plan.shape.rotated_side());
  BySide<Keep> kept;
  int64_t judged_from = 0;
  for (const Side side : kSides) {
    kept[side] = captured.local(keep_of(plan.codecs[side], keep));
    judged_from = std::max(judged_from, fit_use(slot, plan, side).judged_from);
  }
  const std::optional<FittedCodec> of_queries = fitted_queries(plan);
  const Operand operand = plan.arithmetic.queries;
  const Tensor queries =
      of_queries || operand.is_lossy()
          ? kvlens::rounded_queries(captured.queries, of_queries, operand, *backend_)
          : Tensor();
  AttentionProblem problem = attention_problem(captured, plan.shape, decoded, kept);
  problem.rounded_queries = queries;
  problem.probabilities = plan.arithmetic.probabilities;
  return errors_by_head(backend_->attention_error(problem), captured, plan.shape, judged_from);
}

std::optional<LayerErrors> Analyzer::remembered(CacheSlot slot, const LayerPlan& planned,
                                                Keep keep) const {
  if (planned.has_head_overrides()) {
    std::vector<LayerErrors> by_group;
    for (const HeadGroup& group : planned.head_groups()) {
      std::optional<LayerErrors> own = remembered(slot, group.plan, keep);
      if (!own) return std::nullopt;
      by_group.push_back(std::move(*own));
    }
    return merged_heads(planned, by_group);
  }
  const auto attention = attention_errors_.find(attention_key(slot, planned, keep));
  if (attention == attention_errors_.end()) return std::nullopt;
  LayerErrors errors = attention->second;
  for (const Side side : kSides) {
    const TensorErrors& tensor = tensor_errors_.at(tensor_key(slot, planned, keep, side));
    errors[nmse_of(side)] = tensor.nmse;
    errors.scales[side] = tensor.scales;
    errors.overflows.insert(errors.overflows.end(), tensor.overflows.begin(),
                            tensor.overflows.end());
    if (const Codec& codec = planned.codecs[side]; codec.is_lossy()) {
      errors.quantized_tokens =
          std::max(errors.quantized_tokens,
                   capture_->layers[slot].quantized_tokens(keep_of(codec, keep)).size());
    }
  }
  const LayerShape& shape = planned.shape;
  spread_overflows(errors.overflows, shape, errors);
  for (LayerErrors& reader : errors.by_reader) spread_overflows(errors.overflows, shape, reader);
  return errors;
}

std::optional<Analysis> Analyzer::remembered(const Plan& plan) const {
  if (!plan.fit_errors.empty()) return std::nullopt;
  const std::scoped_lock lock(mutex_);
  Analysis analysis{plan, capture_->tokens, {}, device_};
  for (const CacheSlot slot : plan.layers.indices()) {
    std::optional<LayerErrors> errors = remembered(slot, plan.layers[slot], plan.keep);
    if (!errors) return std::nullopt;
    analysis.if_quantized.push_back(std::move(*errors));
  }
  return analysis;
}

}  // namespace kvlens
