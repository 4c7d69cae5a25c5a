#pragma once

// How things are put on screen.

#include <QString>

#include "core/measure/errors/analysis.h"
#include "core/measure/quality/statistics.h"

namespace kvlens {

inline QString text(std::string_view utf8) {
  return QString::fromUtf8(utf8.data(), static_cast<qsizetype>(utf8.size()));
}

/// With `digits` significant digits; "overflow" for infinity and a dash for NaN.
QString number(double value, int digits = 3);
QString percent(double share);
QString interval_text(Interval interval);
QString capitalized(const QString& words);
/// "32k" for 32,768, as context lengths are spoken of.
QString in_kibi(int64_t count);
QString duration(double seconds);

/// Presets being compared are called A to D.
inline QString letter_of(int preset) { return QChar('A' + preset); }

/// "8 × 32k tokens"
QString workload_text(int batch, int64_t tokens);
/// What the plan that quantizes nothing is called beside the presets.
inline const QString kUnquantized = "bf16";

// In an MLA layer, the sides are its latent and its RoPE key.
QString title_of(Metric metric, const LayerShape& layer);
QString title_of(Side side, const LayerShape& layer);
QString explanation_of(Metric metric);
inline const QString kLogitBias =
    "How much attention's scores grow with quantization; below zero they shrink";
inline const QString kLogitVariance = "The noise that quantization adds to attention's scores";
inline const QString kBitsExplanation = "Bits a value, with scales, kept tokens and ignored layers";
inline const QString kNoTensors = "This needs the keys and values, and the study has only results.";

/// A tooltip that shows `plain` as it is, whatever markup it may look like.
QString tooltip(const QString& plain);

}  // namespace kvlens
