#pragma once

// How figures and names are written for people: in the terminal, the window and reports alike.

#include <optional>
#include <span>
#include <string>

#include "core/base/model_shape.h"
#include "core/measure/quality/statistics.h"

namespace kvlens {

/// Stands for a figure that does not exist.
inline constexpr const char* kNoFigure = "–";
/// What the plan that quantizes nothing is called beside the presets.
inline constexpr const char* kUnquantizedName = "bf16";

/// With `digits` significant digits; "overflow" for infinity, and a dash for NaN or nothing.
std::string number_text(std::optional<double> value, int digits = 3);
/// "12.5%" for 0.125.
std::string percent_text(std::optional<double> share);
/// "0.0012 to 0.0015"
std::string interval_text(Interval interval);
/// "1,048,576"
std::string count_text(int64_t count);
/// "32k" for 32,768, as context lengths are spoken of.
std::string length_text(int64_t tokens);
/// "8 × 32k tokens"
std::string workload_text(int batch, int64_t tokens);

/// "Keys" or "Values"; in an MLA layer, "Latent" or "RoPE key".
std::string side_title(Side side, const LayerShape& layer);
/// Presets being compared are called A to D.
std::string preset_letter(size_t preset);
/// "A · fp8"
std::string preset_label(size_t preset, const std::string& name);
std::string sentence_case(std::string_view words);
/// Joins those that are not empty, each only once.
std::string joined_distinct(std::span<const std::string> parts, std::string_view separator = " ");

}  // namespace kvlens
