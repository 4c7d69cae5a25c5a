#pragma once

#include <nlohmann/json_fwd.hpp>

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace kvlens {

/// A value in a JSON document that knows its place, so that each error names the file and the key.
/// A key that is absent gives a value for which `is_set` is false, as does `null`.
/// Python writes Infinity, -Infinity and NaN, which JSON lacks. They are read as transformers 5
/// writes them, such as {"__float__": "Infinity"}.
class Json {
 public:
  /// Twice what the largest tokenizers have.
  static constexpr int64_t kMostValues = int64_t{1} << 22;

  static Json parse(std::string_view text, std::string origin, int64_t most_values = kMostValues);
  static Json read(const std::filesystem::path& path, int64_t most_values = kMostValues);

  Json operator[](const std::string& key) const;
  Json operator[](size_t index) const;
  bool has(const std::string& key) const;
  bool is_set() const;
  bool is_text() const;
  bool is_list() const;
  bool is_object() const;
  bool is_false() const;
  /// Whether it is set to something other than `false` or 0.
  bool is_on() const;

  /// This object, with those members of another that it does not have.
  Json with_defaults(std::string_view object) const;
  /// A copy of this value, whose messages call each of these places by another name.
  Json with_names(std::map<std::string, std::string> names) const;

  /// Of a list.
  size_t size() const;
  std::vector<Json> items() const;
  std::vector<std::pair<std::string, Json>> members() const;

  std::string text(std::optional<std::string> fallback = {}) const;
  bool flag(bool fallback) const;
  double real(std::optional<double> fallback = {}) const;
  /// A finite number above zero.
  double positive(std::optional<double> fallback = {}) const;
  int64_t integer(int64_t low, int64_t high, std::optional<int64_t> fallback = {}) const;

  /// The value as compact JSON text.
  std::string dump() const;
  [[noreturn]] void fail(std::string_view problem) const;

 private:
  struct Document;
  Json(std::shared_ptr<const Document> document, const nlohmann::json* value, std::string place);
  [[noreturn]] void expected(std::string_view what) const;

  std::shared_ptr<const Document> document_;
  const nlohmann::json* value_;
  std::string place_;
};

}  // namespace kvlens
