// The tooltips that say why a control is disabled. widgets.h declares the functions.

#include <QApplication>
#include <QHelpEvent>
#include <QPointer>
#include <QTextDocument>
#include <QToolTip>

#include "views/widgets.h"

namespace kvlens {
namespace {

constexpr const char* kReasonProperty = "disabled_reason";
constexpr const char* kOwnTooltipProperty = "own_tooltip";

QString tooltip_with_reason(const QString& reason, const QString& own) {
  QString first = "<p><b>" + reason.toHtmlEscaped() + "</b></p>";
  if (own.isEmpty()) return first;
  return first +
         (Qt::mightBeRichText(own) ? own : Qt::convertFromPlainText(own, Qt::WhiteSpaceNormal));
}

/// The outermost reason counts, as nothing inside can be enabled while it holds.
QString reason_for(const QWidget* widget) {
  QString reason;
  for (; widget != nullptr && !widget->isEnabled(); widget = widget->parentWidget()) {
    const QVariant own = widget->property(kReasonProperty);
    if (own.isValid() && widget->testAttribute(Qt::WA_ForceDisabled)) reason = own.toString();
  }
  return reason;
}

/// Adds the reason only as a tooltip is shown, so that views may set their tooltips at any time.
class ReasonTooltips : public QObject {
 public:
  using QObject::QObject;

 protected:
  bool eventFilter(QObject* watched, QEvent* event) override {
    if (event->type() != QEvent::ToolTip || !watched->isWidgetType()) return false;
    auto* widget = static_cast<QWidget*>(watched);
    const QString reason = reason_for(widget);
    if (reason.isEmpty()) return false;
    // The text of a spin box is a widget of its own, with no tooltip.
    while (widget->toolTip().isEmpty() && !widget->isWindow() &&
           !widget->parentWidget()->isEnabled())
      widget = widget->parentWidget();
    QToolTip::showText(static_cast<QHelpEvent*>(event)->globalPos(),
                       tooltip_with_reason(reason, widget->toolTip()), widget);
    event->accept();
    return true;
  }
};

}  // namespace

void set_disabled_reason(QWidget* control, const QString& reason) {
  static QPointer<QObject> tooltips;
  if (tooltips.isNull()) qApp->installEventFilter(tooltips = new ReasonTooltips(qApp));
  control->setProperty(kReasonProperty, reason);
}

void enable_if(QWidget* control, bool enabled, const QString& reason) {
  set_disabled_reason(control, reason);
  control->setEnabled(enabled);
}

void enable_if(QAction* command, bool enabled, const QString& reason) {
  if (!command->property(kOwnTooltipProperty).isValid()) {
    // An action with no tooltip gives its text in place of one, and that text may change.
    const bool has_own = command->toolTip() != QAction(command->text()).toolTip();
    command->setProperty(kOwnTooltipProperty, has_own ? command->toolTip() : "");
  }
  const QString own = command->property(kOwnTooltipProperty).toString();
  command->setToolTip(enabled ? own : tooltip_with_reason(reason, own));
  command->setEnabled(enabled);
}

}  // namespace kvlens
