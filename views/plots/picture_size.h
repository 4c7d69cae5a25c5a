#pragma once

// The size of exported pictures. One choice holds for all the figures of a window.

#include <QWidget>

namespace kvlens {

struct PictureSize {
  QSize layout;   ///< in the screen's pixels, so text is as large as it is there
  int scale = 2;  ///< of a bitmap

  QSize pixels() const { return scale * layout; }
};

/// The chosen size, or else the figure's own, enlarged if that is too small to read.
PictureSize picture_size_for(const QWidget& figure);
/// Opens a dialog for the choice.
void ask_for_picture_size(QWidget& figure);

}  // namespace kvlens
