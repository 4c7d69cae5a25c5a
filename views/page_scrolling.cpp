#include "views/page_scrolling.h"

#include <QAbstractSpinBox>
#include <QComboBox>
#include <QCoreApplication>
#include <QScrollArea>
#include <QScrollBar>
#include <QWheelEvent>
#include <memory>

namespace kvlens {
namespace {

/// A plot passes no mouse event on to its parents, and a field would change its value.
bool keeps_the_wheel(const QWidget* widget) {
  return qobject_cast<const QComboBox*>(widget) != nullptr ||
         qobject_cast<const QAbstractSpinBox*>(widget) != nullptr ||
         (widget->testAttribute(Qt::WA_NoMousePropagation) && !widget->isWindow());
}

QScrollArea* scrollable_page_of(QWidget* widget) {
  for (; !widget->isWindow(); widget = widget->parentWidget()) {
    auto* page = qobject_cast<QScrollArea*>(widget);
    if (page != nullptr && page->verticalScrollBar()->maximum() > 0) return page;
  }
  return nullptr;
}

}  // namespace

bool PageScrolling::eventFilter(QObject* watched, QEvent* event) {
  if (event->type() != QEvent::Wheel || !watched->isWidgetType()) return false;
  auto* widget = static_cast<QWidget*>(watched);
  auto* wheel = static_cast<QWheelEvent*>(event);
  if (wheel->modifiers().testFlag(Qt::ControlModifier) || !keeps_the_wheel(widget)) return false;
  const QScrollArea* page = scrollable_page_of(widget);
  if (page == nullptr) return false;
  const std::unique_ptr<QWheelEvent> forwarded(wheel->clone());
  QCoreApplication::sendEvent(page->viewport(), forwarded.get());
  wheel->accept();
  return true;
}

}  // namespace kvlens
