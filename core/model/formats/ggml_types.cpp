#include "core/model/formats/ggml_types.h"

#include <fmt/core.h>

#include <algorithm>

#include "core/model/formats/format_table.h"

namespace kvlens {

const GgmlType* ggml_type(uint32_t id) {
  for (const formats::Format& format : formats::kFormats) {
    if (format.type.id == id && id != formats::kNoId) return &format.type;
  }
  return nullptr;
}

const GgmlType* ggml_type(std::string_view name) {
  const size_t format = format_named(name);
  return format < formats::kFormats.size() ? ggml_type(formats::kFormats[format].type.id) : nullptr;
}

std::vector<float> ggml_values(const StoredTensor& tensor) {
  const GgmlType* type = ggml_type(tensor.type);
  if (type == nullptr) tensor.fail(fmt::format("its type, {}, is not known", tensor.type));
  // Blocks do not depend on their row, so any number of them can serve as one.
  const int64_t columns = std::max(type->block_values, formats::kOctet);
  const int64_t row_bytes = columns / type->block_values * type->block_bytes;
  const auto size = static_cast<int64_t>(tensor.size);
  std::vector<float> values(ceil_div(size, row_bytes) * columns);
  const auto expand = [&](std::string_view bytes, int64_t first) {
    const auto* codes = reinterpret_cast<const uint8_t*>(bytes.data());
    expand_on_cpu({codes, format_named(type->name), columns, row_bytes},
                  {values.data() + first * columns, DType::float32, std::ssize(bytes) / row_bytes});
  };
  const SharedBytes data = tensor.data();
  expand(data.bytes, 0);
  if (std::string last(data.bytes.substr(size - size % row_bytes)); !last.empty()) {
    last.resize(row_bytes);
    expand(last, size / row_bytes);
  }
  values.resize(size / type->block_bytes * type->block_values);
  return values;
}

}  // namespace kvlens
