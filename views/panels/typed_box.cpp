#include "views/panels/typed_box.h"

#include <QAbstractItemView>
#include <QFocusEvent>
#include <QLineEdit>

#include "views/widgets.h"

namespace kvlens {

TypedBox::TypedBox(int letters) {
  setEditable(true);
  setInsertPolicy(NoInsert);
  setCompleter(nullptr);  // it would make "1" into "16 ×"
  setMaxVisibleItems(kLongList);
  setSizeAdjustPolicy(AdjustToMinimumContentsLengthWithIcon);
  setMinimumContentsLength(letters);
  connect(this, &QComboBox::textActivated, this, &TypedBox::enter);
  connect(lineEdit(), &QLineEdit::editingFinished, this, [this] {
    if (!view()->isVisible()) finish_typing();
  });
}

void TypedBox::show_value(const QString& value) {
  shown_ = value;
  if (lineEdit()->isModified()) return;
  setCurrentIndex(findText(value));
  setEditText(value);
  lineEdit()->setCursorPosition(0);
}

int TypedBox::list_width() const {
  return view()->sizeHintForColumn(0) + 2 * fontMetrics().height();
}

void TypedBox::showPopup() {
  view()->setMinimumWidth(list_width());
  QComboBox::showPopup();
}

void TypedBox::focusInEvent(QFocusEvent* event) {
  QComboBox::focusInEvent(event);
  // Ready to be typed over. Queued, as the click itself would place the cursor.
  if (event->reason() == Qt::MouseFocusReason)
    QMetaObject::invokeMethod(lineEdit(), &QLineEdit::selectAll, Qt::QueuedConnection);
}

void TypedBox::finish_typing() {
  if (lineEdit()->isModified()) enter(meaning_of(currentText().trimmed()).value_or(shown_));
}

void TypedBox::enter(const QString& value) {
  lineEdit()->setModified(false);
  if (value != shown_) emit entered(value);
  show_value(shown_);  // which the owner has changed, if it took the value
}

}  // namespace kvlens
