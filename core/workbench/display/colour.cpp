#include "core/workbench/display/colour.h"

#include <algorithm>
#include <cmath>

namespace kvlens {

Rgb Colour::rgb(bool on_dark) const {
  constexpr std::array<Rgb, 5> kOkabeIto{0x0072B2, 0xD55E00, 0x009E73, 0xCC79A7, 0xE69F00};
  // Paler than the presets' colours, which they stand beside.
  constexpr std::array<Rgb, 5> kLayers{0x7DB8E0, 0x9A9ADF, 0x6CC3B0, 0xC590D4, 0xD6BC6A};
  switch (role) {
    case Role::layer: return kLayers[static_cast<size_t>(position)];
    case Role::preset: return kOkabeIto[static_cast<size_t>(position) % kOkabeIto.size()];
    // The part of viridis that stands out from the background.
    case Role::ramp:
      return interpolated(kViridis, on_dark ? 0.39 + 0.6 * position : 0.71 * position);
    case Role::reference: return 0x8A8F98;
    case Role::warning: return 0xE69F00;
    case Role::error: return 0xD32F2F;
    case Role::text: break;
  }
  return on_dark ? 0xE4E6EA : 0x1B1D21;
}

Rgb interpolated(std::span<const Rgb> stops, double share) {
  const double place = share * static_cast<double>(stops.size() - 1);
  const size_t below = std::min(static_cast<size_t>(place), stops.size() - 2);
  Rgb colour = 0;
  for (const int shift : {16, 8, 0}) {
    const double channel = std::lerp(stops[below] >> shift & 0xFF, stops[below + 1] >> shift & 0xFF,
                                     place - static_cast<double>(below));
    colour |= static_cast<Rgb>(std::lround(channel)) << shift;
  }
  return colour;
}

}  // namespace kvlens
