#pragma once

#include <QScrollArea>
#include <QVBoxLayout>

#include "core/workbench/study/selection.h"
#include "views/plots/heat_map.h"
#include "views/plots/plot.h"
#include "views/wording.h"

namespace kvlens {

/// What a view is asked to show.
struct Subject {
  Plan plan;  ///< the active one
  Selection selection;
  QStringList labels;  ///< of all presets being compared
  int active = 0;
  QString device;  ///< that measured what is shown
  int64_t tokens = 0;
  QString model;

  const LayerPlan& layer() const { return plan.layers[selection.layer]; }
  const Codec& codec() const { return layer().codecs[selection.side]; }
  /// Of a side or a metric, as the selected layer has it.
  template <typename Thing>
  QString title(Thing thing) const {
    return title_of(thing, layer().shape);
  }
  /// "Layer 7, KV head 1, keys"
  QString place() const;
  QString provenance() const;
  /// Where the selected side's frozen numbers come from; empty if it has none.
  QString fit_remark(FitUse use) const;
};

/// A centre tab. It shows results that it is given, and asks for changes of the selection.
class ResultView : public QScrollArea {
  Q_OBJECT

 public:
  ResultView();

 signals:
  void selection_requested(const kvlens::Selection& selection);

 protected:
  /// Its metric decides whether the rows of maps are query heads or KV heads.
  virtual Selection map_selection() const { return subject_.selection; }
  /// A layer × head map of the subject's metric; `value` gives a layer's numbers, head by head.
  Map layer_map(const QString& title, const Plan& plan,
                const std::function<std::vector<double>(size_t layer)>& values) const;
  /// A click on such a map selects its head, and one on a chart over layers its layer.
  HeatMap* selecting(HeatMap* map);
  Plot* selecting(Plot* plot);

  /// For charts over layers: their x, the layer at an x, and a mark on the selected one.
  std::vector<double> layer_indices() const;
  int nearest_layer(double x) const;
  Shade selected_layer() const;

  /// For a selected layer that the plan ignores; else empty.
  QString ignored_remark() const;

  QVBoxLayout* column() const { return column_; }
  const Subject& subject() const { return subject_; }
  /// `source` says how its figures were had; by default, measured on the capture.
  void set_subject(const Subject& subject, const QString& source = {});

 private:
  QVBoxLayout* column_;
  Subject subject_;
};

}  // namespace kvlens
