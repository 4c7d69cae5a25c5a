#include "core/workbench/tables/plan_tables.h"

#include <fmt/format.h>

#include <algorithm>

#include "core/base/text.h"
#include "core/deploy/engines/allocation.h"
#include "core/plan/preset/footprint.h"
#include "core/runtime/codec/codec_table.h"
#include "core/workbench/tables/deployment_text.h"
#include "core/workbench/tables/layer_tables.h"

namespace kvlens {

std::string size_summary(const Plan& plan, const Deployment& deployment) {
  const Allocation size = allocation(plan, deployment, deployment.context);
  std::string summary = fmt::format(
      "{:.2f} bits per value, {}. At {} tokens, the KV cache takes {} instead of {} ({:.0f}% "
      "saved).",
      size.bits_per_value(), allocation_text(plan, size), deployment.context, byte_size(size.bytes),
      byte_size(size.unquantized_bytes), 100 * size.saved());
  if (const int64_t fitted = fitted_bytes(plan); fitted > 0)
    summary +=
        fmt::format(" Calibration data takes {} more, shared by all sequences.", byte_size(fitted));
  return summary;
}

std::string codec_label(const LayerPlan& layer, Side side) {
  std::map<Codec, std::vector<int>> heads_by_codec;
  for (const auto& [head, own] : layer.heads[side]) heads_by_codec[own.codec].push_back(head);
  std::vector<std::string> others;
  others.reserve(heads_by_codec.size());
  for (const auto& [codec, heads] : heads_by_codec)
    others.push_back(fmt::format("{} in head{} {}", label_of(codec), heads.size() == 1 ? "" : "s",
                                 fmt::join(heads, ", ")));
  return label_of(layer.codecs[side]) + (others.empty() ? "" : ", but " + joined(others, " and "));
}

Table plan_table(const Plan& plan, const std::string& model, const Deployment& deployment,
                 const std::string& label) {
  const int64_t context = deployment.context;
  Table table{.title = fmt::format("{} on {}", label.empty() ? plan.name : label, model),
              .caption = "Each layer's size is computed from the encoded format.",
              .notes = {size_summary(plan, deployment)}};
  std::ranges::move(allocation_notes(plan, deployment), std::back_inserter(table.notes));
  const std::vector<StackLayer> rows = add_layer_columns(table, plan);
  const auto add = [&](Column column, const std::function<Cell(const LayerPlan&)>& cell_of) {
    add_cache_column(table, std::move(column), rows,
                     [&](CacheSlot slot) { return cell_of(plan.layers[slot]); });
  };
  add(Column::of_text("Quantized"),
      [](const LayerPlan& layer) { return Cell{layer.quantized() ? "yes" : "no"}; });
  for (const Side side : kSides) {
    add(Column::of_text(side_title(side, plan.layers.front().shape)), [&](const LayerPlan& layer) {
      return Cell{layer.ignored ? label_of({}) : codec_label(layer, side)};
    });
  }
  add({"Tokens cached", "A sliding or chunked layer caches at most its window"},
      [&](const LayerPlan& layer) { return count_cell(held_tokens(layer.shape, context).size()); });
  add({"Bytes per token", "The mean over the cached tokens, with scales"},
      [&](const LayerPlan& layer) {
        const double bytes = bytes_per_token(layer, plan.keep, context);
        return Cell{fmt::format("{:.6g}", bytes), bytes};
      });
  return table;
}

Table calibration_table(const Preset& preset) {
  Table table{.columns = {Column::of_text("Tensor"), Column::of_text("Layers"),
                          Column::of_text("Codec"), Column::of_text("Source")}};
  for (const SharedCalibration& calibration : preset.calibrations) {
    std::vector<LayerIndex> layers;
    for (const auto& [index, fit] : calibration->layers) layers.push_back(index);
    table.rows.push_back({{fmt::format("{}s", name_of(calibration->side))},
                          {joined(as_ranges(layers))},
                          {label_of(calibration->codec)},
                          {fmt::format("{} {} {}", name_of(calibration->origin),
                                       calibration->origin == FitOrigin::loaded ? "from" : "on",
                                       calibration->source)}});
  }
  return table;
}

}  // namespace kvlens
