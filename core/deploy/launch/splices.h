#pragma once

// Small changes to a file's text, laid out like their neighbours. None is certain to mean what it
// should under all of the file's quoting, so the caller reads the result again.

#include <span>

#include "core/deploy/launch/launch.h"

namespace kvlens::launch {

/// Each gives nothing if a span is unset.
std::optional<std::string> replaced(const std::string& text, Span span, std::string_view with);
/// Also removes the commas, continuations and lines that are then left over, but no comment.
std::optional<std::string> without(const std::string& text, std::vector<Place> places);
std::string with_entry(const std::string& text, const Slot& slot, std::string_view name,
                       std::string_view value);
/// The ways to add arguments after `last`, the best first. `head` is the flag that `last` belongs
/// to.
std::vector<std::string> with_words(const std::string& text, const Word& head, const Word& last,
                                    std::span<const std::string> words);

/// For a sibling of `last`, on a new line if the one at `head` starts its line. It has no
/// `between`.
Slot slot_after(std::string_view text, const Place& last, int head);
/// For a line after that of `span`, indented alike.
Slot line_after(std::string_view text, Span span, std::string_view before, std::string_view between,
                std::string_view after = "");
/// A space, or the continuation that comes before the word at `start`.
std::string gap_before(std::string_view text, int start);

/// As one word of a shell, in single quotes unless it is plain.
std::string shell_quoted(std::string_view word);
/// Whether YAML would take it for a number, a flag or null.
bool needs_yaml_quotes(std::string_view word);

}  // namespace kvlens::launch
