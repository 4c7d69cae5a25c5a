#include "views/panels/selection_bar.h"

#include <QRadioButton>
#include <QStandardItemModel>

#include "views/wording.h"

namespace kvlens {

SelectionBar::SelectionBar() {
  auto* keys = named("show_keys", new QRadioButton(title_of(Side::key, {})));
  auto* values = named("show_values", new QRadioButton(title_of(Side::value, {})));
  layer_->setToolTip("The layer to show in detail (Ctrl+Left, Ctrl+Right)");
  head_->setToolTip("The query head to show in detail (Ctrl+Up, Ctrl+Down)");
  for (QRadioButton* side : {keys, values})
    side->setToolTip("Whether to show keys or values in detail (Ctrl+T)");
  sides_->addButton(keys, static_cast<int>(Side::key));
  sides_->addButton(values, static_cast<int>(Side::value));
  for (const Metric metric : kMetrics) metric_->addItem(title_of(metric, {}));
  setLayout(row_of({new QLabel("Layer"), layer_, new QLabel("Head"), head_, keys, values, nullptr,
                    new QLabel("Metric"), metric_}));
  layout()->setContentsMargins(4, 2, 4, 2);

  const auto choose = [this]<typename Row>(QComboBox* box, Row Selection::*field) {
    box->setSizeAdjustPolicy(QComboBox::AdjustToContents);
    connect(box, &QComboBox::activated, this, [this, field](int index) {
      Selection next = selection_;
      next.*field = Row{index};
      if (next.slot != selection_.slot) next.reader.reset();
      emit selection_requested(next);
    });
  };
  choose(layer_, &Selection::slot);
  choose(head_, &Selection::head);
  connect(sides_, &QButtonGroup::idClicked, this,
          [this](int side) { emit selection_requested(selection_.with(kSides[side])); });
  connect(metric_, &QComboBox::activated, this,
          [this](int metric) { emit selection_requested(selection_.with(kMetrics[metric])); });
}

void SelectionBar::present(const ModelShape& shape, const Selection& selection, bool has_queries,
                           bool has_output_kl) {
  selection_ = selection;
  const LayerShape& selected = shape.layers[selection.slot];
  QStringList layers;
  for (const LayerShape& layer : shape.layers)
    layers << QString::number(to_int(layer.index)) + (layer.readers.empty() ? "" : " (shared)");
  QStringList heads;
  for (int head = 0; head < selected.heads; ++head) {
    heads << (selected.heads == selected.kv_heads || selected.mla
                  ? QString::number(head)
                  : QString("%1 (KV %2)").arg(head).arg(selected.kv_head_of(head)));
  }
  set_items(layer_, layers, to_int(selection.slot));
  set_items(head_, heads, selection.head);
  for (const Side side : kSides)
    sides_->button(static_cast<int>(side))->setText(title_of(side, selected));
  sides_->button(static_cast<int>(selection.side))->setChecked(true);

  metric_->setCurrentIndex(static_cast<int>(selection.metric));
  const QString no_queries = "Attention metrics need a capture with queries.";
  metric_->setToolTip(explanation_of(selection.metric) + (has_queries ? "" : ". " + no_queries));
  for (const Metric metric : kMetrics) {
    QStandardItem* item =
        qobject_cast<QStandardItemModel*>(metric_->model())->item(static_cast<int>(metric));
    item->setText(title_of(metric, selected));
    item->setEnabled(is_output_kl(metric) ? has_output_kl : has_queries || !is_attention(metric));
    item->setToolTip(item->isEnabled() ? explanation_of(metric)
                     : is_output_kl(metric)
                         ? "This needs the model's weights. Load the model first."
                         : no_queries);
  }
}

}  // namespace kvlens
