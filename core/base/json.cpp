#include "core/base/json.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <cmath>

#include "core/base/error.h"
#include "core/base/files.h"

namespace kvlens {
namespace {

constexpr int kMaxDepth = 64;
constexpr size_t kLongestKeyShown = 200;
const nlohmann::json kAbsent;

constexpr const char* kFloatTag = "__float__";
constexpr auto kNonFinite = std::to_array<std::string_view>({"Infinity", "-Infinity", "NaN"});

/// Empty for any other value.
std::string non_finite_name(const nlohmann::json& value) {
  const bool is_tagged = value.size() == 1 && value.contains(kFloatTag);
  return is_tagged && value[kFloatTag].is_string() ? value[kFloatTag].get<std::string>() : "";
}

/// Checks the limits before the text is parsed, since each value then takes many times its bytes.
/// Gives the text with its non-finite numbers tagged, or nothing if it has none.
std::optional<std::string> scan(std::string_view text, const std::string& origin,
                                int64_t most_values) {
  std::string tagged;
  size_t copied = 0;
  int depth = 0;
  int64_t values = 0;
  bool is_quoted = false;
  for (size_t at = 0; at < text.size(); ++at) {
    const char letter = text[at];
    if (letter == '"') is_quoted = !is_quoted;
    if (letter == '\\') ++at;
    if (is_quoted) continue;
    const bool opens = letter == '[' || letter == '{';
    if (letter == ']' || letter == '}') --depth;
    if (opens && ++depth > kMaxDepth)
      throw InputError("{}: the JSON is nested more than {} levels deep", origin, kMaxDepth);
    if ((opens || letter == ',' || letter == 'I' || letter == 'N') && ++values > most_values)
      throw InputError("{}: the JSON has too many values; the limit is {}", origin, most_values);
    if (letter != 'I' && letter != '-' && letter != 'N') continue;
    const std::string_view rest = text.substr(at);
    const auto* const name = std::ranges::find_if(
        kNonFinite, [&](std::string_view word) { return rest.starts_with(word); });
    if (name == kNonFinite.end()) continue;
    tagged += fmt::format(R"({}{{"{}":"{}"}})", text.substr(copied, at - copied), kFloatTag, *name);
    copied = at + name->size();
    at = copied - 1;
  }
  if (copied == 0) return std::nullopt;
  return tagged.append(text.substr(copied));
}

}  // namespace

struct Json::Document {
  nlohmann::json root;
  std::string origin;
  std::map<std::string, std::string> names{};

