#include "core/model/corpus/records.h"

#include <algorithm>
#include <array>

#include "core/base/error.h"
#include "core/base/files.h"

namespace kvlens {
namespace {

constexpr std::string_view kBetweenValues = " \t\n,";
constexpr std::array kChatKeys{"messages", "conversations", "conversation"};
constexpr std::array kTextKeys{"text", "content"};
constexpr std::array kIdKeys{"input_ids", "prompt_token_ids", "token_ids", "tokens"};

/// Where the JSON value at `at` ends; `npos` if the text ends first. A string cannot span lines,
/// so a broken one ends its value there.
size_t end_of_value(std::string_view text, size_t at) {
  int64_t depth = 0;
  for (bool is_quoted = false; at < text.size(); ++at) {
    const char letter = text[at];
    if (letter == '\n' && (is_quoted || depth == 0)) return at;
    if (letter == '\\' && is_quoted) ++at;
    if (letter == '"') is_quoted = !is_quoted;
    if (is_quoted) continue;
    if (letter == '{' || letter == '[') ++depth;
    if (depth == 0 && (letter == ',' || letter == ']')) return at;
    if ((letter == '}' || letter == ']') && --depth <= 0) return at + 1;
  }
  return std::string_view::npos;
}

/// From `at` on, until the text or the array around them ends.
std::vector<Record> values_from(const TextFile& file, size_t at) {
  const std::string_view text = file.content;
  const bool is_in_array = at > 0;
  std::vector<Record> values;
  int64_t line = 1;
  size_t counted = 0;
  while ((at = text.find_first_not_of(kBetweenValues, at)) != std::string_view::npos) {
    if (is_in_array && text[at] == ']') break;
    const size_t end = std::max(end_of_value(text, at), at + 1);
    if (end == std::string_view::npos && file.is_cut && !values.empty()) break;
    line += std::ranges::count(text.substr(counted, at - counted), '\n');
    const std::string place = fmt::format("{}:{}", file.name, line);
    // Several items of an array may share a line.
    values.push_back({is_in_array ? fmt::format("{} (item {})", place, values.size() + 1) : place,
                      text.substr(at, end - at), true});
    counted = std::exchange(at, end);
  }
  return values;
}

bool is_message(const Json& value) {
  return value.is_object() && (value.has("role") || (value.has("from") && value.has("value")));
}

std::optional<Json> member_among(const Json& record, std::span<const char* const> keys,
                                 bool (Json::*test)() const) {
  for (const char* key : keys) {
    if ((record[key].*test)()) return record[key];
  }
  return std::nullopt;
}

/// The first value, or the first item if that is an array.
std::optional<Json> first_item(std::string_view text) try {
  size_t at = text.find_first_not_of(kBetweenValues);
  if (at != std::string_view::npos && text[at] == '[')
    at = text.find_first_not_of(kBetweenValues, at + 1);
  if (at == std::string_view::npos || text[at] != '{') return std::nullopt;
  return Json::parse(text.substr(at, end_of_value(text, at) - at), "");
} catch (const InputError&) {
  return std::nullopt;
}

}  // namespace

RecordKind kind_of(const Json& record) {
  using enum RecordKind;
  if (record.is_text()) return text;
  if (record.is_list()) return record.size() > 0 && is_message(record[size_t{0}]) ? chat : unknown;
  if (!record.is_object()) return unknown;
  if (member_among(record, kChatKeys, &Json::is_set) ||
      (record["body"].is_object() && record["body"].has("messages")))
    return chat;
  if (record["prompt"].is_text() && record["completion"].is_text()) return completion;
  if (record["completion"].is_list()) return chat;
  if (record["text"].is_text()) return text;
  if (record["prompt"].is_set() || record["instruction"].is_text()) return chat;
  if (member_among(record, kIdKeys, &Json::is_list)) return token_ids;
  // A table's export has null for an empty cell.
  const auto is_null_text = [](const auto& member) {
    return member.first == "text" && !member.second.is_set();
  };
  if (std::ranges::any_of(record.members(), is_null_text)) return text;
  return record["content"].is_text() && !is_message(record) ? text : unknown;
}

std::string text_in(const Json& record) {
  return record.is_text()
             ? record.text()
             : member_among(record, kTextKeys, &Json::is_text).value_or(record["text"]).text("");
}

Json token_ids_in(const Json& record) {
  return member_among(record, kIdKeys, &Json::is_list).value_or(record[kIdKeys[0]]);
}

bool starts_with_record(std::string_view content) {
  const std::optional<Json> first = first_item(content);
  return first && (is_message(*first) || kind_of(*first) != RecordKind::unknown);
}

std::vector<Record> values_of(const TextFile& file) { return values_from(file, 0); }

std::vector<Record> records_of(const TextFile& file) {
  const std::string ending = ending_of(file.name);
  if (ending != ".jsonl" && ending != ".ndjson" && ending != ".json" &&
      !starts_with_record(file.content))
    return {{file.name, file.content}};
  const std::string_view text = file.content;
  const size_t start = text.find_first_not_of(kBetweenValues);
  const std::optional<Json> first = first_item(text);
  // A list of messages is one chat.
  const bool is_array =
      start != std::string_view::npos && text[start] == '[' && !(first && is_message(*first));
  return values_from(file, is_array ? start + 1 : 0);
}

}  // namespace kvlens
