#include "core/workbench/tables/sensitivity_tables.h"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>

#include "core/runtime/codec/codec_table.h"
#include "core/workbench/tables/layer_tables.h"

namespace kvlens {
namespace {

constexpr size_t kHeadsListed = 10;

double kl_of_layer(const PlanSensitivity& sensitivity, CacheSlot slot, Side side) {
  const std::vector<double>& heads = sensitivity.if_quantized[slot][side];
  return std::reduce(heads.begin(), heads.end());
}

Column share_of_plan_column() {
  return Column::in("%", "Share", "Of the whole plan's predicted KL");
}

Table kl_by_layer_table(const PlanSensitivity& sensitivity) {
  const Plan& plan = sensitivity.plan;
  Table table{
      .caption = fmt::format("The predicted KL is {} nats. {}",
                             number_text(sensitivity.predicted_kl()), sensitivity.provenance),
      .notes = sensitivity.fit_notes};
  const std::vector<StackLayer> rows = add_layer_columns(table, plan);
  for (const Side side : kSides) {
    add_cache_column(
        table,
        {metric_title(kl_of(side), plan.layers.front().shape), "Summed over the layer's KV heads"},
        rows, [&](CacheSlot slot) {
          Cell cell = number_cell(kl_of_layer(sensitivity, slot, side));
          if (plan.layers[slot].ignored) cell.text = "(" + cell.text + ")";
          return cell;
        });
  }
  add_cache_column(table, share_of_plan_column(), rows, [&](CacheSlot slot) {
    const double own =
        kl_of_layer(sensitivity, slot, Side::key) + kl_of_layer(sensitivity, slot, Side::value);
    return plan.layers[slot].ignored ? Cell() : percent_cell(own / sensitivity.predicted_kl());
  });
  if (std::ranges::any_of(plan.layers, &LayerPlan::ignored))
    table.notes.emplace_back(
        "Figures in parentheses are what an ignored layer would add if it were quantized.");
  return table;
}

Table most_sensitive_table(const PlanSensitivity& sensitivity) {
  struct Head {
    const LayerPlan* layer;
    int head;
    Side side;
    double kl;
  };
  std::vector<Head> heads;
  for (const CacheSlot slot : sensitivity.plan.layers.indices()) {
    for (const Side side : kSides) {
      const std::vector<double> own = sensitivity.kl(slot, side);
      for (int head = 0; head < std::ssize(own); ++head) {
        if (own[head] > 0) heads.push_back({&sensitivity.plan.layers[slot], head, side, own[head]});
      }
    }
  }
  std::ranges::stable_sort(heads, std::greater(), &Head::kl);
  heads.resize(std::min(heads.size(), kHeadsListed));
  Table table{.title = "The heads that cause most",
              .notes = {"To give a head its own codec, add an override such as {layers: [7], "
                        "heads: [0], key: fp8}."}};
  table.add({"Layer"}, heads,
            [](const Head& one) { return count_cell(to_int(one.layer->shape.index)); });
  table.add({"KV head"}, heads, [](const Head& one) { return count_cell(one.head); });
  table.add(Column::of_text("Tensor"), heads,
            [](const Head& one) { return Cell{side_title(one.side, one.layer->shape)}; });
  table.add(Column::of_text("Codec"), heads, [](const Head& one) {
    return Cell{label_of(one.layer->of_head(one.head).codecs[one.side])};
  });
  table.add({"KL"}, heads, [](const Head& one) { return number_cell(one.kl); });
  table.add(share_of_plan_column(), heads,
            [&](const Head& one) { return percent_cell(one.kl / sensitivity.predicted_kl()); });
  return table;
}

}  // namespace

std::vector<Table> sensitivity_tables(const PlanSensitivity& sensitivity, const std::string& label,
                                      const std::string& model) {
  std::vector tables{kl_by_layer_table(sensitivity)};
  tables.front().title = fmt::format("Where the KL of {} comes from, on {}", label, model);
  if (sensitivity.predicted_kl() > 0) tables.push_back(most_sensitive_table(sensitivity));
  return tables;
}

}  // namespace kvlens
