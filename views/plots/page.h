#pragma once

// A figure as a picture of its own: the title and legend, the plot, and the source at the foot.

#include <QImage>

#include "views/plots/picture_size.h"

namespace kvlens {

class Canvas;

struct Page {
  Canvas& canvas;  ///< one that is not on screen
  PictureSize size;
  QString source;
};

QImage page_image(const Page& page);
QByteArray page_pdf(const Page& page);
QByteArray page_svg(const Page& page);

}  // namespace kvlens
