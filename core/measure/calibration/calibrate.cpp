#include "core/measure/calibration/calibrate.h"

#include <algorithm>

#include "core/base/error.h"
#include "core/base/text.h"
#include "core/measure/calibration/later_positions.h"
#include "core/plan/fit/text_overlap.h"
#include "core/plan/preset/plan.h"

namespace kvlens {
namespace {

FitSample sample_of(const CapturedLayer& layer, Side side, int64_t end, const Codec& codec,
                    const AttentionSpec& attention, Backend& backend) {
  const auto start_of = [&](const Tensor& tensor, int64_t count) {
    Tensor start = backend.to_host(tensor);
    start.extent.tokens = count;
    return start;
  };
  FitSample sample{.cache = start_of(layer.cache[side], end),
                   .first_position = layer.first_token,
                   .attention = attention};
  // Positions need not ascend, so only those that lead the list are sure to lie early.
  const auto late =
      std::ranges::find_if(layer.query_positions, [=](int64_t at) { return at >= end; });
  sample.query_positions.assign(layer.query_positions.begin(), late);
  const Tensor queries = layer.queries && !sample.query_positions.empty()
                             ? start_of(layer.queries, std::ssize(sample.query_positions))
                             : Tensor();
  if (queries) sample.queries = layer.queries_for(side, queries);
  // MLA's values meet the queries, as keys do.
  if (side == Side::key || sample.queries || !codec.transforms.has<Basis>()) return sample;
  sample.keys = start_of(layer.cache.key, end);
  sample.queries_of_keys = queries;
  sample.output_moment = layer.output_moment;
  return sample;
}

FitTask task_on_all(const Codec& codec, std::span<const CalibrationText> texts, CacheSlot slot,
                    Side side, int64_t context, Backend& backend) {
  std::vector<FitSample> samples;
  for (const CalibrationText& text : texts) {
    for (const Capture& document : text.documents) {
      const CapturedLayer& layer = document.layers[slot];
      samples.push_back(sample_of(layer, side, layer.tokens(), codec,
                                  document.shape.layers[slot].attention, backend));
    }
  }
  const Site site = site_of(texts[0].documents[0].layers[slot], side);
  if (follows_position(codec))
    std::ranges::move(at_later_positions(samples, site.rope, context), std::back_inserter(samples));
  return {codec, site, std::move(samples)};
}

void check_same_model(std::span<const CalibrationText> texts) {
  const auto same_cache = [](const LayerShape& a, const LayerShape& b) {
    return a.index == b.index && a.kv_heads == b.kv_heads && a.dim == b.dim;
  };
  for (const CalibrationText& text : texts) {
    if (!std::ranges::equal(text.documents[0].shape.layers, texts[0].documents[0].shape.layers,
                            same_cache)) {
      throw InputError(
          "{} and {} have different layers or heads; all calibration inputs must come from one "
          "model",
          texts[0].name, text.name);
    }
  }
}

/// All but the side, the codec and the fits.
Calibration provenance_of(std::span<const CalibrationText> texts) {
  Calibration calibration{
      .codec = {}, .origin = FitOrigin::calibrated, .model = texts[0].documents[0].shape};
  std::vector<std::string> sources;
  for (const auto& [name, documents] : texts) {
    std::vector<int64_t> identity;
    int64_t tokens = 0;
    for (const Capture& document : documents) {
      std::ranges::copy(document.text_identity(), std::back_inserter(identity));
      tokens += document.tokens;
    }
    sources.push_back(
        fmt::format("{} ({} tokens{})", name, tokens,
                    documents.size() > 1 ? fmt::format(" in {} documents", documents.size()) : ""));
    calibration.texts.push_back(TextOverlap(identity).fingerprint());
  }
  calibration.source = joined(sources);
  return calibration;
}

}  // namespace

Site site_of(const CapturedLayer& layer, Side side) {
  const Tensor& cache = layer.cache[side];
  return {.dim = static_cast<int>(cache.extent.dim),
          .heads = static_cast<int>(cache.extent.heads),
          .side = side,
          .dtype = cache.dtype,
          .rope = layer.rope[side],
          .first_position = layer.first_token};
}

FitTask task_on_start(const Codec& codec, const CapturedLayer& layer,
                      const AttentionSpec& attention, Side side, int64_t end, Backend& backend) {
  return {codec, site_of(layer, side), {sample_of(layer, side, end, codec, attention, backend)}};
}

void check_calibratable(const Preset& preset) {
  for (const Side side : kSides) {
    if (preset.codecs[side].needs_fit()) return;
    for (const Override& override : preset.overrides) {
      if (override.codecs[side].value_or(Codec()).needs_fit()) return;
    }
  }
  throw InputError(
      "{}: its codecs have nothing to calibrate; choose a codec with a static scale, such as "
      "fp8_tensor",
      preset.name);
}

Preset calibrated(Preset preset, std::span<const CalibrationText> texts, Backend& backend,
                  int64_t context, const Progress& progress) {
  check_calibratable(preset);
  check_same_model(texts);
  preset.calibrations.clear();
  const Capture& first = texts[0].documents[0];
  const Plan plan = resolve(preset, first.shape);
  const Calibration provenance = provenance_of(texts);
  std::map<std::pair<Side, Codec>, Calibration> by_codec;
  struct Due {
    const Codec* codec;
    CacheSlot slot;
    Side side;
    Fit* fit;
  };
  std::vector<Due> due;
  for (const CacheSlot slot : plan.layers.indices()) {
    const LayerPlan& layer = plan.layers[slot];
    for_each_codec(layer, [&](Side side, const Codec& codec, const SharedCalibration&) {
      if (!codec.needs_fit()) return;
      const auto [entry, is_new] = by_codec.try_emplace({side, fitted_like(codec)}, provenance);
      Calibration& calibration = entry->second;
      calibration.side = side;
      if (is_new) calibration.codec = codec;
      if (const auto [fit, is_due] = calibration.layers.try_emplace(layer.shape.index); is_due)
        due.push_back({&codec, slot, side, &fit->second});
    });
  }
  fit_many(
      due.size(),
      [&](size_t i) {
        return task_on_all(*due[i].codec, texts, due[i].slot, due[i].side, context, backend);
      },
      [&](size_t i, Fit fit) { *due[i].fit = std::move(fit); }, progress);
  for (auto& [codec, calibration] : by_codec)
    preset.calibrations.emplace_back(std::move(calibration));
  resolve(preset, first.shape).check_fits();
  return preset;
}

}  // namespace kvlens
