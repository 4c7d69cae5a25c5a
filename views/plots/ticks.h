#pragma once

// The scale of an axis, and where its ticks and labels go.

#include <qcustomplot.h>

#include <functional>

namespace kvlens {

void use_linear_ticks(QCPAxis* axis);
void use_log_ticks(QCPAxis* axis);
void use_log2_ticks(QCPAxis* axis);
void use_integer_ticks(QCPAxis* axis, std::function<QString(int)> label = {});
/// `ticks_for` gives the places and labels, given the distance that labels need between them.
void use_own_ticks(QCPAxis* axis, std::function<QMap<double, QString>(double)> ticks_for);

}  // namespace kvlens
