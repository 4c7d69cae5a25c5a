#include "views/results/result_view.h"

#include "core/workbench/charts/by_layer.h"
#include "core/workbench/tables/deployment_text.h"

namespace kvlens {

ResultView::ResultView() {
  auto* page = new QWidget;
  column_ = new QVBoxLayout(page);
  column_->setSpacing(8);
  setFrameShape(NoFrame);
  setWidgetResizable(true);
  setWidget(page);
  page->setBackgroundRole(QPalette::Base);
}

void ResultView::set_subject(const Subject& subject, const std::string& provenance) {
  focus_ = subject.focus();
  const QString source =
      QString("%1 on %2, with %3 active. %4")
          .arg(subject.labels.join(", "), subject.model, letter_of(subject.active),
               text(provenance.empty()
                        ? focus_.provenance() + " " + arithmetic_sentence(subject.plan)
                        : provenance));
  for (Figure* figure : findChildren<Figure*>()) figure->set_source(source);
  for (FigureTable* table : findChildren<FigureTable*>()) table->set_source(source);
}

HeatMap* ResultView::selecting(HeatMap* map) {
  connect(map, &HeatMap::clicked, this, [this](int column, int row) {
    Selection next = LayerStack(focus_.plan).layers[column].chosen(focus_.selection);
    const LayerShape& shape = focus_.plan.layers[next.slot].shape;
    if (map_selection().row_in(shape) != row) {
      next.head = is_attention(map_selection().metric) ? row : row * (shape.heads / shape.kv_heads);
    }
    emit selection_requested(next);
  });
  return map;
}

Plot* ResultView::selecting(Plot* plot) {
  connect(plot, &Plot::clicked, this, [this](double x) {
    emit selection_requested(LayerStack(focus_.plan).nearest(x).chosen(focus_.selection));
  });
  return plot;
}

CacheSlot ResultView::nearest_slot(double x) const {
  return LayerStack(focus_.plan).nearest(x).slot;
}

Chart ResultView::with_selected_layer(Chart chart) const {
  chart.shades = {selected_layer_shade(focus_)};
  return chart;
}

void set_map_pair(HeatMap& left, HeatMap& right, std::array<Map, 2> maps) {
  maps[0].shows_scale = false;
  left.set_map(std::move(maps[0]));
  right.set_map(std::move(maps[1]));
}

}  // namespace kvlens
