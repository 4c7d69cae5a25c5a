#pragma once

#include <QColor>
#include <QIcon>
#include <QPalette>

namespace kvlens::theme {

enum class Scheme { desktop, light, dark };
/// To the whole application, at once.
void apply(Scheme scheme);

/// Tells presets apart everywhere.
QColor series(int index);
/// A preset's colour as an icon that also shows on a highlighted row.
QIcon swatch(int index);

/// For things that have an order, from 0 to 1; the part of viridis that shows on the theme's base.
QColor ramp(double share);

inline const QColor kFault(0xD3, 0x2F, 0x2F);
inline const QColor kWarning(0xE6, 0x9F, 0x00);
/// For what a result is compared against: exact values, a bound, the state before.
inline const QColor kReference(0x8A, 0x8F, 0x98);

QColor translucent(QColor colour, double opacity);
/// `colour` laid thinly over the palette's base, for backgrounds under normal text.
QColor tint(const QPalette& palette, const QColor& colour, double strength = 0.15);

}  // namespace kvlens::theme
