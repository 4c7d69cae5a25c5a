#include "core/workbench/tables/tuning_tables.h"

#include <fmt/core.h>

#include <algorithm>

#include "core/base/text.h"
#include "core/deploy/engines/served.h"
#include "core/plan/preset/preset_library.h"
#include "core/runtime/codec/codec_table.h"
#include "core/workbench/display/layer_stack.h"

namespace kvlens {

TuningRow tuning_row(const Tuning& tuning, const Quality& measured, const std::string& name) {
  return {{name}, &measured.plan, tuning.sensitivities.predicted_kl(measured.plan), &measured};
}

Table tuning_table(std::span<const TuningRow> rows, const Deployment& deployment,
                   const std::string& missing) {
  std::vector<Allocation> sizes;
  std::map<const Engine*, std::vector<std::string>> unserved;
  for (const TuningRow& row : rows) {
    sizes.push_back(allocation(*row.plan, deployment, deployment.context));
    const Engine* engine = engine_of(*row.plan);
    if (engine != nullptr && engine->memory != nullptr && !sizes.back().is_engines)
      unserved[engine].push_back(row.name.text);
  }
  Table table;
  for (const auto& [engine, names] : unserved) {
    table.notes.push_back(fmt::format("{} cannot serve these, so their sizes are as encoded: {}.",
                                      engine->title, joined(names)));
  }
  table.add(Column::of_text("Plan"), rows, &TuningRow::name);
  table.add(bits_column(), sizes,
            [](const Allocation& size) { return bits_cell(size.bits_per_value()); });
  table.add(cache_column(), sizes, [](const Allocation& size) { return bytes_cell(size.bytes); });
  table.add({"Predicted KL", "The sum of the KL that each layer causes when quantized alone"}, rows,
            [](const TuningRow& row) { return number_cell(row.predicted_kl); });
  table.add({"Measured KL", "The mean KL divergence of the whole plan, on held-out text"}, rows,
            [&](const TuningRow& row) {
              return row.measured != nullptr ? number_cell(row.measured->kl_mean) : Cell{missing};
            });
  table.add(kl_interval_column(), rows, [&](const TuningRow& row) {
    return row.measured != nullptr ? interval_cell(row.measured->kl_interval) : Cell{missing};
  });
  const auto window_of = [](const TuningRow& row) {
    return row.measured != nullptr ? row.measured->window : 0;
  };
  if (std::ranges::any_of(rows, [&](const TuningRow& row) {
        return window_of(row) > 0 && window_of(row) < deployment.context;
      }))
    table.add(kl_length_column(), rows, [&](const TuningRow& row) {
      return kl_length_cell(window_of(row), deployment.context);
    });
  return table;
}

std::string tuning_provenance(const Tuning& tuning) {
  const Engine* engine = tuning.space->deployment().target.engine;
  return fmt::format("Measured on {} held-out tokens of {}. Sizes are at {} tokens, as {}.",
                     tuning.split.held_out.size(), tuning.provenance, tuning.goal.context,
                     engine != nullptr && engine->memory != nullptr
                         ? fmt::format("{} allocates them", engine->title)
                         : "encoded");
}

std::string stock_sentence(const Tuning& tuning) {
  const Engine* engine = tuning.goal.scope.engine;
  if (engine == nullptr || !tuning.chosen) return {};
  const ModelShape& shape = tuning.space->shape();
  const auto codecs_of = [](const LayerPlan& layer) { return layer.codecs_in_use(); };
  for (const Preset& builtin : builtin_presets(shape)) {
    if (builtin.codecs != tuning.chosen->preset.codecs ||
        builtin.keep != tuning.chosen->preset.keep)
      continue;
    const Plan plan = resolve(builtin, shape);
    if (std::ranges::none_of(plan.layers, &LayerPlan::rounds_operands) &&
        std::ranges::equal(plan.layers, tuning.chosen->quality->plan.layers, {}, codecs_of,
                           codecs_of))
      return fmt::format(
          "The best plan in this budget is {}, a stock setting of {}. Tuning changed nothing in "
          "it.",
          builtin.name, engine->title);
  }
  return {};
}

std::string kept_tokens_sentence(const Tuning& tuning) {
  const Keep keep = tuning.space->keep();
  if (keep == Keep()) return {};
  return fmt::format("The first {} and the last {} tokens stay unquantized{}.", keep.first,
                     keep.last, tuning.goal.scope.chooses_keep() ? ", as the search chose" : "");
}

Table tuned_layer_table(const Tuning& tuning, const std::string& model) {
  const Plan& plan = tuning.chosen.value().quality->plan;
  Table table{
      .title = title_for("The tuned plan", model),
      .columns = {Column::of_text("Tensor"), Column::of_text("Codec"), Column::of_text("Layers")}};
  for (const Side side : kSides) {
    std::map<Codec, std::vector<LayerIndex>> layers_by_codec;
    for (const LayerPlan& layer : plan.layers)
      layers_by_codec[layer.codecs_in_use()[side]].push_back(layer.shape.index);
    for (const auto& [codec, layers] : layers_by_codec) {
      table.rows.push_back({{side_title(side, plan.layers.front().shape)},
                            {label_of(codec)},
                            {joined(as_ranges(layers))}});
    }
  }
  table.caption = stock_sentence(tuning);
  if (const std::string kept = kept_tokens_sentence(tuning); !kept.empty())
    table.notes.push_back(kept);
  for (const LayerPlan& layer : plan.layers) {
    if (layer.shape.readers.empty()) continue;
    table.notes.push_back(fmt::format("Layer {}'s cache is also read by {}.", layer.shape.index,
                                      layer_list(reader_indices(layer.shape))));
  }
  return table;
}

Table tuning_comparison_table(const Tuning& tuning) {
  std::vector<TuningRow> rows;
  rows.reserve(tuning.built_ins.size() + 1);
  for (const MeasuredPlan& built_in : tuning.built_ins)
    rows.push_back(tuning_row(tuning, *built_in.quality, built_in.preset.name));
  rows.push_back(tuning_row(tuning, *tuning.chosen.value().quality, "* the tuned plan"));
  std::map<const Plan*, int64_t> bytes;
  for (const TuningRow& row : rows) bytes[row.plan] = tuning.size_of(*row.plan).bytes;
  std::ranges::stable_sort(rows, {}, [&](const TuningRow& row) { return bytes[row.plan]; });
  const Deployment& deployment = tuning.space->deployment();
  Table table = tuning_table(rows, deployment);
  table.caption = tuning_provenance(tuning);
  const size_t refinements = tuning.refinements.size();
  table.notes.insert(
      table.notes.begin(),
      {fmt::format(
           "Predicted KL is a sum over layers, from {}{} trials on the text's first {} tokens. "
           "Rounding alone causes a KL of {} there (the noise floor).",
           tuning.sensitivities.has_gradients() ? "gradients and " : "", tuning.trials,
           tuning.split.trials.size(), number_text(tuning.sensitivities.noise_floor(CacheSlot{0}))),
       fmt::format("The search then measured {} whole plan{} on the next {} tokens. The held-out "
                   "tokens follow those.",
                   refinements, refinements == 1 ? "" : "s", tuning.split.refinement.size())});
  for (const std::string& note : allocation_notes(tuning.chosen->quality->plan, deployment))
    table.notes.push_back("The tuned plan: " + note);
  return table;
}

std::vector<Table> tuning_tables(const Tuning& tuning, const std::string& model) {
  std::vector tables{tuned_layer_table(tuning, model), tuning_comparison_table(tuning)};
  const Engine* engine = tuning.goal.scope.engine;
  tables.back().notes.push_back(
      engine != nullptr
          ? fmt::format("{} can serve this plan; `export --to {}` writes its settings.",
                        engine->title, engine->name)
          : "To search only among the plans that an engine can serve, add --target.");
  return tables;
}

}  // namespace kvlens
