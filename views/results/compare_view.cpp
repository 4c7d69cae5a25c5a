#include "views/results/compare_view.h"

#include "core/workbench/charts/comparison_charts.h"
#include "core/workbench/tables/error_tables.h"

namespace kvlens {
namespace {

/// Keeps the choice unless the number of presets has changed.
void offer_presets(QComboBox* choice, int count, int initial) {
  if (choice->count() == count) return;
  choice->clear();
  for (int preset = 0; preset < count; ++preset) choice->addItem(letter_of(preset));
  choice->setCurrentIndex(std::min(initial, count - 1));
  enable_if(choice, count > 1, "A difference needs two presets. Add another one.");
}

QVBoxLayout* with_controls(QWidget* plot, std::initializer_list<QWidget*> controls) {
  auto* column = new QVBoxLayout;
  column->setSpacing(0);
  column->addWidget(plot, 1);
  column->addLayout(row_of(controls));
  return column;
}

}  // namespace

CompareView::CompareView() {
  for (int i = 0; i < std::ssize(maps_); ++i)
    map_grid_->addWidget(maps_[i] = named("preset_map", selecting(new HeatMap)), i / 2, i % 2);
  map_grid_->setColumnStretch(0, 13);
  auto* charts = new QGridLayout;
  charts->addLayout(
      with_controls(difference_, {nullptr, minuend_, new QLabel("minus"), subtrahend_, nullptr}), 0,
      0);
  charts->addWidget(by_layer_, 0, 1);
  charts->addWidget(by_bits_, 1, 0);
  charts->addLayout(with_controls(attention_, {nullptr, new QLabel("Query at token"), query_,
                                               reader_label_, reader_, nullptr}),
                    1, 1);
  for (const int index : {0, 1}) {
    charts->setRowStretch(index, 1);
    charts->setColumnStretch(index, 1);
  }
  column()->addWidget(table_);
  QHBoxLayout* below = row_of({caption_, dequantized_});
  below->setStretch(0, 1);
  column()->addLayout(below);
  dequantized_->setToolTip(
      "Compares a .safetensors file of this capture's keys and values, as your own quantizer "
      "decodes them");
  connect(dequantized_, &QPushButton::clicked, this, &CompareView::dequantized_toggled);
  column()->addLayout(map_grid_, 2);
  column()->addLayout(charts, 5);
  column()->addWidget(notes_);

  for (QComboBox* choice : {minuend_, subtrahend_}) {
    connect(choice, &QComboBox::activated, this, &CompareView::show_difference);
  }
  query_->setSizeAdjustPolicy(QComboBox::AdjustToContents);
  connect(query_, &QComboBox::activated, this, [this](int query) {
    Selection next = focus().selection;
    next.query = query;
    emit selection_requested(next);
  });
  reader_->setToolTip("The layers that read this cache each have their own queries");
  connect(reader_, &QComboBox::activated, this, [this] {
    const Selection& at = focus().selection;
    emit selection_requested(at.with(at.slot, LayerIndex{reader_->currentText().toInt()}));
  });
}

void CompareView::present(const Subject& subject, std::vector<Analysis> analyses,
                          const std::optional<AttentionWeights>& weights,
                          std::span<const int64_t> query_tokens) {
  set_subject(subject);
  analyses_ = std::move(analyses);
  offer_presets(minuend_, static_cast<int>(analyses_.size()), 0);
  offer_presets(subtrahend_, static_cast<int>(analyses_.size()), 1);
  offer_queries(query_tokens);

  table_->set_table(comparison_table(analyses_, focus().labels, subject.deployment));
  caption_->setText(text(table_->table().caption));
  notes_->setText(texts(table_->table().notes).join('\n'));
  show_maps();
  show_difference();
  by_layer_->set_chart(with_selected_layer(layer_error_chart(focus(), analyses_)));
  by_bits_->set_chart(rate_distortion_chart(focus(), analyses_));
  attention_->set_chart(attention_weight_chart(focus(), weights));
}

void CompareView::offer_dequantized(bool has_tensors, bool is_compared) {
  dequantized_->setText(is_compared ? "Remove your quantizer" : "Add your quantizer…");
  enable_if(dequantized_, has_tensors,
            "This needs the keys and values, but the study has only results.");
}

void CompareView::offer_queries(std::span<const int64_t> query_tokens) {
  const LayerShape& shape = focus().layer().shape;
  QStringList layers{QString::number(to_int(shape.index))};
  for (const CacheReader& reader : shape.readers) layers << QString::number(to_int(reader.index));
  set_items(reader_, layers, focus().selection.reader_in(shape));
  for (QWidget* part : std::initializer_list<QWidget*>{reader_label_, reader_})
    part->setVisible(layers.size() > 1 && !query_tokens.empty());

  QStringList queries;
  for (size_t i = 0; i < query_tokens.size(); i += layers.size())
    queries << QString::number(query_tokens[i]);
  set_items(query_, queries,
            std::min(focus().selection.query, static_cast<int>(queries.size()) - 1));
  enable_if(query_, !queries.empty(), "No queries are available for this layer.");
}

void CompareView::show_maps() {
  std::vector<Map> maps = comparison_maps(focus(), analyses_);
  map_grid_->setColumnStretch(1, maps.size() > 1 ? 15 : 0);  // with room for the scale
  for (int i = 0; i < std::ssize(maps_); ++i) {
    maps_[i]->setVisible(i < std::ssize(maps));
    if (i >= std::ssize(maps)) continue;
    maps[i].shows_scale = i % 2 == 1 || maps.size() == 1;
    maps_[i]->set_map(std::move(maps[i]));
  }
}

void CompareView::show_difference() {
  difference_->set_map(
      difference_map(focus(), analyses_, minuend_->currentIndex(), subtrahend_->currentIndex()));
}

}  // namespace kvlens
