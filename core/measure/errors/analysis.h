#pragma once

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "core/deploy/engines/plan_warnings.h"
#include "core/measure/errors/fit_use.h"
#include "core/plan/preset/footprint.h"

namespace kvlens {

enum class Metric { key_nmse, value_nmse, attention_kl, output_nmse, key_kl, value_kl };
/// Those that a capture alone gives.
inline constexpr std::array kErrorMetrics{Metric::key_nmse, Metric::value_nmse,
                                          Metric::attention_kl, Metric::output_nmse};
inline constexpr std::array kMetrics{Metric::key_nmse,    Metric::value_nmse, Metric::attention_kl,
                                     Metric::output_nmse, Metric::key_kl,     Metric::value_kl};

std::string_view name_of(Metric metric);
// For people. In an MLA layer, the sides are its latent and its RoPE key.
std::string metric_title(Metric metric, const LayerShape& layer);
std::string_view metric_explanation(Metric metric);
constexpr Metric nmse_of(Side side) {
  return side == Side::key ? Metric::key_nmse : Metric::value_nmse;
}
constexpr Metric kl_of(Side side) { return side == Side::key ? Metric::key_kl : Metric::value_kl; }
/// Whether it is a share of the KL at the model's output, which takes the weights.
constexpr bool is_output_kl(Metric metric) {
  return metric == Metric::key_kl || metric == Metric::value_kl;
}
/// Attention metrics have a number for each query head; the others, for each KV head.
constexpr bool is_attention(Metric metric) {
  return metric == Metric::attention_kl || metric == Metric::output_nmse;
}

/// Vectors of one head whose scale, minimum or norm is too large for its stored type.
struct Overflow {
  Side side;
  int head;
  int64_t first_token;
  int64_t count;
};

/// One layer's errors, head by head. A head that an overflow reaches has infinite error.
struct LayerErrors {
  std::array<std::vector<double>, kMetrics.size()> by_metric;  ///< attention: empty with no queries
  std::vector<Overflow> overflows;
  int64_t quantized_tokens = 0;  ///< on the side that has more
  BySide<ScaleReport> scales;
  // For each query head, where attention was measured; see `LogitSums`.
  std::vector<double> logit_bias;
  std::vector<double> logit_variance;
  std::vector<double> first_token_share;  ///< of the exact attention
  /// A shared cache's attention figures, above, are over the queries of all layers that read it.
  /// These are each one's own: the owner's, then its `readers`'. Empty for any other cache.
  std::vector<LayerErrors> by_reader;

  std::vector<double>& operator[](Metric metric) { return by_metric[static_cast<size_t>(metric)]; }
  const std::vector<double>& operator[](Metric metric) const {
    return by_metric[static_cast<size_t>(metric)];
  }
  /// Over the heads; nothing if the metric was not measured.
  std::optional<double> mean(Metric metric) const;
  /// The layer's figure: that mean, or the sum of the heads' shares of the output KL.
  std::optional<double> overall(Metric metric) const;
};

/// Each KV head's figures from its own group's. `by_group` is in the order of `head_groups`.
LayerErrors merged_heads(const LayerPlan& layer, std::span<const LayerErrors> by_group);

/// `first` minus `second`, head by head. It is infinite where either overflows.
std::vector<double> difference(const LayerErrors& first, const LayerErrors& second, Metric metric);
/// Head by head, negative where `after` is lower; NaN where either is zero or infinite.
std::vector<double> change_in_decibels(const LayerErrors& before, const LayerErrors& after,
                                       Metric metric);

/// What a plan does to a capture. Immutable.
struct Analysis {
  Plan plan;
  int64_t tokens = 0;
  BySlot<LayerErrors> if_quantized;  ///< ignored layers included
  std::string device{};              ///< that measured it
  std::string kl_provenance{};       ///< of the shares of the output KL, if it has them

  bool has_kl() const;
  /// The sum of all those shares.
  double predicted_kl() const;
  /// What the plan really does: zero for an ignored layer.
  LayerErrors errors(CacheSlot slot) const;
  /// The mean of `errors` over the layers.
  std::optional<double> mean(Metric metric) const;
  /// Of a figure such as `logit_bias`, over the heads of all quantized layers.
  std::optional<double> mean_where_quantized(std::vector<double> LayerErrors::*figure) const;
  std::vector<std::string> warnings() const;
  /// Where the frozen numbers came from, and which tokens judged them: a sentence for each way.
  std::vector<std::string> fit_notes() const;
};

/// One point of error against size.
struct RateDistortion {
  double bits_per_value;
  double nmse;
};
/// For one side, over the layers that quantize it; nothing if none does.
std::optional<RateDistortion> rate_distortion(const Analysis& analysis, Side side);
/// For the whole cache: both sides, with ignored layers at 16 bits and no error.
RateDistortion rate_distortion(const Analysis& analysis);

/// No quantizer of this many bits a value has a lower nmse on random vectors.
double distortion_bound(double bits_per_value);

}  // namespace kvlens
