#pragma once

// The colours of the window and of reports, as 0xRRGGBB. Colour-blind eyes can tell them apart.

#include <array>
#include <cstdint>

namespace kvlens {

/// For presets: four of Okabe and Ito's.
inline constexpr std::array<uint32_t, 4> kSeriesColours{0x0072B2, 0xD55E00, 0x009E73, 0xCC79A7};
/// For magnitudes, at even steps.
inline constexpr std::array<uint32_t, 10> kViridis{0x440154, 0x482878, 0x3E4989, 0x31688E,
                                                   0x26828E, 0x1F9E89, 0x35B779, 0x6ECE58,
                                                   0xB5DE2B, 0xFDE725};
/// For signed figures.
inline constexpr std::array<uint32_t, 7> kBlueToRed{0x2166AC, 0x4393C3, 0x92C5DE, 0xF7F7F7,
                                                    0xF4A582, 0xD6604D, 0xB2182B};

}  // namespace kvlens
