#include "views/results/result_view.h"

#include <algorithm>

#include "views/theme.h"
#include "views/widgets.h"
#include "views/wording.h"

namespace kvlens {

QString Subject::place() const {
  if (layer().shape.mla)
    return QString("Layer %1, %2").arg(layer().shape.index).arg(title(selection.side));
  return QString("Layer %1, KV head %2, %3")
      .arg(layer().shape.index)
      .arg(layer().shape.kv_head_of(selection.head))
      .arg(title(selection.side).toLower());
}

QString Subject::provenance() const {
  return QString("Measured on %1 captured tokens, by %2").arg(tokens).arg(device);
}

QString Subject::fit_remark(FitUse use) const {
  const QString words = text(describe(use, layer(), selection.side));
  return words.isEmpty() ? words : title(selection.side) + ": " + words + ".";
}

ResultView::ResultView() {
  auto* page = new QWidget;
  column_ = new QVBoxLayout(page);
  column_->setSpacing(8);
  setFrameShape(NoFrame);
  setWidgetResizable(true);
  setWidget(page);
  page->setBackgroundRole(QPalette::Base);
}

void ResultView::set_subject(const Subject& subject, const QString& source) {
  subject_ = subject;
  const QString whole =
      QString("%1 on %2, with %3 active. %4")
          .arg(subject.labels.join(", "), subject.model, letter_of(subject.active),
               source.isEmpty() ? subject.provenance() + "." : source);
  for (Figure* figure : findChildren<Figure*>()) figure->set_source(whole);
  for (FigureTable* table : findChildren<FigureTable*>()) table->set_source(whole);
}

Map ResultView::layer_map(const QString& title, const Plan& plan,
                          const std::function<std::vector<double>(size_t)>& values) const {
  const Selection selection = map_selection();
  Map map{.title = title,
          .x_label = "Layer",
          .y_label = is_attention(selection.metric) ? "Head" : "KV head"};
  std::vector<std::vector<double>> columns;
  for (size_t layer = 0; layer < plan.layers.size(); ++layer) {
    columns.push_back(values(layer));
    map.rows = std::max(map.rows, static_cast<int>(columns.back().size()));
    map.hatched.push_back(plan.layers[layer].ignored);
  }
  for (std::vector<double>& column : columns) {
    column.resize(map.rows, qQNaN());
    map.values.insert(map.values.end(), column.begin(), column.end());
  }
  map.selected = QPoint(selection.layer, selection.row_in(subject_.layer().shape));
  map.column_label = [indices = layer_indices()](int column) {
    return QString::number(indices[column]);
  };
  map.hover = [label = map.column_label, hatched = map.hatched, title,
               head = is_attention(selection.metric) ? "head" : "KV head"](int column, int row,
                                                                           double value) {
    return QString("Layer %1%2, %3 %4\n")
               .arg(label(column), hatched[column] ? " (ignored)" : "", head)
               .arg(row) +
           title + ": " + number(value, 6);
  };
  return map;
}

HeatMap* ResultView::selecting(HeatMap* map) {
  connect(map, &HeatMap::clicked, this, [this](int layer, int row) {
    Selection next = subject_.selection;
    const LayerShape& shape = subject_.plan.layers[layer].shape;
    next.layer = layer;
    if (map_selection().row_in(shape) != row) {
      next.head = is_attention(map_selection().metric) ? row : row * (shape.heads / shape.kv_heads);
    }
    emit selection_requested(next);
  });
  return map;
}

Plot* ResultView::selecting(Plot* plot) {
  connect(plot, &Plot::clicked, this, [this](double x) {
    Selection next = subject_.selection;
    next.layer = nearest_layer(x);
    emit selection_requested(next);
  });
  return plot;
}

std::vector<double> ResultView::layer_indices() const {
  const std::vector<int> indices =
      layers_where(subject_.plan, [](const LayerPlan&) { return true; });
  return {indices.begin(), indices.end()};
}

int ResultView::nearest_layer(double x) const {
  const std::vector<double> indices = layer_indices();
  return static_cast<int>(
      std::ranges::min_element(indices, {}, [x](double index) { return std::abs(index - x); }) -
      indices.begin());
}

Shade ResultView::selected_layer() const {
  const double index = subject_.layer().shape.index;
  return {{}, theme::kReference, {{index - 0.5, index + 0.5}}};
}

QString ResultView::ignored_remark() const {
  if (!subject_.layer().ignored || !subject_.codec().is_lossy()) return {};
  return QString("Layer %1 is ignored and stays exact. Shown is what quantizing it would do.")
      .arg(subject_.layer().shape.index);
}

}  // namespace kvlens
