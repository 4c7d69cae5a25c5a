#pragma once

// The words of core/workbench/display/, as Qt's strings.

#include <QString>

#include "core/measure/errors/analysis.h"
#include "core/workbench/display/format.h"

namespace kvlens {

/// Why most controls are disabled until the first load ends.
constexpr const char* kNothingIsOpen = "Nothing is open yet. Load a model, or open a file.";
constexpr const char* kNoRoomForAPreset = "At most four presets can be compared. Remove one first.";

inline QString text(std::string_view utf8) {
  return QString::fromUtf8(utf8.data(), static_cast<qsizetype>(utf8.size()));
}
QStringList texts(std::span<const std::string> utf8);
std::vector<std::string> utf8_strings(const QStringList& strings);

inline QString capitalized(const QString& words) {
  return text(sentence_case(words.toStdString()));
}
inline QString in_kibi(int64_t count) { return text(length_text(count)); }
inline QString letter_of(int preset) { return text(preset_letter(preset)); }
inline QString title_of(Side side, const LayerShape& layer) {
  return text(side_title(side, layer));
}
inline QString title_of(Metric metric, const LayerShape& layer) {
  return text(metric_title(metric, layer));
}
inline QString explanation_of(Metric metric) { return text(metric_explanation(metric)); }

/// A tooltip that shows `plain` as it is, whatever markup it may look like.
QString tooltip(const QString& plain);
/// Likewise for prose, whose long lines wrap.
QString wrapping_tooltip(const QString& plain);

}  // namespace kvlens
