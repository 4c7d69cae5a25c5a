#pragma once

#include <QComboBox>
#include <QGridLayout>
#include <array>

#include "core/measure/errors/attention_weights.h"
#include "views/results/result_view.h"

namespace kvlens {

/// The presets side by side. Ignored layers count as they really are: 16 bits and no error.
class CompareView : public ResultView {
  Q_OBJECT

 public:
  CompareView();

  /// `weights` are for the selected query, and absent if the layer has no queries.
  void present(const Subject& subject, std::vector<Analysis> analyses,
               const std::optional<AttentionWeights>& weights,
               std::span<const int64_t> query_tokens);
  void offer_dequantized(bool has_tensors, bool is_compared);

 signals:
  /// A file of dequantized keys and values is to be added, or the one that is there removed.
  void dequantized_toggled();

 private:
  void offer_queries(std::span<const int64_t> query_tokens);
  void show_maps();
  void show_difference();

  std::vector<Analysis> analyses_;
  FigureTable* table_ = named("comparison", new FigureTable(FigureTable::Sorting::on));
  QLabel* caption_ = named("comparison_caption", plain_label());
  QLabel* notes_ = named("comparison_notes", plain_label());
  QGridLayout* map_grid_ = new QGridLayout;
  std::array<HeatMap*, kMaxCompared + 1> maps_{};
  QPushButton* dequantized_ = named("toggle_dequantized", new QPushButton);
  HeatMap* difference_ = named("difference_map", selecting(new HeatMap));
  QComboBox* minuend_ = named("minuend", new QComboBox);
  QComboBox* subtrahend_ = named("subtrahend", new QComboBox);
  QLabel* reader_label_ = new QLabel("of layer");
  QComboBox* reader_ = named("query_layer", new QComboBox);
  QComboBox* query_ = named("query", new QComboBox);
  Plot* by_layer_ = named("layer_errors", selecting(new Plot));
  Plot* by_bits_ = named("rate_errors", new Plot);
  Plot* attention_ = named("attention_weights", new Plot);
};

}  // namespace kvlens
