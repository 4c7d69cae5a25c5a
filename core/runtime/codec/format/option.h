#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string_view>
#include <type_traits>

namespace kvlens {

enum class OptionKind { flag, whole, whole_or_null, real, choice };

/// The value of a `whole_or_null` option that is null.
constexpr double kNullOption = -1;

/// What presets, labels and the editor know of an option.
struct OptionSpec {
  std::string_view key;  ///< in YAML
  std::string_view help;
  std::string_view needs = "a code";  ///< completes "KEY needs ...", for where it does not apply
  double least = 0;
  double most = 1;
  std::span<const std::string_view> choices{};
  /// Comes first in YAML, and has its own words in labels and its own place in the editor.
  bool is_primary = false;
};

/// Reads and writes one member of an `Owner` as a double; a choice travels as its index.
template <typename Owner>
struct OptionField {
  OptionKind kind;
  std::function<double(const Owner&)> get;
  std::function<void(Owner&, double)> set;

  template <typename Value, typename Class>
  static OptionField of(Value Class::*member) {
    using Number = std::conditional_t<std::is_enum_v<Value>, int, Value>;
    return {
        std::is_same_v<Value, bool> ? OptionKind::flag
        : std::is_enum_v<Value>     ? OptionKind::choice
        : std::is_integral_v<Value> ? OptionKind::whole
                                    : OptionKind::real,
        [=](const Owner& owner) { return static_cast<double>(static_cast<Number>(owner.*member)); },
        [=](Owner& owner, double value) {
          owner.*member = static_cast<Value>(static_cast<Number>(value));
        }};
  }

  template <typename Whole, typename Class>
  static OptionField of(std::optional<Whole> Class::*member) {
    return {OptionKind::whole_or_null,
            [=](const Owner& owner) {
              return owner.*member ? static_cast<double>(*(owner.*member)) : kNullOption;
            },
            [=](Owner& owner, double value) {
              owner.*member =
                  value == kNullOption ? std::nullopt : std::optional(static_cast<Whole>(value));
            }};
  }
};

}  // namespace kvlens
