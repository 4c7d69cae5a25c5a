#include "core/workbench/tables/estimate_tables.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "core/base/text.h"
#include "core/workbench/tables/deployment_text.h"

namespace kvlens {
namespace {

struct EstimateRow {
  Cell name;
  PlanCurve plan;

  const Times& times() const { return plan.chosen.times; }
};
using EstimateRows = std::span<const EstimateRow>;

/// Decode or prefill.
using Phase = std::optional<PassCost> Times::*;

Table table_of_presets(EstimateRows rows) {
  Table table;
  table.add(preset_column(), rows, &EstimateRow::name);
  return table;
}

void add_notes(Table& table, EstimateRows rows, std::vector<std::string> PlanCurve::*notes) {
  std::vector<std::vector<std::string>> by_row;
  for (const EstimateRow& row : rows) by_row.push_back(row.plan.*notes);
  table.add_row_notes(by_row);
}

/// The caption names the engine, unless some row has another.
Table memory_table_of(EstimateRows rows, const Deployment& deployment) {
  Table table = table_of_presets(rows);
  table.caption = estimate_provenance(deployment);
  if (std::ranges::any_of(rows, [&](const EstimateRow& row) {
        return row.plan.engine != deployment.target.engine;
      })) {
    table.add(Column::of_text("Engine", "Whose allocation the sizes follow"), rows,
              [](const EstimateRow& row) { return Cell{target_title({row.plan.engine})}; });
  }
  return table;
}

void add_memory(Table& table, EstimateRows rows, const Deployment& deployment) {
  table.add(Column::in("bytes", "KV cache per GPU",
                       "The whole batch's cache on the fullest GPU, with any recurrent state"),
            rows, [](const EstimateRow& row) { return bytes_cell(row.plan.chosen.bytes); });
  if (!rows.empty() && rows.front().plan.chosen.state_bytes > 0) {
    table.add(Column::in("bytes", "Of which state",
                         "The part that is taken for recurrent state, which no preset quantizes"),
              rows, [](const EstimateRow& row) { return bytes_cell(row.plan.chosen.state_bytes); });
  }
  const auto add = [&](const char* heading, const char* explanation, int64_t Capacity::*count) {
    table.add({heading, explanation}, rows, [&](const EstimateRow& row) {
      const std::optional<Capacity>& capacity = row.plan.capacity;
      return capacity ? estimated(count_cell(*capacity.*count)) : Cell();
    });
  };
  add("Sequences that fit", "How many sequences of this length fit beside the weights",
      &Capacity::sequences);
  add("Tokens that fit", "How many tokens fit beside the weights, in sequences of this length",
      &Capacity::tokens);
  add("Longest context", "The longest context that fits for this batch, in tokens",
      &Capacity::longest_context);
  if (rows.empty()) return;
  if (const std::optional<Capacity>& capacity = rows.front().plan.capacity) {
    table.notes.push_back(fmt::format(
        "The weights take {}{}. At {:g}% memory utilization, that leaves {} per GPU for the KV "
        "cache. Activations and CUDA graphs are not counted, so somewhat less will fit.",
        capacity->weights_are_estimated ? "about " : "", byte_size(capacity->weight_bytes),
        100 * deployment.utilization, byte_size(capacity->room_bytes)));
  }
  add_notes(table, rows, &PlanCurve::memory_notes);
}

Cell time_cell(std::optional<double> seconds) {
  return seconds ? estimated(duration_cell(seconds)) : Cell();
}

void add_part(Table& table, EstimateRows rows, const char* heading, const char* explanation,
              Phase phase, Cost PassCost::*part) {
  table.add(Column::in("s", heading, explanation), rows, [&](const EstimateRow& row) {
    const std::optional<PassCost>& pass = row.times().*phase;
    return pass ? time_cell((*pass.*part).seconds()) : Cell();
  });
}

void add_limit(Table& table, EstimateRows rows, Phase phase) {
  table.add(Column::of_text("Limited by",
                            "What limits most of the attention time: memory bandwidth, matrix "
                            "math, or vector math such as dequantization"),
            rows, [&](const EstimateRow& row) {
              const std::optional<PassCost>& pass = row.times().*phase;
              if (!pass) return Cell();
              const bool dequantizes = phase == &Times::decode && pass->quantize.seconds() > 0;
              return Cell{limit_text(pass->attention.bound(), dequantizes)};
            });
}

Table phase_table(EstimateRows rows, Phase phase, const char* what) {
  Table table = table_of_presets(rows);
  table.caption = fmt::format("{}, estimated over all layers for KV Lens's own kernels.", what);
  add_part(table, rows, "Quantize", "Quantizing the new keys and values", phase,
           &PassCost::quantize);
  add_part(table, rows, "Cache write", "Writing them to the cache", phase, &PassCost::cache_write);
  add_part(table, rows, "Attention", "Attention over the cache", phase, &PassCost::attention);
  add_limit(table, rows, phase);
  return table;
}

bool has_own_kernels(const EstimateRow& row) { return row.times().decode.has_value(); }
/// With no engine around them, so that there is no whole step.
bool has_kernels_alone(const EstimateRow& row) {
  return has_own_kernels(row) && row.plan.engine == nullptr;
}

Table speeds_of(EstimateRows rows) {
  Table table = table_of_presets(rows);
  table.add(Column::of_text("Kernels", "Whose kernels the times are for"), rows,
            [](const EstimateRow& row) { return Cell{kernels_title(row.plan)}; });
  table.add(Column::in("s", "Decode attention",
                       "Attention in all layers, for one new token of each sequence"),
            rows, [](const EstimateRow& row) { return time_cell(row.times().attention); });
  if (!rows.empty() && std::ranges::all_of(rows, has_kernels_alone)) {
    add_limit(table, rows, &Times::decode);
    add_part(table, rows, "Prefill attention", "Attention for one whole sequence", &Times::prefill,
             &PassCost::attention);
  } else {
    table.add(Column::in("s", "Decode step", "The whole model, for one new token of each sequence"),
              rows, [](const EstimateRow& row) { return time_cell(row.times().decode_step); });
    table.add({"Prefill tokens/s", "The whole model, for one prompt of this length"}, rows,
              [](const EstimateRow& row) {
                const std::optional<double> rate = row.times().prefill_tokens_per_second;
                if (!rate) return Cell();
                // Three digits are more than the estimate is good for.
                const double unit = std::pow(10, std::max(std::floor(std::log10(*rate)) - 2, 0.0));
                return estimated({count_text(std::llround(std::round(*rate / unit) * unit)), rate});
              });
  }
  add_notes(table, rows, &PlanCurve::speed_notes);
  return table;
}

std::vector<EstimateRow> rows_of(const EstimateCurves& curves, Labels labels) {
  std::vector<EstimateRow> rows;
  rows.reserve(curves.plans.size());
  for (const PlanCurve& plan : curves.plans)
    rows.push_back(
        {rows.empty() ? Cell{kUnquantizedName} : preset_cell(labels, rows.size() - 1), plan});
  return rows;
}

}  // namespace

std::string estimate_provenance(const Deployment& deployment) {
  return fmt::format("Estimated for {}.", deployment_text(deployment));
}

std::string kernels_title(const PlanCurve& plan) {
  return plan.engine != nullptr ? std::string(kernel_owner(*plan.engine).title) : "KV Lens";
}

std::string limit_text(Bound bound, bool dequantizes) {
  if (bound == Bound::vector) return dequantizes ? "dequantization" : "vector math";
  return bound == Bound::memory ? "bandwidth" : "matrix math";
}

std::vector<Table> estimate_tables(std::span<const Estimate> estimates,
                                   const Deployment& deployment, const std::string& model,
                                   Labels labels) {
  std::vector<EstimateRow> rows;
  for (const Estimate& one : estimates)
    rows.push_back({preset_cell(labels, rows.size(), one.shard().name), plan_curve(one)});
  Table memory = memory_table_of(rows, deployment);
  memory.title = title_for("Memory and time", model);
  memory.caption += " Nothing here is measured.";
  if (!estimates.empty() && estimates.front().shard().is_assumed)
    memory.notes.emplace_back(kAssumedSizes);
  memory.add(bits_column(), estimates,
             [](const Estimate& one) { return bits_cell(one.total_cache().bits_per_value()); });
  add_memory(memory, rows, deployment);
  std::vector tables{memory};
  if (!std::ranges::all_of(rows, has_kernels_alone)) {
    tables.push_back(speeds_of(rows));
    tables.back().caption = "One decode step of the batch, and the prefill of one sequence.";
  }
  std::erase_if(rows, std::not_fn(has_own_kernels));
  if (rows.empty()) return tables;
  tables.push_back(
      phase_table(rows, &Times::decode, "One decode step (a new token for each sequence)"));
  tables.push_back(phase_table(rows, &Times::prefill, "The prefill of one sequence"));
  return tables;
}

Table capacity_table(const EstimateCurves& curves, Labels labels) {
  const std::vector<EstimateRow> rows = rows_of(curves, labels);
  Table table = memory_table_of(rows, curves.deployment);
  add_memory(table, rows, curves.deployment);
  return table;
}

Table speed_table(const EstimateCurves& curves, Labels labels) {
  Table table = speeds_of(rows_of(curves, labels));
  table.caption = estimate_provenance(curves.deployment);
  return table;
}

}  // namespace kvlens
