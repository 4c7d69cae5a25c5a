#include "core/workbench/display/format.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "core/base/text.h"

namespace kvlens {

std::string number_text(std::optional<double> value, int digits) {
  if (!value || std::isnan(*value)) return kNoFigure;
  if (std::isinf(*value)) return "overflow";
  if (*value == 0) return "0";
  // Unlike format 'g', this keeps trailing zeros, so that a column of figures lines up.
  std::string scientific = fmt::format("{:.{}e}", *value, digits - 1);
  const int exponent = std::stoi(scientific.substr(scientific.find('e') + 1));
  if (exponent < -4 || exponent > 5) return scientific;
  return fmt::format("{:.{}f}", *value, std::max(0, digits - 1 - exponent));
}

std::string percent_text(std::optional<double> share) {
  return share && std::isfinite(*share) ? number_text(100 * *share) + "%" : number_text(share);
}

std::string interval_text(Interval interval) {
  if (interval.high == 0 || std::isinf(interval.high)) return kNoFigure;
  return number_text(interval.low) + " to " + number_text(interval.high);
}

std::string count_text(int64_t count) {
  std::string digits = std::to_string(count);
  for (auto at = std::ssize(digits) - 3; at > (count < 0 ? 1 : 0); at -= 3) digits.insert(at, ",");
  return digits;
}

std::string length_text(int64_t tokens) {
  return tokens >= 1024 && tokens % 1024 == 0 ? fmt::format("{}k", tokens / 1024)
                                              : std::to_string(tokens);
}

std::string workload_text(int batch, int64_t tokens) {
  return fmt::format("{} × {} tokens", batch, length_text(tokens));
}

std::string side_title(Side side, const LayerShape& layer) {
  if (layer.mla) return side == Side::key ? "Latent" : "RoPE key";
  return side == Side::key ? "Keys" : "Values";
}

std::string preset_letter(size_t preset) { return {static_cast<char>('A' + preset)}; }

std::string preset_label(size_t preset, const std::string& name) {
  return preset_letter(preset) + " · " + name;
}

std::string sentence_case(std::string_view words) {
  std::string sentence(words);
  if (!sentence.empty() && sentence[0] >= 'a' && sentence[0] <= 'z') sentence[0] += 'A' - 'a';
  return sentence;
}

std::string joined_distinct(std::span<const std::string> parts, std::string_view separator) {
  std::vector<std::string> distinct;
  for (const std::string& part : parts) {
    if (!part.empty() && std::ranges::count(distinct, part) == 0) distinct.push_back(part);
  }
  return joined(distinct, separator);
}

}  // namespace kvlens
