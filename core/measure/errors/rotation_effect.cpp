#include "core/measure/errors/rotation_effect.h"

#include <cmath>

#include "core/measure/errors/channel_order.h"
#include "core/runtime/backend/cpu/staged_kernels.h"

namespace kvlens {
namespace {

constexpr size_t kBins = 96;
constexpr std::array kRotationOfChoice{Rotation::none,  Rotation::hadamard, Rotation::hadamard,
                                       Rotation::dense, Rotation::ggml,     Rotation::vllm,
                                       Rotation::octave};

ValueDistribution spread_of(const TensorView& head) {
  const auto [heads, tokens, dim] = head.extent;
  // No coordinate of a vector with an RMS of 1 can exceed this.
  const double reach = std::sqrt(static_cast<double>(dim));
  ValueDistribution spread;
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

RotationEffect rotation_effect(Analyzer& analyzer, LayerPlan plan, CacheSlot slot, Side side,
                               int kv_head) {
  if (rotation_of(plan.codecs[side]) == Rotation::none) {
    plan.codecs[side] = with_rotation(plan.codecs[side], Rotation::hadamard);
    plan.calibrations[side] = {};
  }
  FittedCodec codec = analyzer.fitted(slot, plan, side).from(kv_head);
  // So that vLLM's rotation keeps lengths too.
  for (PartRotation& part : codec.stages.transforms.of<Rotate>().parts)
    part.gain = static_cast<float>(1 / std::sqrt(part.block));
  const CapturedLayer& captured = analyzer.capture().layers[slot];
  const Tensor head = analyzer.backend().to_host(captured.cache[side].head(kv_head));
  const int paired_channels = analyzer.paired_channels(slot, plan, side);
  const Tensor after =
      unpaired(cpu::transformed(codec, paired(head, paired_channels)), paired_channels);
  return {spread_of(head), spread_of(after), captured.first_token, head.extent.tokens};
}

RotationChoice rotation_choice_of(const Codec& codec) {
  const Rotate& rotate = codec.transforms.get<Rotate>();
  if (rotate.kind == Rotation::hadamard && rotate.seed) return RotationChoice::seeded_signs;
  return static_cast<RotationChoice>(std::ranges::find(kRotationOfChoice, rotate.kind) -
                                     kRotationOfChoice.begin());
}

Codec with_rotation(Codec codec, RotationChoice choice) {
  Rotate& rotate = codec.transforms.get<Rotate>();
  rotate.kind = kRotationOfChoice[static_cast<size_t>(choice)];
  if (choice == RotationChoice::seeded_signs) rotate.seed = rotate.seed.value_or(0);
  if (choice == RotationChoice::hadamard) rotate.seed.reset();
  return nearest_valid(codec);
}

RotationTrials rotation_trials(Analyzer& analyzer, const Plan& plan, Side side, RotationChoice also,
                               const Progress& progress) {
  RotationTrials trials{{also, {}}};
  for (const RotationChoice choice : kRotationTrials) trials[choice];
  for (auto& [choice, analysis] : trials) {
    Plan trial = plan;
    for (LayerPlan& layer : trial.layers) {
      // Queries with a block codec are rounded in the keys' basis.
      Codec& queries = layer.rounding.queries;
      if (side == Side::key && queries.code == Code::integer)
        queries = with_rotation(queries, choice);
      for_each_codec(layer,
                     [&, own = choice](Side its, Codec& codec, SharedCalibration& calibration) {
                       if (its != side) return;
                       codec = with_rotation(codec, own);
                       calibration = {};
                     });
    }
    analysis = analyzer.analyze(trial, progress);
  }
  return trials;
}

}  // namespace kvlens
