#pragma once

#include "core/measure/tuning/tuner.h"
#include "core/workbench/tables/columns.h"

namespace kvlens {

/// A plan beside what is predicted and measured of it.
struct TuningRow {
  Cell name;
  const Plan* plan;
  std::optional<double> predicted_kl;
  const Quality* measured;  ///< on the held-out text; may be null
};
TuningRow tuning_row(const Tuning& tuning, const Quality& measured, const std::string& name);

/// Sizes are of one sequence of the deployment's context. `missing` stands for a KL that is not
/// measured.
Table tuning_table(std::span<const TuningRow> rows, const Deployment& deployment,
                   const std::string& missing = kNoFigure);

/// On what the search measures, whose its sizes are, and at which length they count.
std::string tuning_provenance(const Tuning& tuning);

/// Says so if the chosen plan is one of the engine's stock settings; else it is empty.
std::string stock_sentence(const Tuning& tuning);

// These need a search that has chosen a plan.
/// Which layers got which codec.
Table tuned_layer_table(const Tuning& tuning, const std::string& model);
/// The tuned plan among the built-in presets, the smallest first.
Table tuning_comparison_table(const Tuning& tuning);
/// Both, and how to export the plan on the command line.
std::vector<Table> tuning_tables(const Tuning& tuning, const std::string& model);

/// Empty if the search keeps no tokens unquantized.
std::string kept_tokens_sentence(const Tuning& tuning);

}  // namespace kvlens
