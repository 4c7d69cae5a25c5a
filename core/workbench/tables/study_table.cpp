#include "core/workbench/tables/study_table.h"

#include <algorithm>

#include "core/base/text.h"
#include "core/deploy/engines/allocation.h"
#include "core/deploy/engines/rounding.h"
#include "core/model/weights/model_names.h"
#include "core/workbench/tables/error_tables.h"
#include "core/workbench/tables/quality_tables.h"

namespace kvlens {

std::vector<Analysis> study_analyses(const Study& study) {
  const ModelShape& shape = study.capture->shape;
  const int64_t tokens = study.capture->tokens > 0 ? study.capture->tokens : shape.context;
  std::vector<Analysis> analyses;
  for (const Plan& plan : study.plans()) {
    analyses.push_back(study.results.analysis_of(plan).value_or(
        Analysis{plan, tokens, BySlot<LayerErrors>(plan.layers.size())}));
  }
  return analyses;
}

Table study_table(const Study& study, Labels labels) {
  const std::vector<Analysis> analyses = study_analyses(study);
  const Deployment deployment = study.deployed();
  const std::vector<Allocation> sizes = allocations_of(analyses, deployment);
  Table table = error_table(analyses, sizes, labels, deployment);
  table.title = title_for("Size and error", provenance_name(study.capture->shape));
  table.add(mean_kl_column(), analyses, [&](const Analysis& one) {
    const SharedQuality quality = study.results.quality_of(one.plan);
    return quality ? number_cell(quality->kl_mean) : Cell();
  });
  if (std::ranges::any_of(analyses, [&](const Analysis& one) {
        const SharedQuality quality = study.results.quality_of(one.plan);
        return quality && quality->window < deployment.context;
      })) {
    table.add(kl_length_column(), analyses, [&](const Analysis& one) {
      const SharedQuality quality = study.results.quality_of(one.plan);
      return kl_length_cell(quality ? quality->window : 0, deployment.context);
    });
  }
  table.add(Column::in("%", "Memory saved", "Relative to an unquantized cache"), sizes,
            [](const Allocation& size) { return percent_cell(size.saved()); });
  std::vector<std::vector<std::string>> notes;
  for (const Analysis& one : analyses) {
    std::vector<std::string>& own = notes.emplace_back();
    if (const std::vector<LayerIndex> ignored = layers_where(one.plan, &LayerPlan::ignored);
        !ignored.empty())
      own.push_back("Ignores " + layer_list(ignored) + ".");
    if (const SharedQuality quality = study.results.quality_of(one.plan))
      own.push_back("Mean KL is measured on " + scored_text(*quality) + ".");
    std::ranges::move(rounding_notes(one.plan, deployment), std::back_inserter(own));
  }
  table.add_row_notes(notes);
  return table;
}

}  // namespace kvlens
