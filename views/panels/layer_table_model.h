#pragma once

#include <QAbstractTableModel>
#include <variant>

#include "core/workbench/display/layer_stack.h"

namespace kvlens {

/// A plan's layers as rows. Checking a box asks for an edit; the row changes when the plan does.
/// A layer that reads another's cache acts for that one. Layers that do not attend are disabled.
class LayerTableModel : public QAbstractTableModel {
  Q_OBJECT

 public:
  enum Column { kLayer, kKey, kValue, kError, kBytes, kColumnCount };
  /// In the error column: the length of its bar, from 0 to 1.
  static constexpr int kBarRole = Qt::UserRole;
  /// What the layer is, to be written across both codec columns, under any codecs.
  static constexpr int kKindRole = Qt::UserRole + 1;
  /// The colour of its kind, as in the plots' ribbons; unset if all layers are alike.
  static constexpr int kColourRole = Qt::UserRole + 2;

  using QAbstractTableModel::QAbstractTableModel;

  /// `analysis` is of this plan, or null while it is being measured. With no metric, as
  /// nothing can be measured, the error column shows how many tokens each layer holds.
  void present(const Plan& plan, int64_t tokens, const Analysis* analysis,
               std::optional<Metric> metric);

  const StackLayer& layer_at(int row) const { return rows_[row].layer; }
  /// That of the selected reader, or else of the cache's owner.
  int row_of(const Selection& selection) const;

  int rowCount(const QModelIndex& parent) const override;
  int columnCount(const QModelIndex& parent) const override;
  QVariant data(const QModelIndex& index, int role) const override;
  QVariant headerData(int section, Qt::Orientation orientation, int role) const override;
  Qt::ItemFlags flags(const QModelIndex& index) const override;
  bool setData(const QModelIndex& index, const QVariant& value, int role) override;
  /// The rows stay sorted as the plan changes. Those with nothing in the column come last.
  void sort(int column, Qt::SortOrder order) override;

 signals:
  void ignore_requested(LayerIndex layer, bool ignored);

 private:
  struct Row {
    StackLayer layer;
    double error;  ///< NaN where unknown
  };
  using SortKey = std::variant<double, QString>;

  std::optional<SortKey> sort_key(int row) const;
  /// The present rows' numbers, in the order that they should have.
  std::vector<int> sorted_rows() const;
  void sort_rows();
  /// Of its cache or, for a recurrent layer, of its state.
  int64_t bytes_at(int row) const;
  QString text_at(int row, int column) const;
  QString kind_at(int row) const;
  QString tooltip_at(int row) const;

  Plan plan_;
  int64_t tokens_ = 1;
  std::optional<Metric> metric_ = Metric::output_nmse;
  std::vector<Row> rows_;  // as they are shown
  int sort_column_ = kLayer;
  Qt::SortOrder sort_order_ = Qt::AscendingOrder;
  bool is_uniform_ = true;
  double largest_error_ = 0;
};

}  // namespace kvlens
