#include "core/workbench/study/study.h"

#include <algorithm>

#include "core/deploy/engines/served.h"
#include "core/model/weights/weight_files.h"
#include "core/plan/preset/preset_library.h"
#include "core/plan/preset/preset_yaml.h"

namespace kvlens {
namespace {

template <typename Entry, typename IsReplaced>
void add_latest(std::vector<Entry>& entries, Entry entry, IsReplaced is_replaced) {
  std::erase_if(entries, is_replaced);
  entries.push_back(std::move(entry));
  if (entries.size() > Results::kMostKept) entries.erase(entries.begin());
}

/// Ignored layers are measured too.
bool has_errors_of(const Analysis& known, const Plan& plan, CacheSlot slot) {
  const LayerPlan& a = known.plan.layers[slot];
  const LayerPlan& b = plan.layers[slot];
  return known.plan.keep == plan.keep && a.codecs == b.codecs && a.arithmetic == b.arithmetic &&
         a.calibrations == b.calibrations && a.rounding == b.rounding && a.heads == b.heads;
}

}  // namespace

void Results::add(const Preset& preset, const Analysis& analysis) {
  const std::optional<Analysis> known = analysis_of(analysis.plan);
  if (known && (known->has_kl() || !analysis.has_kl())) return;
  add_latest(errors, {preset, analysis},
             [&](const auto& old) { return old.second.plan.acts_like(analysis.plan); });
}

void Results::add(const Preset& preset, const SharedQuality& quality) {
  add_latest(qualities, {preset, quality},
             [&](const MeasuredPlan& old) { return old.quality->plan.acts_like(quality->plan); });
}

std::optional<Analysis> Results::analysis_of(const Plan& plan) const {
  if (!plan.fit_errors.empty()) return std::nullopt;
  // One analysis names one device.
  for (const auto& [preset, lead] : errors) {
    Analysis whole{plan, lead.tokens, {}, lead.device};
    for (const CacheSlot slot : plan.layers.indices()) {
      const Analysis* known = nullptr;
      for (const auto& [other, own] : errors) {
        if (own.device == whole.device && has_errors_of(own, plan, slot) &&
            (known == nullptr || own.has_kl()))
          known = &own;
      }
      if (known == nullptr) break;
      whole.if_quantized.push_back(known->if_quantized[slot]);
      whole.kl_provenance = known->kl_provenance;
    }
    if (whole.if_quantized.size() == plan.layers.size()) return whole;
  }
  return std::nullopt;
}

SharedQuality quality_among(std::span<const MeasuredPlan> measured, const Plan& plan) {
  const auto found = std::ranges::find_if(measured, [&](const MeasuredPlan& one) {
    return one.quality && one.quality->plan.acts_like(plan);
  });
  return found == measured.end() ? nullptr : found->quality;
}

SharedQuality Results::quality_of(const Plan& plan) const { return quality_among(qualities, plan); }

WrittenPreset written_out(const Preset& preset) { return {preset, to_yaml(preset)}; }

std::vector<Preset> Study::compared() const {
  std::vector<Preset> all(presets.size());
  std::ranges::transform(presets, all.begin(), &WrittenPreset::preset);
  return all;
}

Deployment Study::deployed() const {
  return deployment_for(deployment, compared(), capture->shape);
}

std::vector<Plan> Study::plans() const {
  const Deployment served = deployed();
  std::vector<Plan> all;
  all.reserve(presets.size());
  for (const WrittenPreset& written : presets)
    all.push_back(
        resolve_served(as_edited(written.preset, capture->shape), capture->shape, served));
  return all;
}

Origin origin_of(ModelRequest request, const PreparedRun& run) {
  // A study may be opened from another folder.
  request.model =
      run.exact_model.empty() ? std::filesystem::absolute(request.model).string() : run.exact_model;
  if (request.token_ids_file) {
    request.token_ids_file = std::filesystem::absolute(*request.token_ids_file);
    request.texts.clear();
  }
  return {std::move(request), study_weights_digest(run.model.folder), run.corpus.name};
}

Preset baseline_preset() {
  Preset exact;
  exact.name = kBaselineName;
  return exact;
}

std::vector<Plan> with_baseline(std::vector<Plan> plans, const ModelShape& shape) {
  plans.insert(plans.begin(), resolve(baseline_preset(), shape));
  return plans;
}

Selection first_selection(const Capture& capture) {
  // A middle layer, since the built-in presets ignore the outer ones; and the last query.
  return {.slot = static_cast<CacheSlot>(capture.shape.layers.size() / 2), .query = kMaxTokens};
}

std::vector<Plan> resolve_all(std::span<const Preset> presets, const ModelShape& shape) {
  std::vector<Plan> plans;
  plans.reserve(presets.size());
  for (const Preset& preset : presets) plans.push_back(resolve(preset, shape));
  return plans;
}

std::shared_ptr<const Capture> outline_of(const Capture& capture) {
  return std::make_shared<const Capture>(
      Capture{capture.shape, {}, capture.tokens, capture.token_ids, capture.config});
}

}  // namespace kvlens
