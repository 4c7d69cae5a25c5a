#include "core/analysis/rotation_effect.h"

#include <cmath>

#include "core/backend/cpu/cpu_backend.h"

namespace kvlens {
namespace {

constexpr size_t kBins = 96;

Spread spread_of(const TensorView& head) {
  const auto [heads, tokens, dim] = head.extent;
  // No coordinate of a vector with an RMS of 1 can exceed this.
  const double reach = std::sqrt(static_cast<double>(dim));
  Spread spread;
  spread.tokens_per_column = ceil_div(tokens, kMaxMapColumns);
  spread.columns = ceil_div(tokens, spread.tokens_per_column);
  spread.magnitudes.resize(spread.columns * dim);
  spread.channel_rms.resize(dim);
  spread.histogram = {-reach, reach, std::vector<int64_t>(kBins)};

  std::vector<double> vector(dim);
  int64_t vectors = 0;
  for (int64_t token = 0; token < tokens; ++token) {
    double squares = 0;
    double peak = 0;
    for (int64_t channel = 0; channel < dim; ++channel) {
      const double value = vector[channel] = head.at(0, token, channel);
      float& cell = spread.magnitudes[token / spread.tokens_per_column * dim + channel];
      cell = std::max(cell, static_cast<float>(std::abs(value)));
      spread.channel_rms[channel] += value * value;
      squares += value * value;
      peak = std::max(peak, std::abs(value));
    }
    if (squares == 0) continue;  // a zero vector has no direction
    const double rms = std::sqrt(squares / static_cast<double>(dim));
    ++vectors;
    spread.peak_to_rms += peak / rms;
    for (const double value : vector) {
      const double scaled = value / rms;
      spread.histogram.add(scaled);
      spread.kurtosis += scaled * scaled * scaled * scaled;
    }
  }
  for (double& sum : spread.channel_rms) sum = std::sqrt(sum / static_cast<double>(tokens));
  spread.kurtosis /= static_cast<double>(std::max<int64_t>(vectors * dim, 1));
  spread.peak_to_rms /= static_cast<double>(std::max<int64_t>(vectors, 1));
  return spread;
}

}  // namespace

RotationEffect rotation_effect(const TensorView& head, const Codec& codec, int64_t first_token) {
  Codec rotating = codec;
  rotating.rotation = Rotation::hadamard;
  const Tensor after = rotated(FittedCodec(rotating, static_cast<int>(head.extent.dim)), head);
  return {spread_of(head), spread_of(after), first_token, head.extent.tokens};
}

RotationChoice rotation_choice_of(const Codec& codec) {
  if (codec.rotation == Rotation::none) return RotationChoice::none;
  return codec.sign_seed ? RotationChoice::seeded_signs : RotationChoice::hadamard;
}

Codec with_rotation(Codec codec, RotationChoice choice) {
  codec.rotation = choice == RotationChoice::none ? Rotation::none : Rotation::hadamard;
  codec.sign_seed = choice == RotationChoice::seeded_signs
                        ? std::optional(codec.sign_seed.value_or(0))
                        : std::nullopt;
  return nearest_valid(codec);
}

RotationTrials rotation_trials(Analyzer& analyzer, const Plan& plan, Side side,
                               const Progress& progress) {
  RotationTrials trials;
  for (const RotationChoice choice : kRotationChoices) {
    Plan trial = plan;
    for (LayerPlan& layer : trial.layers)
      layer.codecs[side] = with_rotation(layer.codecs[side], choice);
    trials[static_cast<size_t>(choice)] = analyzer.analyze(trial, progress);
  }
  return trials;
}

}  // namespace kvlens
