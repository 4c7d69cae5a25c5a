#include "views/theme.h"

#include <QPainter>
#include <array>

namespace kvlens::theme {

QColor series(int index) {
  constexpr std::array<QRgb, 4> kColours{0x0072B2, 0xD55E00, 0x009E73, 0xCC79A7};
  return kColours[static_cast<size_t>(index) % kColours.size()];
}

QIcon swatch(int index) {
  QPixmap dot(48, 48);
  dot.fill(Qt::transparent);
  QPainter painter(&dot);
  painter.setRenderHint(QPainter::Antialiasing);
  painter.setPen(QPen(Qt::white, 4));
  painter.setBrush(series(index));
  painter.drawEllipse(dot.rect().adjusted(6, 6, -6, -6));
  painter.end();
  QIcon icon(dot);
  icon.addPixmap(dot, QIcon::Selected);
  return icon;
}

QColor ramp(double share) {
  const auto along = static_cast<float>(share);
  return QColor::fromHsvF(0.78F - 0.62F * along, 0.8F, 0.45F + 0.3F * along);
}

QColor translucent(QColor colour, double opacity) {
  colour.setAlphaF(static_cast<float>(opacity));
  return colour;
}

QColor tint(const QPalette& palette, const QColor& colour, double strength) {
  const QColor base = palette.color(QPalette::Base);
  const auto mix = [&](int from, int to) { return qRound(from + (to - from) * strength); };
  return {mix(base.red(), colour.red()), mix(base.green(), colour.green()),
          mix(base.blue(), colour.blue())};
}

}  // namespace kvlens::theme
