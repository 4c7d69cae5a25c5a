#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/base/layer_index.h"

namespace kvlens {

std::string_view trimmed(std::string_view text);
std::string lower_case(std::string_view text);
std::string replace_all(std::string_view text, std::string_view from, std::string_view to);
std::string joined(std::span<const std::string> items, std::string_view separator = ", ");

/// The whole of `text` as a decimal integer.
std::optional<int64_t> parse_integer(std::string_view text);

/// The same for a count as people write it: "010" is 10, "32k" is 32,768 and "1M" is 1,048,576.
std::optional<int64_t> parse_count(std::string_view text);

/// The offset of the first byte that is not valid UTF-8, or `npos`.
size_t first_invalid_utf8(std::string_view text);

/// At most `bytes` from its start, without a part of a character.
std::string_view utf8_start(std::string_view text, size_t bytes);

/// With each Hub token blanked out: those that look like one, and the environment's.
std::string without_secrets(std::string_view text);

/// Safe to show on a terminal, or to log: without secrets, and with no control character but "\n".
std::string printable(std::string_view text);

/// Ascending numbers with their runs folded: {1, 10, 11, 12} gives {"1", "10-12"}.
std::vector<std::string> as_ranges(std::span<const int> ascending);
std::vector<std::string> as_ranges(std::span<const LayerIndex> ascending);

/// "layer 3" or "layers 1, 10-12".
std::string layer_list(std::span<const LayerIndex> ascending);

/// "512 B", "1.50 KiB", "320 MiB".
std::string byte_size(int64_t bytes);

/// To three digits: "20.9 µs", "1.58 ms", "12.0 s".
std::string duration_text(double seconds);

/// For a wait: "8 s", "45 s", "3 min", "2.5 h".
std::string rough_duration(double seconds);

}  // namespace kvlens
