#pragma once

#include <QDockWidget>

namespace kvlens {

/// What the window is for and where to begin, for the first start.
class Welcome : public QDockWidget {
  Q_OBJECT

 public:
  Welcome();

 signals:
  /// The name of a tab or of a command.
  void step_chosen(const QString& step);
  void dismissed();
};

}  // namespace kvlens
