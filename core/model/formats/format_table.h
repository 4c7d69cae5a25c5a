#pragma once

// Every format that a row of weights can have. The CPU's loops and the CUDA kernels are both made
// from this table, so a new format is one decoder and one row.

#include <array>
#include <utility>

#include "core/model/formats/ggml_decoders.h"
#include "core/model/formats/ggml_types.h"
#include "core/model/formats/packed_rows.h"

namespace kvlens::formats {

/// The id of a format that GGUF does not have.
constexpr uint32_t kNoId = ~0U;

struct Format {
  GgmlType type;
  Decoder* decode;
};

inline constexpr std::array kFormats{
    Format{{0, "F32", 1, 4}, numbers<float>},
    Format{{1, "F16", 1, 2}, floats<uint16_t, from_float16>},
    Format{{30, "BF16", 1, 2}, floats<uint16_t, from_bfloat16>},
    Format{{28, "F64", 1, 8}, numbers<double>},
    Format{{43, "F8_E4M3", 1, 1}, floats<uint8_t, from_e4m3>},
    Format{{kNoId, "F8_E5M2", 1, 1}, floats<uint8_t, from_e5m2>},
    Format{{kNoId, "F4_E2M1", 2, 1}, e2m1},
    Format{{24, "I8", 1, 1}, numbers<int8_t>},
    Format{{25, "I16", 1, 2}, numbers<int16_t>},
    Format{{26, "I32", 1, 4}, numbers<int32_t>},
    Format{{27, "I64", 1, 8}, numbers<int64_t>},
    Format{{kNoId, "U1", 8, 1}, codes<1>},
    Format{{kNoId, "U2", 4, 1}, codes<2>},
    Format{{kNoId, "U3", 8, 3}, codes<3>},
    Format{{kNoId, "U4", 2, 1}, codes<4>},
    Format{{kNoId, "U5", 8, 5}, codes<5>},
    Format{{kNoId, "U6", 4, 3}, codes<6>},
    Format{{kNoId, "U7", 8, 7}, codes<7>},
    Format{{kNoId, "U8", 1, 1}, numbers<uint8_t>},
    Format{{41, "Q1_0", 128, 18}, q1_0},
    Format{{42, "Q2_0", 64, 18}, q2_0},
    Format{{2, "Q4_0", 32, 18}, q4_0},
    Format{{3, "Q4_1", 32, 20}, q4_1},
    Format{{6, "Q5_0", 32, 22}, q5_0},
    Format{{7, "Q5_1", 32, 24}, q5_1},
    Format{{8, "Q8_0", 32, 34}, q8_0},
    Format{{10, "Q2_K", 256, 84}, q2_k},
    Format{{11, "Q3_K", 256, 110}, q3_k},
    Format{{12, "Q4_K", 256, 144}, q4_k},
    Format{{13, "Q5_K", 256, 176}, q5_k},
    Format{{14, "Q6_K", 256, 210}, q6_k},
    Format{{19, "IQ1_S", 256, 50}, iq1_s},
    Format{{29, "IQ1_M", 256, 56}, iq1_m},
    Format{{16, "IQ2_XXS", 256, 66}, iq2_xxs},
    Format{{17, "IQ2_XS", 256, 74}, iq2_xs},
    Format{{22, "IQ2_S", 256, 82}, iq2_s},
    Format{{18, "IQ3_XXS", 256, 98}, iq3_xxs},
    Format{{21, "IQ3_S", 256, 110}, iq3_s},
    Format{{20, "IQ4_NL", 32, 18}, iq4_nl},
    Format{{23, "IQ4_XS", 256, 136}, iq4_xs},
    Format{{34, "TQ1_0", 256, 54}, tq1_0},
    Format{{35, "TQ2_0", 256, 66}, tq2_0},
    Format{{39, "MXFP4", 32, 17}, mxfp4},
    Format{{40, "NVFP4", 64, 36}, nvfp4},
};

KVLENS_PORTABLE float scale_at(const Scaling& scaling, int64_t index) {
  const uint8_t* scales = scaling.scales;
  float scale = 0;
  switch (scaling.type) {
    case ScaleType::f32: scale = load<float>(scales + 4 * index); break;
    case ScaleType::f16: scale = half_at(scales + 2 * index); break;
    case ScaleType::bf16: scale = from_bfloat16(load<uint16_t>(scales + 2 * index)); break;
    case ScaleType::e4m3: scale = from_e4m3(scales[index]); break;
    case ScaleType::e8m0: scale = from_e8m0(scales[index]); break;
  }
  return scaling.divides ? scale / scaling.tensor_scale : scale * scaling.tensor_scale;
}

/// The index of the first scale of a row.
KVLENS_PORTABLE int64_t first_scale(const Scaling& scaling, unsigned row) {
  return int64_t{row / scaling.block_rows} * scaling.scales_per_row;
}

/// A row of the table as constants, which device code can use.
template <Decoder* kDecode, unsigned kBlockValues, unsigned kBlockBytes>
struct Expander {
  /// The weights from `column` on, of the row whose codes and scales start at `row` and `first`.
  KVLENS_PORTABLE static Octet octet(const uint8_t* row, unsigned column, const Scaling& scaling,
                                     int64_t first, const GgmlTables& tables) {
    const Octet levels =
        kDecode(row + size_t{column / kBlockValues} * kBlockBytes, column % kBlockValues, tables);
    if (scaling.scales == nullptr) return levels;
    const auto zero_at = [&](int64_t index) {
      return static_cast<float>(scaling.zero + (scaling.zeros ? scaling.zeros[index] : 0));
    };
    if (scaling.groups == nullptr) {
      const int64_t index = first + column / scaling.block_columns;
      const float zero = zero_at(index);
      return times(scale_at(scaling, index), [&](int j) { return levels.values[j] - zero; });
    }
    const auto groups = load<Eight<int32_t>>(scaling.groups + size_t{column} * sizeof(int32_t));
    return octet_of([&](int j) {
      const int64_t index = first + groups.items[j];
      return scale_at(scaling, index) * (levels.values[j] - zero_at(index));
    });
  }
};

/// Calls `use` with the `Expander` of this row of the table.
template <size_t kIndex = 0, typename Use>
void with_expander(size_t format, const Use& use) {
  if constexpr (kIndex < kFormats.size()) {
    constexpr Format kFormat = kFormats[kIndex];
    if (format != kIndex) return with_expander<kIndex + 1>(format, use);
    use(Expander<kFormat.decode, kFormat.type.block_values, kFormat.type.block_bytes>());
  }
}

}  // namespace kvlens::formats
