#include "views/wording.h"

#include <cmath>

#include "core/base/text.h"

namespace kvlens {

QString number(double value, int digits) {
  if (std::isnan(value)) return "–";
  if (std::isinf(value)) return "overflow";
  if (value == 0) return "0";
  // Unlike format 'g', this keeps trailing zeros, so that a column of figures lines up.
  QString scientific = QString::number(value, 'e', digits - 1);
  const int exponent = scientific.section('e', 1).toInt();
  if (exponent < -4 || exponent > 5) return scientific;
  return QString::number(value, 'f', std::max(0, digits - 1 - exponent));
}

QString percent(double share) { return number(100 * share) + (std::isnan(share) ? "" : "%"); }

QString interval_text(Interval interval) {
  return interval.high == 0 || std::isinf(interval.high)
             ? "–"
             : number(interval.low, 2) + " to " + number(interval.high, 2);
}

QString capitalized(const QString& words) { return words.left(1).toUpper() + words.mid(1); }

QString in_kibi(int64_t count) {
  return count >= 1024 && count % 1024 == 0 ? QString("%1k").arg(count / 1024)
                                            : QString::number(count);
}

QString duration(double seconds) {
  return std::isnan(seconds) ? number(seconds) : text(duration_text(seconds));
}

QString workload_text(int batch, int64_t tokens) {
  return QString("%1 × %2 tokens").arg(batch).arg(in_kibi(tokens));
}

QString title_of(Metric metric, const LayerShape& layer) {
  return text(metric_title(metric, layer));
}

QString explanation_of(Metric metric) { return text(metric_explanation(metric)); }

QString title_of(Side side, const LayerShape& layer) {
  if (layer.mla) return side == Side::key ? "Latent" : "RoPE key";
  return side == Side::key ? "Keys" : "Values";
}

QString tooltip(const QString& plain) {
  return "<p style='white-space:pre'>" + plain.toHtmlEscaped() + "</p>";
}

}  // namespace kvlens
