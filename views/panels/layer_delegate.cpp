#include "views/panels/layer_delegate.h"

#include <QPainter>

#include "views/panels/layer_table_model.h"
#include "views/theme.h"

namespace kvlens {
namespace {

using Layers = LayerTableModel;

constexpr int kStripe = 3;
constexpr int kStripeRoom = 4;

bool has_stripe(const QModelIndex& index) {
  return index.column() == Layers::kLayer && index.data(Layers::kColourRole).isValid();
}

bool is_codec_cell(const QModelIndex& index) {
  return index.column() == Layers::kKey || index.column() == Layers::kValue;
}

bool has_codecs(const QModelIndex& index) {
  return !index.siblingAtColumn(Layers::kKey).data().toString().isEmpty();
}

bool has_two_lines(const QModelIndex& index) {
  return has_codecs(index) && !index.data(Layers::kKindRole).toString().isEmpty();
}

/// The part of a cell that holds its check box and text.
QStyleOptionViewItem content_of(QStyleOptionViewItem option, const QModelIndex& index) {
  if (has_stripe(index)) option.rect.adjust(kStripeRoom, 0, 0, 0);
  if (is_codec_cell(index) && has_two_lines(index)) option.rect.adjust(0, 2, 0, 0);
  return option;
}

QFont smaller(QFont font) {
  font.setPointSizeF(0.85 * font.pointSizeF());
  return font;
}

void paint_error_bar(QPainter& painter, const QStyleOptionViewItem& option,
                     const QModelIndex& index) {
  const bool quantized =
      index.siblingAtColumn(Layers::kLayer).data(Qt::CheckStateRole).toInt() == Qt::Checked;
  QRectF bar = option.rect.adjusted(2, 2, -2, -2);
  bar.setWidth(bar.width() * index.data(Layers::kBarRole).toDouble());
  painter.fillRect(bar, option.state.testFlag(QStyle::State_Selected)
                            ? theme::translucent(Qt::black, 0.2)
                            : theme::translucent(quantized ? theme::kWarning : theme::kReference,
                                                 has_codecs(index) ? 0.35 : 0.18));
}

}  // namespace

void LayerDelegate::paint(QPainter* painter, const QStyleOptionViewItem& option,
                          const QModelIndex& index) const {
  const QStyleOptionViewItem inner = content_of(option, index);
  if (inner.rect != option.rect)
    table_->style()->drawPrimitive(QStyle::PE_PanelItemViewItem, &option, painter, table_);
  QStyledItemDelegate::paint(painter, inner, index);
  if (index.column() == Layers::kError) paint_error_bar(*painter, option, index);
  if (is_codec_cell(index)) paint_kind(*painter, option, index);
  if (has_stripe(index)) {
    painter->fillRect(option.rect.left(), option.rect.top() + 1, kStripe, option.rect.height() - 1,
                      index.data(Layers::kColourRole).value<QColor>());
  }
}

/// Each of the two cells draws its own part of the words.
void LayerDelegate::paint_kind(QPainter& painter, const QStyleOptionViewItem& option,
                               const QModelIndex& index) const {
  const QString kind = index.data(Layers::kKindRole).toString();
  if (kind.isEmpty()) return;
  const QRect both = table_->visualRect(index.siblingAtColumn(Layers::kKey))
                         .united(table_->visualRect(index.siblingAtColumn(Layers::kValue)))
                         .adjusted(3, 2, -2, -2);
  painter.save();
  painter.setClipRect(option.rect, Qt::IntersectClip);
  painter.setFont(smaller(option.font));
  painter.setPen(table_->palette().color(option.state.testFlag(QStyle::State_Selected)
                                             ? QPalette::HighlightedText
                                             : QPalette::PlaceholderText));
  painter.drawText(both, has_codecs(index) ? Qt::AlignBottom : Qt::AlignVCenter,
                   painter.fontMetrics().elidedText(kind, Qt::ElideRight, both.width()));
  painter.restore();
}

bool LayerDelegate::editorEvent(QEvent* event, QAbstractItemModel* model,
                                const QStyleOptionViewItem& option, const QModelIndex& index) {
  return QStyledItemDelegate::editorEvent(event, model, content_of(option, index), index);
}

void LayerDelegate::initStyleOption(QStyleOptionViewItem* option, const QModelIndex& index) const {
  QStyledItemDelegate::initStyleOption(option, index);
  if (is_codec_cell(index) && has_two_lines(index))
    option->displayAlignment = Qt::AlignLeft | Qt::AlignTop;
  if (index.flags().testFlag(Qt::ItemIsEnabled)) return;
  option->font = smaller(option->font);
  option->fontMetrics = QFontMetrics(option->font);
}

QSize LayerDelegate::sizeHint(const QStyleOptionViewItem& option, const QModelIndex& index) const {
  const QSize plain = QStyledItemDelegate::sizeHint(option, index);
  if (!index.flags().testFlag(Qt::ItemIsEnabled)) return plain + QSize(8, 2);
  return plain +
         QSize(8, has_two_lines(index) ? QFontMetrics(smaller(option.font)).height() + 3 : 5);
}

}  // namespace kvlens
