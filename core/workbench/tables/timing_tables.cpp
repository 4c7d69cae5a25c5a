#include "core/workbench/tables/timing_tables.h"

#include <fmt/core.h>

#include <algorithm>

#include "core/base/text.h"

namespace kvlens {
namespace {

constexpr std::string_view kNoisyMark = " (noisy)";

Cell median_cell(const std::optional<Timing>& timing) {
  if (!timing) return {};
  Cell cell = duration_cell(timing->median);
  if (timing->is_noisy()) cell.text += kNoisyMark;
  return cell;
}

void explain_noisy_marks(Table& table) {
  const auto has_mark = [](const std::vector<Cell>& row) {
    return std::ranges::any_of(
        row, [](const Cell& cell) { return cell.value && cell.text.ends_with(kNoisyMark); });
  };
  if (std::ranges::any_of(table.rows, has_mark))
    table.notes.emplace_back(
        "A time is marked noisy if its interquartile range is over 25% of its median. Measure "
        "again while the device is idle.");
}

Cell attention_kernel_cell(const PlanLatency* plan) {
  if (!plan->total(Operation::attend)) return {};
  if (std::ranges::all_of(plan->layers, &LayerLatency::fused)) return {"fused"};
  return {plan->layers[plan->typical_slot].fused ? "fused in some layers" : "dequantizes first"};
}

void note_untimed_features(Table& table, const Latency& latency, std::span<const Plan> plans) {
  // A study from before appends were timed has no times with exact tokens either.
  const bool has_exact_tokens = latency.unquantized.layers.front()[Operation::append] ||
                                !latency.unquantized.layers.front()[Operation::attend];
  bool has_other_tokens = false;
  bool rounds_operands = false;
  for (const Plan& plan : plans) {
    for (const LayerPlan& layer : plan.layers) {
      rounds_operands |= layer.rounds_operands();
      for (const Side side : kSides) {
        has_other_tokens |= layer.is_coded() && keep_of(layer.codecs[side], plan.keep) !=
                                                    (has_exact_tokens ? plan.keep : Keep());
      }
    }
  }
  if (has_other_tokens)
    table.notes.emplace_back(
        has_exact_tokens ? "The times leave out the tokens that wait to be quantized in a group."
                         : "The times leave out the tokens that stay unquantized.");
  if (rounds_operands) table.notes.emplace_back("The times leave out 8-bit attention arithmetic.");
}

std::string latency_method(const Latency& latency, std::span<const Plan> plans) {
  std::vector<std::string> shapes;
  shapes.reserve(plans.size());
  for (size_t i = 0; i < plans.size(); ++i)
    shapes.push_back(heads_text(plans[i].layers[latency.plans[i].typical_slot].shape));
  return fmt::format(
      "{} Times are medians summed over all layers, for a batch of {}. The cache is paged, with "
      "the model's shape: {}. {} A memory copy measured {} GB/s; a line \"at copy speed\" is the "
      "estimated time to move the bytes at that rate.",
      timing_provenance(latency.device_name),
      workload_text(latency.request.workload.batch, latency.request.workload.tokens),
      joined_distinct(shapes, "; "),
      latency.device == Device::cuda ? "The L2 cache is flushed before each run."
                                     : "Small layers stay in the CPU's caches.",
      number_text(latency.copy.gigabytes_per_second(), 4));
}

}  // namespace

std::string timing_provenance(const std::string& device) {
  return fmt::format(
      "Measured on {}, with synthetic data and KV Lens's own kernels, not an engine's.", device);
}

Table latency_table(const Latency& latency, std::span<const Plan> plans, Labels labels) {
  std::vector<const PlanLatency*> timed{&latency.unquantized};
  for (const PlanLatency& plan : latency.plans) timed.push_back(&plan);
  Table table{.title = "Latency", .caption = latency_method(latency, plans)};
  table.add_by_row(
      Column::of_text("Preset", "Ignored layers are timed as bf16"), timed.size(), [&](size_t i) {
        return i == 0 ? Cell{kUnquantizedName} : preset_cell(labels, i - 1, plans[i - 1].name);
      });
  const std::array<std::string, kOperations.size()> explanations{
      "Quantizing every token's key and value into the cache; for bf16, a copy",
      "Dequantizing the whole cache back to bf16", "Attention for one new token of each sequence",
      "Storing one new token of each sequence",
      fmt::format("Storing the last {} tokens of one sequence, and their attention",
                  kPrefillTokens)};
  for (const Operation operation : kOperations) {
    table.add(Column::in("s", sentence_case(name_of(operation)),
                         explanations[static_cast<size_t>(operation)]),
              timed, [&](const PlanLatency* plan) { return median_cell(plan->total(operation)); });
  }
  table.add(Column::in("%", "Attention spread",
                       "The interquartile range of the attention time, relative to its median"),
            timed, [](const PlanLatency* plan) {
              const std::optional<Timing> attend = plan->total(Operation::attend);
              return attend ? percent_cell(attend->spread()) : Cell();
            });
  const std::optional<Timing> baseline = latency.unquantized.total(Operation::attend);
  table.add({"Attention speedup", "The speedup over bf16 attention. Below 1 means slower."}, timed,
            [&](const PlanLatency* plan) {
              const std::optional<Timing> attend = plan->total(Operation::attend);
              if (!attend || !baseline) return Cell();
              const double speedup = baseline->median / attend->median;
              return Cell{number_text(speedup) + "×", speedup};
            });
  table.add(Column::of_text("Attention kernel",
                            "A fused kernel reads the quantized cache directly. Otherwise, the "
                            "whole cache is first dequantized to bf16."),
            timed, attention_kernel_cell);
  note_untimed_features(table, latency, plans);
  explain_noisy_marks(table);
  return table;
}

std::string untimed_note(const Latency& latency) {
  std::vector<std::string> reasons;
  for (const PlanLatency& plan : latency.plans) {
    for (const auto* layers : {&plan.layers.items(), &plan.curve}) {
      for (const LayerLatency& layer : *layers) reasons.push_back(layer.gap);
    }
  }
  const std::string all = joined_distinct(reasons, "; ");
  return all.empty() ? "" : "Some points were not timed: " + all + ".";
}

Table benchmark_table(const Benchmark& benchmark, const BenchmarkShape& shape,
                      const std::string& device) {
  const double copy_speed = benchmark.copy.gigabytes_per_second();
  Table table{
      .caption = fmt::format("{}\nK and V are Gaussian bfloat16: {} layers, {}.",
                             timing_provenance(device), shape.layers(), heads_text(shape.layer)),
      .notes = {"A sweep covers all layers. The other operations cover one.",
                fmt::format("Attend and append take one new token of each sequence, and prefill "
                            "takes {}.",
                            kPrefillTokens),
                fmt::format("A memory copy measured {:.1f} GB/s. Speeds count the bytes read plus "
                            "those written.",
                            copy_speed)}};
  for (const std::string& name : benchmark.timed_by_layer) {
    table.notes.push_back(
        fmt::format("{} was timed layer by layer at the shape of {}, and its rows "
                    "are the means.",
                    name, shape.model.name));
  }
  const auto add = [&](Column column, const std::function<Cell(const BenchmarkRow&)>& cell_of) {
    table.add(std::move(column), benchmark.rows, cell_of);
  };
  add(Column::of_text("Operation"), [](const BenchmarkRow& row) {
    return Cell{fmt::format("{}{}", row.fused.value_or(true) ? "" : "decode+", row.op)};
  });
  add(preset_column(), [](const BenchmarkRow& row) { return Cell{row.preset}; });
  add({"Batch"}, [](const BenchmarkRow& row) { return count_cell(row.workload.batch); });
  add({"Tokens"}, [](const BenchmarkRow& row) { return count_cell(row.workload.tokens); });
  add(Column::in("s", "Median", "The median time of repeated runs"),
      [](const BenchmarkRow& row) { return median_cell(row.timing); });
  add({"Quartiles", "Half of the runs are between these times", Column::Kind::compound},
      [](const BenchmarkRow& row) {
        return Cell{duration_text(row.timing.low) + " to " + duration_text(row.timing.high),
                    row.timing.high};
      });
  add({"GB/s"},
      [](const BenchmarkRow& row) { return fixed_cell(row.timing.gigabytes_per_second(), 1); });
  add(Column::in("%", "Of copy speed", "Relative to the speed of a memory copy"),
      [&](const BenchmarkRow& row) {
        return percent_cell(row.timing.gigabytes_per_second() / copy_speed);
      });
  explain_noisy_marks(table);
  return table;
}

}  // namespace kvlens
