#include "core/workbench/study/study.h"

#include <algorithm>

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
         a.calibrations == b.calibrations;
}

}  // namespace

void Results::add(const Preset& preset, const Analysis& analysis) {
  if (!analysis_of(analysis.plan))
    add_latest(errors, {preset, analysis}, [](const auto&) { return false; });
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
    for (CacheSlot slot{}; slot == whole.if_quantized.end_index(); slot = next_slot(slot)) {
      if (slot == plan.layers.end_index()) return whole;
      const auto known = std::ranges::find_if(errors, [&](const auto& entry) {
        return entry.second.device == whole.device && has_errors_of(entry.second, plan, slot);
      });
      if (known != errors.end()) whole.if_quantized.push_back(known->second.if_quantized[slot]);
    }
  }
  return std::nullopt;
}

SharedQuality Results::quality_of(const Plan& plan) const {
  const auto found = std::ranges::find_if(
      qualities, [&](const MeasuredPlan& known) { return known.quality->plan.acts_like(plan); });
  return found == qualities.end() ? nullptr : found->quality;
}

std::vector<Preset> Study::compared() const {
  std::vector<Preset> all(presets.size());
  std::ranges::transform(presets, all.begin(), &WrittenPreset::preset);
  return all;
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
