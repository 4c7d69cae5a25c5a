#include "core/deploy/launch/splices.h"

#include <algorithm>

#include "core/base/regex.h"
#include "core/base/text.h"

namespace kvlens::launch {
namespace {

int line_start(std::string_view text, int offset) {
  return static_cast<int>(text.substr(0, offset).rfind('\n') + 1);
}

int column_of(std::string_view text, int offset) { return offset - line_start(text, offset); }

int line_end(std::string_view text, int offset) {
  return static_cast<int>(std::min(text.find('\n', offset), text.size()));
}

std::string_view rest_of_line(std::string_view text, int offset) {
  return trimmed(text.substr(offset, line_end(text, offset) - offset));
}

/// The blanks before `offset`; nothing if its line has more than blanks there.
std::optional<std::string> indent_at(std::string_view text, int offset) {
  const std::string_view before = text.substr(line_start(text, offset), column_of(text, offset));
  return trimmed(before).empty() ? std::optional(std::string(before)) : std::nullopt;
}

bool continues_line(std::string_view text, int offset) {
  return text.substr(0, line_start(text, offset)).ends_with("\\\n");
}

int skip_forward(std::string_view text, int at, std::string_view letters) {
  return static_cast<int>(std::min(text.find_first_not_of(letters, at), text.size()));
}

int skip_back(std::string_view text, int at, std::string_view letters) {
  return static_cast<int>(text.substr(0, at).find_last_not_of(letters) + 1);
}

bool is_within(std::string_view text, Span span) {
  return span.is_set() && span.end <= std::ssize(text);
}

/// With what would be left over.
Span widened(std::string_view text, const Place& place) {
  Span span = place.span;
  if (place.layout == Layout::flow) {
    const int previous = skip_back(text, span.begin, " \t\n");
    if (rest_of_line(text, span.end).starts_with(','))
      span.end = skip_forward(text, span.end, " \t") + 1;
    else if (text.substr(0, previous).ends_with(','))
      return {previous - 1, span.end};
  }
  const std::string_view rest = rest_of_line(text, span.end);
  const int start = line_start(text, span.begin);
  if (!indent_at(text, span.begin)) {
    const bool opens = std::string_view("[{(\"'").find(text[span.begin - 1]) != std::string::npos;
    return opens ? Span{span.begin, skip_forward(text, span.end, " \t")}
                 : Span{skip_back(text, span.begin, " \t"), span.end};
  }
  if (continues_line(text, span.begin) && rest != "\\" && (rest.empty() || rest[0] != '-'))
    return {skip_back(text, start - 2, " \t"), span.end};
  if (!rest.empty() && rest != "\\") return {span.begin, skip_forward(text, span.end, " \t")};
  return {start, std::min(line_end(text, span.end) + 1, static_cast<int>(text.size()))};
}

}  // namespace

std::optional<std::string> replaced(const std::string& text, Span span, std::string_view with) {
  if (!is_within(text, span)) return std::nullopt;
  return std::string(text).replace(span.begin, span.end - span.begin, with);
}

std::optional<std::string> without(const std::string& text, std::vector<Place> places) {
  std::ranges::sort(places, std::greater(), [](const Place& place) { return place.span.begin; });
  std::optional<std::string> result = places.empty() ? std::nullopt : std::optional(text);
  for (const Place& place : places) {
    if (!result || !is_within(*result, place.span)) return std::nullopt;
    result = replaced(*result, widened(*result, place), "");
  }
  return result;
}

std::string with_entry(const std::string& text, const Slot& slot, std::string_view name,
                       std::string_view value) {
  std::string entry = slot.before;
  (((entry += name) += slot.between) += value) += slot.after;
  std::string result = std::string(text).insert(slot.at, entry);
  return slot.comma < 0 ? result : result.insert(slot.comma, ",");
}

Slot slot_after(std::string_view text, const Place& last, int head) {
  const int end = last.span.end;
  if (last.layout == Layout::item || last.layout == Layout::member) {
    const int begin = last.span.begin;
    const int dash = last.layout == Layout::item ? skip_forward(text, begin + 1, " ") - begin : 0;
    return {line_end(text, end),
            "\n" + std::string(column_of(text, begin), ' ') +
                (dash > 0 ? "-" + std::string(std::max(dash - 1, 1), ' ') : "")};
  }
  const std::optional<std::string> indent = indent_at(text, head);
  const bool is_flow = last.layout == Layout::flow;
  if (!indent) return {end, is_flow ? ", " : " "};
  if (continues_line(text, head)) return {end, (is_flow ? ", \\\n" : " \\\n") + *indent};
  std::string_view rest = rest_of_line(text, end);
  const bool has_comma = is_flow && rest.starts_with(',');
  if (has_comma) rest = trimmed(rest.substr(1));
  if (!rest.starts_with('#')) return {end, (is_flow ? ",\n" : "\n") + *indent};
  return {line_end(text, end), "\n" + *indent, "", has_comma ? "," : "",
          is_flow && !has_comma ? end : -1};
}

Slot line_after(std::string_view text, Span span, std::string_view before, std::string_view between,
                std::string_view after) {
  return {line_end(text, span.end),
          "\n" + indent_at(text, span.begin).value_or("") + std::string(before),
          std::string(between), std::string(after)};
}

std::string gap_before(std::string_view text, int start) {
  const std::optional<std::string> indent = indent_at(text, start);
  return indent && continues_line(text, start) ? " \\\n" + *indent : " ";
}

std::vector<std::string> with_words(const std::string& text, const Word& head, const Word& last,
                                    std::span<const std::string> words) {
  std::vector<std::string> ways;
  const Span span = last.place.span;
  const bool has_place = is_within(text, span) && span.end > span.begin;
  const int start = is_within(text, head.place.span) ? head.place.span.begin : span.begin;
  if (last.place.layout == Layout::text) {
    const std::string all = joined(words, " ");
    if (has_place) {
      ways.push_back(with_entry(text, slot_after(text, last.place, start), all, ""));
      ways.push_back(with_entry(text, {span.end, " "}, all, ""));
    }
    if (last.after >= 0 && last.after != span.end)
      ways.push_back(with_entry(text, {last.after, " "}, all, ""));
  } else if (has_place) {
    const Slot slot = slot_after(text, last.place, start);
    const Span like = is_within(text, head.place.span) ? head.place.span : span;
    const char end = text[std::max(like.end, 1) - 1];
    std::vector<std::string> items;
    for (const std::string& word : words) {
      const std::string quote(end == '"' || end == '\'' || needs_yaml_quotes(word) ? 1 : 0,
                              end == '\'' ? '\'' : '"');
      (items.emplace_back(quote) += word) += quote;
    }
    const bool is_flow = last.place.layout == Layout::flow;
    ways.push_back(with_entry(text, slot, joined(items, is_flow ? ", " : slot.before), ""));
  }
  return ways;
}

std::string shell_quoted(std::string_view word) {
  const bool is_plain = !word.empty() && std::ranges::all_of(word, [](unsigned char letter) {
    return std::isalnum(letter) != 0 ||
           std::string_view("_-+=./:,@").find(static_cast<char>(letter)) != std::string::npos;
  });
  return is_plain ? std::string(word) : "'" + replace_all(word, "'", R"('\'')") + "'";
}

bool needs_yaml_quotes(std::string_view word) {
  static const Regex other(R"((?i)([-+]?[\d._]+|y|n|yes|no|on|off|true|false|null)\z)");
  return other.matches_start(word);
}

}  // namespace kvlens::launch
