#pragma once

#include <QAbstractTableModel>

#include "core/measure/errors/analysis.h"

namespace kvlens {

/// A plan's layers as rows. Checking a box asks for an edit; the row changes when the plan does.
class LayerTableModel : public QAbstractTableModel {
  Q_OBJECT

 public:
  enum Column { kLayer, kKey, kValue, kError, kBytes, kColumnCount };
  /// In the error column: the length of its bar, from 0 to 1.
  static constexpr int kBarRole = Qt::UserRole;

  using QAbstractTableModel::QAbstractTableModel;

  /// `analysis` is of this plan, or null while it is being measured. With no metric, as
  /// nothing can be measured, the error column shows how many tokens each layer holds.
  void present(const Plan& plan, int64_t tokens, const Analysis* analysis,
               std::optional<Metric> metric);

  int rowCount(const QModelIndex& parent) const override;
  int columnCount(const QModelIndex& parent) const override;
  QVariant data(const QModelIndex& index, int role) const override;
  QVariant headerData(int section, Qt::Orientation orientation, int role) const override;
  Qt::ItemFlags flags(const QModelIndex& index) const override;
  bool setData(const QModelIndex& index, const QVariant& value, int role) override;

 signals:
  void ignore_requested(LayerIndex layer, bool ignored);

 private:
  QString text_at(CacheSlot slot, int column) const;

  Plan plan_;
  int64_t tokens_ = 1;
  std::optional<Metric> metric_ = Metric::output_nmse;
  BySlot<double> errors_;  // NaN where unknown
  double largest_error_ = 0;
};

}  // namespace kvlens
