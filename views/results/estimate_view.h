#pragma once

#include "core/deploy/cost/estimate_curves.h"
#include "views/panels/deployment_form.h"
#include "views/results/result_view.h"

namespace kvlens {

/// The memory and the time that each preset would take on a GPU that need not be at hand.
class EstimateView : public ResultView {
  Q_OBJECT

 public:
  explicit EstimateView(const QString& device_name);

  DeploymentForm& form() { return *form_; }
  /// After the unquantized plan, `curves` has one for each preset being compared.
  void present(const Subject& subject, const EstimateCurves& curves);

 private:
  DeploymentForm* form_;
  QLabel* method_ = named("estimate_method", plain_label());
  Notice* notes_ = named("estimate_remarks", new Notice(Notice::Tone::warning));
  FigureTable* table_ = named("estimates", new FigureTable(FigureTable::Sorting::on));
  Plot* memory_ = named("estimated_memory", new Plot);
  Plot* decode_ = named("estimated_decode", new Plot);
  Plot* prefill_ = named("estimated_prefill", new Plot);
  Plot* layers_ = named("estimated_layers", selecting(new Plot));
};

}  // namespace kvlens
