#include "core/base/text.h"

#include <fmt/format.h>
#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <cstdlib>

namespace kvlens {

std::string_view trimmed(std::string_view text) {
  constexpr std::string_view kBlanks = " \t\r\n";
  const size_t first = text.find_first_not_of(kBlanks);
  if (first == std::string_view::npos) return {};
  return text.substr(first, text.find_last_not_of(kBlanks) - first + 1);
}

std::string lower_case(std::string_view text) {
  std::string lower(text);
  for (char& letter : lower) {
    if (letter >= 'A' && letter <= 'Z') letter = static_cast<char>(letter - 'A' + 'a');
  }
  return lower;
}

std::string replace_all(std::string_view text, std::string_view from, std::string_view to) {
  std::string result;
  for (size_t found = text.find(from); found != std::string_view::npos; found = text.find(from)) {
    result.append(text.substr(0, found)).append(to);
    text.remove_prefix(found + from.size());
  }
  return result.append(text);
}

std::string joined(std::span<const std::string> items, std::string_view separator) {
  return fmt::to_string(fmt::join(items, separator));
}

std::optional<int64_t> parse_integer(std::string_view text) {
  int64_t value = 0;
  const auto [stop, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || stop != text.data() + text.size()) return std::nullopt;
  return value;
}

std::optional<int64_t> parse_count(std::string_view text) {
  const std::string lower = lower_case(trimmed(text));
  const int shift = lower.ends_with('k') ? 10 : lower.ends_with('m') ? 20 : 0;
  const std::optional<int64_t> number =
      parse_integer(std::string_view(lower).substr(0, lower.size() - (shift > 0 ? 1 : 0)));
  if (!number || *number < 0 || *number > (INT64_MAX >> shift)) return std::nullopt;
  return *number << shift;
}

size_t first_invalid_utf8(std::string_view text) {
  const auto* bytes = reinterpret_cast<const utf8proc_uint8_t*>(text.data());
  for (size_t offset = 0; offset < text.size();) {
    utf8proc_int32_t character = 0;
    const auto length = utf8proc_iterate(
        bytes + offset, static_cast<utf8proc_ssize_t>(text.size() - offset), &character);
    if (length < 0) return offset;
    offset += static_cast<size_t>(length);
  }
  return std::string_view::npos;
}

std::string_view utf8_start(std::string_view text, size_t bytes) {
  // A character has at most three continuation bytes, which are 10xxxxxx.
  for (int back = 0; back < 3 && bytes > 0 && bytes < text.size(); ++back) {
    if (static_cast<unsigned char>(text[bytes]) >> 6 == 2) --bytes;
  }
  return text.substr(0, bytes);
}

std::string without_secrets(std::string_view text) {
  constexpr std::string_view kBlank = "[hidden]";
  constexpr ptrdiff_t kShortestToken = 24;
  std::string safe(text);
  for (const char* variable : {"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"}) {
    const char* value = std::getenv(variable);
    if (const std::string_view token = trimmed(value != nullptr ? value : "");
        std::ssize(token) >= kShortestToken / 2)
      safe = replace_all(safe, token, kBlank);
  }
  for (size_t at = safe.find("hf_"); at != std::string::npos; at = safe.find("hf_", at + 1)) {
    const auto start = safe.begin() + static_cast<ptrdiff_t>(at);
    const auto end = std::find_if_not(start + 3, safe.end(),
                                      [](unsigned char letter) { return std::isalnum(letter); });
    if (end - start >= kShortestToken) std::fill(start + 3, end, '*');
  }
  return safe;
}

std::string printable(std::string_view text) {
  std::string safe = without_secrets(text);
  std::ranges::replace_if(
      safe, [](unsigned char letter) { return letter < ' ' && letter != '\n'; }, ' ');
  return safe;
}

std::vector<std::string> as_ranges(std::span<const int> ascending) {
  std::vector<std::string> ranges;
  for (size_t first = 0; first < ascending.size();) {
    size_t last = first;
    while (last + 1 < ascending.size() && ascending[last + 1] == ascending[last] + 1) ++last;
    if (last - first < 2) last = first;  // "3, 4" reads better than "3-4"
    ranges.push_back(first == last ? fmt::format("{}", ascending[first])
                                   : fmt::format("{}-{}", ascending[first], ascending[last]));
    first = last + 1;
  }
  return ranges;
}

std::vector<std::string> as_ranges(std::span<const LayerIndex> ascending) {
  std::vector<int> numbers(ascending.size());
  std::ranges::transform(ascending, numbers.begin(), [](LayerIndex one) { return to_int(one); });
  return as_ranges(numbers);
}

std::string layer_list(std::span<const LayerIndex> ascending) {
  return (ascending.size() == 1 ? "layer " : "layers ") + joined(as_ranges(ascending));
}

std::string byte_size(int64_t bytes) {
  constexpr std::array kUnits{"B", "KiB", "MiB", "GiB", "TiB", "PiB"};
  auto amount = static_cast<double>(bytes);
  size_t unit = 0;
  for (; amount >= 1024 && unit + 1 < kUnits.size(); ++unit) amount /= 1024;
  const int decimals = unit == 0 || amount >= 100 ? 0 : amount >= 10 ? 1 : 2;
  return fmt::format("{:.{}f} {}", amount, decimals, kUnits[unit]);
}

std::string duration_text(double seconds) {
  if (seconds == 0) return "0";
  const auto [amount, unit] = seconds >= 0.9995      ? std::pair(seconds, "s")
                              : seconds >= 0.9995e-3 ? std::pair(seconds * 1e3, "ms")
                                                     : std::pair(seconds * 1e6, "µs");
  return fmt::format("{:.{}f} {}", amount, amount >= 99.95 ? 0 : amount >= 9.995 ? 1 : 2, unit);
}

std::string rough_duration(double seconds) {
  if (seconds < 100)
    return fmt::format("{:.0f} s", seconds < 20 ? std::ceil(seconds) : 5 * std::round(seconds / 5));
  return seconds < 6000 ? fmt::format("{:.0f} min", seconds / 60)
                        : fmt::format("{:.1f} h", seconds / 3600);
}

}  // namespace kvlens
