#include "core/workbench/tables/serving_summary.h"

#include <fmt/core.h>

#include "core/base/error.h"
#include "core/base/text.h"
#include "core/deploy/cost/estimate_curves.h"
#include "core/deploy/engines/export.h"
#include "core/deploy/engines/rounding.h"
#include "core/deploy/engines/served.h"
#include "core/workbench/display/format.h"

namespace kvlens {
namespace {

/// Padding to whole pages costs less than this, and needs no alert.
constexpr double kUsualOverhead = 1.1;

/// The first alert stays.
void raise_alert(ServingSummary& summary, std::string alert) {
  if (summary.alert.empty()) summary.alert = std::move(alert);
}

void add_notes(ServingSummary& summary, const std::vector<std::string>& notes) {
  summary.notes.insert(summary.notes.end(), notes.begin(), notes.end());
}

std::string longest_text(const Capacity& fit, const ModelShape& shape) {
  return fit.longest_context == shape.context ? length_text(shape.context)
                                              : count_text(fit.longest_context);
}

void add_figures(ServingSummary& summary, const Estimate& own, const Estimate& plain,
                 const ModelShape& shape, const Deployment& deployment) {
  const int64_t context = deployment.context;
  const bool is_engines = own.cache(context).is_engines;
  const std::string sized = is_engines
                                ? fmt::format("as {} allocates it", deployment.target.engine->title)
                                : "at its encoded size";
  summary.subject = is_engines ? fmt::format("on {}", deployment.target.engine->title) : sized;
  if (shape.is_assumed) summary.subject += ", assumed";
  summary.figures.push_back({deployment.gpus > 1 ? "KV cache per GPU" : "KV cache",
                             byte_size(own.batch_bytes(context)),
                             byte_size(plain.batch_bytes(context)),
                             fmt::format("The cache of {}, {}, with any recurrent state",
                                         workload_text(deployment.batch, context), sized)});
  const std::optional<Capacity> fit = own.capacity();
  const std::optional<Capacity> plain_fit = plain.capacity();
  if (!fit || !plain_fit) return;
  summary.weight_bytes = fit->weight_bytes;
  summary.figures.push_back(
      {"Sequences that fit", "≈ " + count_text(fit->sequences), count_text(plain_fit->sequences),
       fmt::format("How many sequences of {} tokens fit in the {} that the weights leave on a GPU",
                   length_text(context), byte_size(fit->room_bytes))});
  summary.figures.push_back(
      {"Longest context",
       fit->longest_context == shape.context ? "the full " + length_text(shape.context)
                                             : "≈ " + count_text(fit->longest_context),
       longest_text(*plain_fit, shape),
       fmt::format("The most tokens that fit in each sequence, at a batch of {}. The model's limit "
                   "is {}.",
                   deployment.batch, length_text(shape.context))});
}

void check_room(ServingSummary& summary, const Estimate& own, const ModelShape& shape,
                Deployment deployment) {
  add_notes(summary, own.warnings());
  if (deployment.context > shape.context)
    raise_alert(summary, "The model's limit is " + length_text(shape.context) + " tokens");
  const std::optional<Capacity> fit = own.capacity();
  if (!fit) return raise_alert(summary, "The weights' size is unknown");
  if (fit->sequences >= deployment.batch) return;
  if (fit->room_bytes > 0) {
    summary.notes.push_back(
        fmt::format("The cache of {} needs {} on a GPU, but the weights leave only {}.",
                    workload_text(deployment.batch, deployment.context),
                    byte_size(own.needed_bytes(deployment.context, deployment.batch)),
                    byte_size(fit->room_bytes)));
    return raise_alert(summary, "The cache does not fit");
  }
  raise_alert(summary, "The weights do not fit");
  deployment.gpus = fewest_gpus(shape, deployment);
  if (Estimate({}, shape, deployment).capacity().value_or(Capacity()).room_bytes > 0)
    summary.gpus_needed = deployment.gpus;
}

void check_saving(ServingSummary& summary, const Estimate& own, const Deployment& deployment) {
  add_notes(summary, own.memory_notes());
  const Allocation taken = own.cache(deployment.context);
  const Footprint encoded = footprint(own.shard(), deployment.context);
  if (!taken.is_engines || taken.bits_per_value() <= kUsualOverhead * encoded.bits_per_value())
    return;
  const std::string_view engine = deployment.target.engine->title;
  raise_alert(summary,
              taken.saved() < 0.005
                  ? fmt::format("{} saves nothing, not {:.0f}%", engine, 100 * encoded.saved())
                  : fmt::format("{} saves {:.0f}%, not {:.0f}%", engine, 100 * taken.saved(),
                                100 * encoded.saved()));
}

}  // namespace

ServingSummary serving_summary(const Preset& preset, const ModelShape& shape, Deployment deployment,
                               ExportOptions options) {
  const Plan plan = resolve_served(preset, shape, deployment);
  const Engine* engine = engine_of(plan);
  deployment.target = {engine};  // for the unquantized cache too
  ServingSummary summary{.weight_bytes = shape.non_cache.value_or(NonCacheMemory()).weight_bytes};
  if (engine != nullptr) {
    options.deployment = deployment;
    if (const Compatibility served = check_compatibility(plan, *engine, options);
        !served.can_serve()) {
      summary.alert = fmt::format("{} cannot serve this plan", engine->title);
      summary.notes.push_back(refusal_of(*engine, served.differences));
    }
  }
  try {
    const Estimate own(preset, shape, deployment);
    add_figures(summary, own, Estimate({}, shape, deployment), shape, deployment);
    check_room(summary, own, shape, deployment);
    check_saving(summary, own, deployment);
    if (shape.is_assumed) raise_alert(summary, "The model's type is unknown");
  } catch (const InputError& error) {
    summary.alert = "Nothing can be estimated";
    summary.notes.emplace(summary.notes.begin(), error.what());
  }
  add_notes(summary, rounding_notes(plan, deployment));
  return summary;
}

}  // namespace kvlens
