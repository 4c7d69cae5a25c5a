#pragma once

#include <QStyledItemDelegate>
#include <QTreeView>

namespace kvlens {

/// Draws a `LayerTableModel`: with the error bars, and with each layer's kind in words and colour.
class LayerDelegate : public QStyledItemDelegate {
 public:
  explicit LayerDelegate(QTreeView* table) : QStyledItemDelegate(table), table_(table) {}

  void paint(QPainter* painter, const QStyleOptionViewItem& option,
             const QModelIndex& index) const override;
  QSize sizeHint(const QStyleOptionViewItem& option, const QModelIndex& index) const override;

 protected:
  bool editorEvent(QEvent* event, QAbstractItemModel* model, const QStyleOptionViewItem& option,
                   const QModelIndex& index) override;
  void initStyleOption(QStyleOptionViewItem* option, const QModelIndex& index) const override;

 private:
  void paint_kind(QPainter& painter, const QStyleOptionViewItem& option,
                  const QModelIndex& index) const;

  QTreeView* table_;
};

}  // namespace kvlens