  /// That of the place, or of the nearest one around it that has been given a name.
  std::string name_of(const std::string& place) const {
    for (size_t end = place.size(); end > 0 && end != std::string::npos;
         end = place.find_last_of("[.", end - 1)) {
      if (const auto found = names.find(place.substr(0, end)); found != names.end())
        return found->second;
    }
    return place;
  }
};

Json::Json(std::shared_ptr<const Document> document, const nlohmann::json* value, std::string place)
    : document_(std::move(document)), value_(value), place_(std::move(place)) {}

Json Json::parse(std::string_view text, std::string origin, int64_t most_values) {
  const std::optional<std::string> tagged = scan(text, origin, most_values);
  nlohmann::json root;
  try {
    root = nlohmann::json::parse(tagged ? *tagged : text);
  } catch (const nlohmann::json::exception& error) {
    const std::string_view message = error.what();
    throw InputError("{}: not valid JSON: {}", origin, message.substr(message.find("] ") + 2, 200));
  }
  const auto document = std::make_shared<Document>(Document{std::move(root), std::move(origin)});
  return {document, &document->root, ""};
}

Json Json::read(const std::filesystem::path& path, int64_t most_values) {
  return parse(read_text(path), path.string(), most_values);
}

Json Json::operator[](const std::string& key) const {
  return {document_, has(key) ? &value_->at(key) : &kAbsent,
          (place_.empty() ? "" : place_ + ".") + key.substr(0, kLongestKeyShown)};
}

Json Json::operator[](size_t index) const {
  if (!value_->is_array()) expected("a list");
  return {document_, index < value_->size() ? &value_->at(index) : &kAbsent,
          fmt::format("{}[{}]", place_, index)};
}

bool Json::has(const std::string& key) const {
  if (is_set() && !value_->is_object()) expected("an object");
  return value_->contains(key);
}

bool Json::is_set() const { return !value_->is_null(); }
bool Json::is_text() const { return value_->is_string(); }
bool Json::is_list() const { return value_->is_array(); }
bool Json::is_object() const { return value_->is_object() && non_finite_name(*value_).empty(); }
bool Json::is_false() const { return value_->is_boolean() && !value_->get<bool>(); }

bool Json::is_on() const { return is_set() && !is_false() && *value_ != 0; }

Json Json::with_defaults(std::string_view object) const {
  if (!value_->is_object()) expected("an object");
  const auto merged = std::make_shared<Document>(
      Document{nlohmann::json::parse(object), document_->origin, document_->names});
  merged->root.update(*value_);
  return {merged, &merged->root, place_};
}

Json Json::with_names(std::map<std::string, std::string> names) const {
  const auto named =
      std::make_shared<Document>(Document{*value_, document_->origin, std::move(names)});
  return {named, &named->root, place_};
}

size_t Json::size() const {
  if (!value_->is_array()) expected("a list");
  return value_->size();
}

std::vector<Json> Json::items() const {
  std::vector<Json> items;
  items.reserve(size());
  for (size_t index = 0; index < size(); ++index) items.push_back((*this)[index]);
  return items;
}

std::vector<std::pair<std::string, Json>> Json::members() const {
  if (!value_->is_object()) expected("an object");
  std::vector<std::pair<std::string, Json>> members;
  for (const auto& member : value_->items()) {
    members.emplace_back(member.key(), (*this)[member.key()]);
  }
  return members;
}

std::string Json::text(std::optional<std::string> fallback) const {
  if (!is_set() && fallback) return *fallback;
  if (!is_text()) expected("text");
  return value_->get<std::string>();
}

bool Json::flag(bool fallback) const {
  if (!is_set()) return fallback;
  if (!value_->is_boolean()) expected("true or false");
  return value_->get<bool>();
}

double Json::real(std::optional<double> fallback) const {
  if (!is_set() && fallback) return *fallback;
  if (!value_->is_number()) expected("a number");
  return value_->get<double>();
}

double Json::positive(std::optional<double> fallback) const {
  if (!is_set() && fallback) return *fallback;
  if (!value_->is_number() || value_->get<double>() <= 0) expected("a number above 0");
  return value_->get<double>();
}

int64_t Json::integer(int64_t low, int64_t high, std::optional<int64_t> fallback) const {
  if (!is_set() && fallback) return *fallback;
  const double number = value_->is_number() ? value_->get<double>() : std::nan("");
  if (number != std::floor(number) || number < static_cast<double>(low) ||
      number > static_cast<double>(high)) {
    expected(fmt::format("a whole number from {} to {}", low, high));
  }
  return static_cast<int64_t>(number);
}

std::string Json::dump() const { return value_->dump(); }

void Json::fail(std::string_view problem) const {
  throw InputError("{}: {}{}{}", document_->origin, document_->name_of(place_),
                   place_.empty() ? "" : ": ", problem);
}

void Json::expected(std::string_view what) const {
  constexpr size_t kShown = 60;
  if (!is_set()) fail(fmt::format("missing; expected {}", what));
  std::string found = non_finite_name(*value_);
  if (std::ranges::count(kNonFinite, found) == 0) found = value_->dump(-1, ' ', true);
  fail(fmt::format("expected {}, found {}", what, found.substr(0, kShown)));
}

}  // namespace kvlens
