#include "core/model/formats/packed_rows.h"

#include <algorithm>

#include "core/base/parallel.h"
#include "core/model/formats/format_table.h"

namespace kvlens {
namespace {

constexpr int64_t kValuesPerTask = int64_t{1} << 16;

template <typename Expander>
void expand_row(const PackedRows& packed, int64_t row, float* out) {
  const Scaling scaling = packed.scaling;  // a copy, which the stores cannot alias
  const uint8_t* codes = packed.codes + row * packed.row_bytes;
  const int64_t first = formats::first_scale(scaling, row);
  for (unsigned column = 0, end = packed.columns; column < end; column += formats::kOctet) {
    const formats::Octet octet = Expander::octet(codes, column, scaling, first, kGgmlTables);
    std::ranges::copy(octet.values, out + column);
  }
}

}  // namespace

size_t format_named(std::string_view name) {
  const auto name_of_row = [](const formats::Format& format) { return format.type.name; };
  return std::ranges::find(formats::kFormats, name, name_of_row) - formats::kFormats.begin();
}

void expand_on_cpu(const PackedRows& packed, const ExpandedRows& out) {
  void (*expand)(const PackedRows&, int64_t, float*) = nullptr;
  formats::with_expander(packed.format,
                         [&]<typename Expander>(Expander) { expand = expand_row<Expander>; });
  const int64_t columns = packed.columns;
  const int64_t rows_per_task = ceil_div(kValuesPerTask, std::max<int64_t>(columns, 1));
  parallel_for(ceil_div(out.count, rows_per_task), [&](int64_t task) {
    std::vector<float> wide(out.dtype == DType::float32 ? 0 : columns);
    const int64_t end = std::min(out.count, (task + 1) * rows_per_task);
    for (int64_t i = task * rows_per_task; i < end; ++i) {
      const int64_t row = out.ids != nullptr ? out.ids[i] : out.first + i;
      if (out.dtype == DType::float32) {
        expand(packed, row, static_cast<float*>(out.data) + i * columns);
        continue;
      }
      expand(packed, row, wide.data());
      std::ranges::transform(wide, static_cast<uint16_t*>(out.data) + i * columns,
                             [dtype = out.dtype](float value) { return to_16_bits(value, dtype); });
    }
  });
}

}  // namespace kvlens
