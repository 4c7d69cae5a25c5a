#include "core/measure/errors/head_diagnosis.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include "core/measure/errors/attention_weights.h"
#include "core/measure/errors/head_errors.h"
#include "core/plan/preset/preset_edits.h"
#include "core/runtime/codec/codec_table.h"
#include "core/runtime/codec/staged_layout.h"

namespace kvlens {
namespace {

constexpr int64_t kSinkTokens = 4;
constexpr int64_t kMostQueriesShaped = 32;

AttentionShape attention_shape(Analyzer& analyzer, CacheSlot slot, int head) {
  const int64_t all = std::ssize(analyzer.capture().layers[slot].query_positions);
  const int64_t count = std::min(all, kMostQueriesShaped);
  const double share = 1 / static_cast<double>(count);
  AttentionShape shape;
  shape.cumulative.resize(
      1 + std::bit_width(static_cast<uint64_t>(analyzer.capture().layers[slot].tokens() - 1)));
  double entropy = 0;
  for (int64_t i = 0; i < count; ++i) {
    auto [tokens, weights, none] =
        attention_weights(analyzer, {}, slot, head, static_cast<int>(i * all / count));
    if (tokens.begin == 0) shape.first_share += share * weights.front();
    const auto recent =
        std::span(weights).last(std::min(tokens.size(), AttentionShape::kRecentTokens));
    shape.recent_share += share * std::reduce(recent.begin(), recent.end());
    for (const double weight : weights)
      entropy -= weight > 0 ? share * weight * std::log(weight) : 0;
    std::ranges::sort(weights, std::greater());
    std::inclusive_scan(weights.begin(), weights.end(), weights.begin());
    for (size_t power = 0; power < shape.cumulative.size(); ++power)
      shape.cumulative[power] += share * weights[std::min(size_t{1} << power, weights.size()) - 1];
  }
  shape.top_weight = shape.cumulative.front();
  shape.effective_tokens = std::exp(entropy);
  return shape;
}

std::vector<double> squares_of(std::vector<double> numbers) {
  for (double& number : numbers) number *= number;
  return numbers;
}

std::vector<double> energy_by_channel(const TensorView& queries, int head) {
  std::vector<double> energy(queries.extent.dim);
  for (int64_t query = 0; query < queries.extent.tokens; ++query) {
    for (int64_t c = 0; c < queries.extent.dim; ++c)
      energy[c] +=
          std::pow(queries.at(head, query, c), 2) / static_cast<double>(queries.extent.tokens);
  }
  return energy;
}

/// The widest of a family of our codecs that is no larger than `own`, and waits as that does.
std::optional<Codec> no_larger(const char* family, const Codec& own, int dim) {
  Codec codec = find_codec(fmt::format("{}1", family)).value();
  const Keep waiting = keep_of(own, {});
  codec.delay = static_cast<int>(waiting.last);
  codec.batch = waiting.group > 1 ? static_cast<int>(waiting.group) : 0;
  const auto [least, most] = widths_of(codec.code, codec.scale);
  for (codec.bits = most; codec.bits >= least; --codec.bits) {
    if (block_size(codec, dim).bytes_per_token() <= block_size(own, dim).bytes_per_token())
      return codec;
  }
  return std::nullopt;
}

std::vector<Cure> likely_cures(const LayerPlan& layer, Keep keep) {
  std::vector<Cure> cures;
  const auto add = [&](Side side, const std::optional<Codec>& codec, const std::string& title) {
    if (!codec || *codec == layer.codecs[side]) return;
    cures.push_back({codec->is_lossy() ? fmt::format("{} ({})", title, label_of(*codec)) : title});
    cures.back().codecs[side] = codec;
  };
  for (const Side side : kSides) {
    const Codec& own = layer.codecs[side];
    if (!own.is_lossy()) continue;
    Codec wider = own;
    ++wider.bits;
    add(side, nearest_valid(wider), fmt::format("Give its {}s one more bit", name_of(side)));
    add(side, no_larger("unbiased", own, layer.shape.dim[side]),
        fmt::format("Subtract its mean {}, in no more bytes", name_of(side)));
    if (side == Side::key)
      add(side, no_larger("graded", own, layer.shape.dim[side]),
          "Fit a basis to its keys, in no more bytes");
    add(side, Codec(), fmt::format("Leave its {}s unquantized", name_of(side)));
  }
  if (!layer.has_codec()) return cures;
  if (keep.first < kSinkTokens)
    cures.push_back(
        {fmt::format("Keep the first {} tokens unquantized, in all layers", kSinkTokens),
         {},
         {kSinkTokens, keep.last}});
  if (constexpr int64_t kLast = AttentionShape::kRecentTokens; keep.last < kLast)
    cures.push_back({fmt::format("Keep the last {} tokens unquantized, in all layers", kLast),
                     {},
                     {keep.first, kLast}});
  return cures;
}

/// The plan as `Cure::applied_to` would leave it.
Plan cured(Plan plan, const Cure& cure, CacheSlot slot, int kv_head) {
  LayerPlan& layer = plan.layers[slot];
  for (const Side side : kSides) {
    const std::optional<Codec>& codec = cure.codecs[side];
    if (!codec) continue;
    const SharedCalibration saved = layer.of_head(kv_head).calibrations[side];
    const bool still_serves = saved && fitted_like(saved->codec) == fitted_like(*codec);
    layer.heads[side][kv_head] = {*codec, still_serves ? saved : SharedCalibration()};
    layer.rounding = {};  // no engine serves it now
  }
  if (!cure.codecs.key && !cure.codecs.value) plan.keep = cure.keep;
  return plan;
}

}  // namespace

Preset Cure::applied_to(Preset preset, const ModelShape& shape, CacheSlot slot, int kv_head) const {
  for (const Side side : kSides) {
    if (const std::optional<Codec>& codec = codecs[side])
      preset =
          with_head_codec(std::move(preset), side, *codec, shape, shape.index_of(slot), kv_head);
  }
  if (!codecs.key && !codecs.value) preset.keep = keep;
  return preset;
}

std::vector<double> HeadDiagnosis::noise_shares() const {
  std::vector<double> shares(key_error.size());
  std::ranges::transform(query_energy, key_error, shares.begin(), std::multiplies());
  const double sum = std::reduce(shares.begin(), shares.end());
  for (double& share : shares) share = std::isnormal(sum) ? share / sum : 0;
  return shares;
}

std::optional<HeadDiagnosis> diagnose_head(Analyzer& analyzer, Plan plan, CacheSlot slot, int head,
                                           int64_t context, const Progress& progress) {
  plan.check_fits();
  plan.layers[slot].ignored = false;
  const int kv_head = plan.layers[slot].shape.kv_head_of(head);
  const LayerPlan layer = plan.layers[slot].of_head(kv_head);
  const Progress quiet{{}, progress.stop};
  const auto output_of = [&](const LayerPlan& own, Keep keep) {
    const std::vector<double> all =
        analyzer.analyze_layer(slot, own, keep, quiet)[Metric::output_nmse];
    return all.empty() ? NAN : all[head];
  };
  const LayerErrors errors = analyzer.analyze_layer(slot, layer, plan.keep, quiet);
  if (errors[Metric::output_nmse].empty()) return std::nullopt;

  HeadDiagnosis found{.output_nmse = errors[Metric::output_nmse][head],
                      .logit_noise = std::sqrt(errors.logit_variance[head]),
                      .attention = attention_shape(analyzer, slot, head),
                      .cache_bytes = footprint(plan, context).bytes};
  for (const Side side : kSides) {
    found.nmse[side] = errors[nmse_of(side)][kv_head];
    found.output_alone[side] = output_of(layer.side_alone(side), plan.keep);
  }
  const CapturedLayer& captured = analyzer.capture().layers[slot];
  found.query_energy = energy_by_channel(
      captured.queries_for(Side::key, analyzer.backend().to_host(captured.queries)), head);
  const Profile keys =
      head_errors(head_sample(analyzer, plan, slot, Side::key, kv_head)).by_channel;
  found.key_energy = squares_of(keys.signal);
  found.key_error = squares_of(keys.error);

  const std::vector<Cure> cures = likely_cures(layer, plan.keep);
  for (Cure cure : cures) {
    progress.step("Trying cures", std::ssize(found.cures), std::ssize(cures));
    const Plan after = cured(plan, cure, slot, kv_head);
    cure.output_nmse = output_of(after.layers[slot].of_head(kv_head), after.keep);
    cure.added_bytes = footprint(after, context).bytes - found.cache_bytes;
    if (!std::isnan(cure.output_nmse)) found.cures.push_back(std::move(cure));
  }
  std::ranges::stable_sort(found.cures, {}, &Cure::output_nmse);
  return found;
}

}  // namespace kvlens
