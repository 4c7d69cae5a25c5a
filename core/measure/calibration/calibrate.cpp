#include "core/measure/calibration/calibrate.h"

#include <algorithm>

#include "core/base/error.h"
#include "core/base/text.h"
#include "core/measure/calibration/later_positions.h"
#include "core/plan/fit/fitting.h"
#include "core/plan/fit/text_overlap.h"
#include "core/plan/preset/plan.h"

namespace kvlens {
namespace {

FitSample sample_of(const CapturedLayer& layer, Side side, int64_t end, Backend& backend) {
  FitSample sample{backend.to_host(layer.cache[side]), layer.first_token};
  sample.cache.extent.tokens = end;
  // Positions need not ascend, so only those that lead the list are sure to lie early.
  const auto late =
      std::ranges::find_if(layer.query_positions, [=](int64_t at) { return at >= end; });
  if (layer.queries && late != layer.query_positions.begin()) {
    sample.queries = layer.queries_for(side, backend.to_host(layer.queries));
    sample.queries.extent.tokens = late - layer.query_positions.begin();
  }
  return sample;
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

Fit fit_on_start(const Codec& codec, const CapturedLayer& layer, Side side, int64_t end,
                 Backend& backend) {
  return fit_codec(codec, site_of(layer, side), std::array{sample_of(layer, side, end, backend)});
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
  for (const Side side : kSides) {
    std::map<Codec, Calibration> by_codec;
    for (const CacheSlot slot : plan.layers.indices()) {
      const Codec& codec = plan.layers[slot].codecs[side];
      if (!codec.needs_fit()) continue;
      progress.step(fmt::format("Calibrating the {}s", name_of(side)), to_int(slot),
                    std::ssize(plan.layers));
      std::vector<FitSample> samples;
      for (const CalibrationText& text : texts) {
        for (const Capture& document : text.documents) {
          const CapturedLayer& captured = document.layers[slot];
          samples.push_back(sample_of(captured, side, captured.tokens(), backend));
        }
      }
      const Site site = site_of(first.layers[slot], side);
      if (follows_position(codec))
        std::ranges::move(at_later_positions(samples, site.rope, context),
                          std::back_inserter(samples));
      by_codec.try_emplace(codec, provenance).first->second.layers[plan.layers[slot].shape.index] =
          fit_codec(codec, site, samples);
    }
    for (auto& [codec, calibration] : by_codec) {
      calibration.side = side;
      calibration.codec = codec;
      preset.calibrations.emplace_back(std::move(calibration));
    }
  }
  resolve(preset, first.shape).check_fits();
  return preset;
}

}  // namespace kvlens
