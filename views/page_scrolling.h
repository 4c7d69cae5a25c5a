#pragma once

#include <QObject>

namespace kvlens {

/// An event filter for the application. On a page that is taller than its room, the wheel scrolls
/// the page, even over a plot or a field that would keep the wheel for itself. Ctrl + wheel is left
/// to them.
class PageScrolling : public QObject {
 public:
  using QObject::QObject;

 protected:
  bool eventFilter(QObject* watched, QEvent* event) override;
};

}  // namespace kvlens
