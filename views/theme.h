#pragma once

#include <QColor>
#include <QIcon>
#include <QPalette>

#include "core/workbench/display/colour.h"

namespace kvlens::theme {

enum class Scheme { desktop, light, dark };
/// To the whole application, at once.
void apply(Scheme scheme);

/// As the theme in use shows it.
QColor resolved(Colour colour);

/// Tells presets apart everywhere.
QColor series(int index);
/// A preset's colour as an icon that also shows on a highlighted row.
QIcon swatch(int index);

// These are the same in every theme.
inline const QColor kError(Colour::error().rgb());
inline const QColor kWarning(Colour::warning().rgb());
inline const QColor kReference(Colour::reference().rgb());

QColor translucent(QColor colour, double opacity);
/// `colour` laid thinly over the palette's base, for backgrounds under normal text.
QColor tint(const QPalette& palette, const QColor& colour, double strength);

}  // namespace kvlens::theme
