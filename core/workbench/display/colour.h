#pragma once

// The colours of the window and of reports. Colour-blind eyes can tell them apart.

#include <array>
#include <cstdint>
#include <optional>
#include <span>

namespace kvlens {

using Rgb = uint32_t;  ///< 0xRRGGBB

/// A colour by what it means. It becomes RGB only when it is drawn, so it suits any theme.
struct Colour {
  enum class Role { preset, ramp, reference, warning, error, text, layer };
  /// The kinds of layer that have a colour of their own.
  enum class Layer { sliding, chunked, sparse, sharing, recurrent };

  Role role = Role::text;
  double position = 0;  ///< the preset's index, the place on the ramp, or the `Layer`
  double opacity = 1;

  static constexpr Colour preset(size_t index) {
    return {Role::preset, static_cast<double>(index)};
  }
  /// For things that have an order, from 0 to 1.
  static constexpr Colour ramp(double share) { return {Role::ramp, share}; }
  /// For what a result is compared against: unquantized values, a bound, the state before.
  static constexpr Colour reference() { return {Role::reference}; }
  static constexpr Colour warning() { return {Role::warning}; }
  static constexpr Colour error() { return {Role::error}; }
  static constexpr Colour text() { return {Role::text}; }
  static constexpr Colour layer(Layer kind) { return {Role::layer, static_cast<double>(kind)}; }

  constexpr Colour faded(double share) const { return {role, position, opacity * share}; }
  constexpr std::optional<size_t> preset_index() const {
    return role == Role::preset ? std::optional(static_cast<size_t>(position)) : std::nullopt;
  }
  /// Without its opacity.
  Rgb rgb(bool on_dark = false) const;
};

/// For magnitudes, at even steps.
inline constexpr std::array<Rgb, 10> kViridis{0x440154, 0x482878, 0x3E4989, 0x31688E, 0x26828E,
                                              0x1F9E89, 0x35B779, 0x6ECE58, 0xB5DE2B, 0xFDE725};
/// For signed figures.
inline constexpr std::array<Rgb, 7> kBlueToRed{0x2166AC, 0x4393C3, 0x92C5DE, 0xF7F7F7,
                                               0xF4A582, 0xD6604D, 0xB2182B};

/// Between evenly spaced stops; `share` runs from 0 to 1.
Rgb interpolated(std::span<const Rgb> stops, double share);

}  // namespace kvlens
