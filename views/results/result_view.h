#pragma once

#include <QScrollArea>
#include <QVBoxLayout>

#include "core/deploy/deployment/deployment.h"
#include "core/workbench/display/focus.h"
#include "views/figure_table.h"
#include "views/plots/heat_map.h"
#include "views/plots/plot.h"
#include "views/widgets.h"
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
  Deployment deployment{};
  std::vector<bool> unserved{};  ///< as in `Focus`

  /// The same without Qt.
  Focus focus() const {
    return {plan, selection, utf8_strings(labels), active, device.toStdString(), tokens, unserved};
  }
};

/// A centre tab. It lays out the tables and charts that core/workbench describes, and asks for
/// changes of the selection.
class ResultView : public QScrollArea {
  Q_OBJECT

 public:
  ResultView();

 signals:
  void selection_requested(const kvlens::Selection& selection);

 protected:
  /// Its metric decides whether the rows of maps are query heads or KV heads.
  virtual Selection map_selection() const { return focus_.selection; }
  /// A click on a layer × head map selects its head, and one on a chart over layers its layer.
  HeatMap* selecting(HeatMap* map);
  Plot* selecting(Plot* plot);
  /// For a chart over layers: the cache that the layer at an x leads to, and the chart with the
  /// selected one marked.
  CacheSlot nearest_slot(double x) const;
  Chart with_selected_layer(Chart chart) const;

  QVBoxLayout* column() const { return column_; }
  const Focus& focus() const { return focus_; }
  /// `provenance` says how its figures were had; by default, measured on the capture.
  void set_subject(const Subject& subject, const std::string& provenance = {});

 private:
  QVBoxLayout* column_;
  Focus focus_;
};

/// For two maps that share a colour scale: only the right one shows it.
void set_map_pair(HeatMap& left, HeatMap& right, std::array<Map, 2> maps);

}  // namespace kvlens
