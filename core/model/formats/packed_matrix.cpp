#include "core/model/formats/packed_matrix.h"

#include <fmt/core.h>

#include <algorithm>

#include "core/base/parallel.h"
#include "core/model/formats/format_table.h"

namespace kvlens {
namespace {

enum Array { kCodes, kScales, kZeros, kGroups };

using formats::load;

const uint8_t* start_of(const SharedBytes& data) {
  return reinterpret_cast<const uint8_t*>(data.bytes.data());
}

const GgmlType& type_of(const LinearWeights& stored) {
  return formats::kFormats.at(format_named(stored.format)).type;
}

int64_t padded_inputs(const LinearWeights& stored) {
  return ceil_div<int64_t>(stored.inputs, formats::kOctet) * formats::kOctet;
}

int64_t padded_row_bytes(const LinearWeights& stored) {
  return padded_inputs(stored) / type_of(stored).block_values * type_of(stored).block_bytes;
}

/// Of the scales: [blocks of outputs, blocks of inputs].
std::array<int64_t, 2> blocks_of(const LinearWeights& stored, const Scales& scales) {
  return {ceil_div(stored.outputs, scales.block[0]), ceil_div(stored.inputs, scales.block[1])};
}

/// A [rows, columns] array of `item(row, column)`, made in tiles, as items may come from a column.
template <typename ItemAt>
SharedBytes gathered(int64_t rows, int64_t columns, const ItemAt& item) {
  using Item = decltype(item(0, 0));
  constexpr int64_t kTileRows = 128;
  constexpr int64_t kTileColumns = 16;
  const std::shared_ptr<Item[]> items = std::make_unique_for_overwrite<Item[]>(rows * columns);
  parallel_for(ceil_div(rows, kTileRows), [&](int64_t tile) {
    const ItemAt own = item;  // a copy, which the stores cannot alias
    Item* const out = items.get();
    const int64_t end_row = std::min(rows, (tile + 1) * kTileRows);
    for (int64_t first = 0, width = columns; first < width; first += kTileColumns) {
      const int64_t end = std::min(width, first + kTileColumns);
      for (int64_t row = tile * kTileRows; row < end_row; ++row) {
        for (int64_t column = first; column < end; ++column)
          out[row * width + column] = own(row, column);
      }
    }
  });
  return {{reinterpret_cast<const char*>(items.get()), rows * columns * sizeof(Item)}, items};
}

/// The [rows, columns] array of which `data` is the transpose. An item has 1, 2, 4 or 8 bytes.
SharedBytes transposed(const SharedBytes& data, int64_t rows, int64_t columns) {
  const auto of = [&]<typename Item>(Item) {
    return gathered(rows, columns, [rows, from = start_of(data)](int64_t row, int64_t column) {
      return load<Item>(from + (column * rows + row) * sizeof(Item));
    });
  };
  switch (std::ssize(data.bytes) / (rows * columns)) {
    case 1: return of(uint8_t{});
    case 2: return of(uint16_t{});
    case 4: return of(uint32_t{});
    default: return of(uint64_t{});
  }
}

/// Of an int32 [inputs, outputs / 8] array. Output k of a word is its nibble k / 2 + 4 · (k mod 2).
uint32_t awq_code(const uint8_t* words, int64_t outputs, int64_t input, int64_t output) {
  const auto word = load<uint32_t>(words + input * (outputs / 2) + (output >> 3 << 2));
  return word >> (((output & 6) << 1) | ((output & 1) << 4)) & 15;
}

SharedBytes codes_by_row(const LinearWeights& stored) {
  SharedBytes data = stored.weight.data();
  const uint8_t* from = start_of(data);
  const int64_t outputs = stored.outputs;
  const int64_t inputs = stored.inputs;
  switch (stored.packing) {
    case Packing::by_row: break;
    case Packing::by_column: return transposed(data, outputs, stored.weight.shape[0]);
    case Packing::awq:
      return gathered(outputs, ceil_div<int64_t>(inputs, 8), [=](int64_t row, int64_t index) {
        uint32_t word = 0;
        for (int j = 0; j < 8; ++j)
          word |= awq_code(from, outputs, std::min(8 * index + j, inputs - 1), row) << (4 * j);
        return word;
      });
    case Packing::row_pairs:
      return gathered(outputs, inputs / 2, [=](int64_t row, int64_t index) {
        const unsigned both = load<uint16_t>(from + (row >> 1) * inputs + 2 * index);
        const unsigned codes = (both >> (4 * (row & 1))) & 0x0F0F;
        return static_cast<uint8_t>((codes | codes >> 4) ^ 0x88);  // plus 8, so as to be unsigned
      });
  }
  return data;
}

SharedBytes with_row_bytes(const SharedBytes& data, int64_t rows, int64_t wanted) {
  const int64_t given = std::ssize(data.bytes) / rows;
  if (given == wanted) return data;
  return gathered(rows, wanted, [given, from = start_of(data)](int64_t row, int64_t index) {
    return index < given ? from[row * given + index] : uint8_t{0};
  });
}

/// Code `index` of a run of bytes, from their lowest bits up.
uint8_t code_in(const uint8_t* bytes, int bits, int64_t index) {
  const int64_t first = index * bits;
  const unsigned both = bytes[first / 8] | bytes[(first + bits - 1) / 8] << 8;
  return static_cast<uint8_t>(both >> (first % 8) & ((1U << bits) - 1));
}

/// GPTQ's first format takes 1 from all the codes of a word at once, so a code of 0 borrows.
SharedBytes with_one_added(const SharedBytes& words, int bits) {
  const uint32_t ones = ~0U / ((1U << bits) - 1);
  return gathered(1, std::ssize(words.bytes) / 4, [&](int64_t, int64_t index) {
    return load<uint32_t>(start_of(words) + 4 * index) + ones;
  });
}

/// One byte for each block. Plain zero points are signed, so 128 is added to them.
SharedBytes zero_points(const LinearWeights& stored, const Scales& scales) {
  const StoredTensor& zeros = scales.zeros.value();
  const int64_t rows = blocks_of(stored, scales)[0];
  const int64_t groups = blocks_of(stored, scales)[1];
  if (scales.zero_packing == ZeroPacking::plain) {
    const std::vector<float> values = ggml_values(zeros);
    if (!std::ranges::all_of(values, [](float z) { return z >= -128 && z < 128 && z == rintf(z); }))
      zeros.fail("a zero point must be a whole number from -128 to 127");
    return gathered(rows, groups, [&](int64_t row, int64_t group) {
      const int64_t index = scales.by_column ? group * rows + row : row * groups + group;
      return static_cast<uint8_t>(values[index] + 128);
    });
  }
  const int bits = 8 * type_of(stored).block_bytes / type_of(stored).block_values;
  SharedBytes data = zeros.data();
  const int64_t run = std::ssize(data.bytes) / groups;
  const bool is_v1 = scales.zero_packing == ZeroPacking::gptq_v1;
  if (scales.zero_packing == ZeroPacking::compressed_tensors)
    data = transposed(data, groups, run / 4);
  if (is_v1 && bits != 3) data = with_one_added(data, bits);
  const bool is_awq = scales.zero_packing == ZeroPacking::awq;
  return gathered(rows, groups, [=, from = start_of(data)](int64_t row, int64_t group) {
    if (is_awq) return static_cast<uint8_t>(awq_code(from, rows, group, row));
    const uint8_t code = code_in(from + group * run, bits, row);
    return is_v1 && bits == 3 ? static_cast<uint8_t>((code + 1) & 7) : code;
  });
}

/// Each input's block, or nothing if each octet lies in one block and the blocks are in order.
SharedBytes groups_of_inputs(const LinearWeights& stored, const Scales& scales) {
  const int64_t count = blocks_of(stored, scales)[1];
  bool is_needed = count > 1 && scales.block[1] % formats::kOctet != 0;
  std::vector<float> given = scales.groups ? ggml_values(*scales.groups) : std::vector<float>();
  if (std::ranges::count(given, -1.0F) == std::ssize(given)) given.clear();
  for (int64_t input = 0; input < std::ssize(given); ++input) {
    if (given[input] < 0 || given[input] >= static_cast<float>(count))
      scales.groups->fail(fmt::format("it names group {}, but there are {}", given[input], count));
    is_needed |= static_cast<int64_t>(given[input]) != input / scales.block[1];
  }
  if (!is_needed) return {};
  return gathered(1, padded_inputs(stored), [&](int64_t, int64_t column) {
    const int64_t input = std::min(column, stored.inputs - 1);
    return static_cast<int32_t>(given.empty() ? input / scales.block[1] : int64_t(given[input]));
  });
}

}  // namespace

PackedMatrix::PackedMatrix(const LinearWeights& stored)
    : rows_{nullptr, format_named(stored.format), padded_inputs(stored), padded_row_bytes(stored)} {
  arrays_[kCodes] = with_row_bytes(codes_by_row(stored), stored.outputs, rows_.row_bytes);
  if (stored.scales) read_scales(stored);
}

void PackedMatrix::read_scales(const LinearWeights& stored) {
  const Scales& scales = stored.scales.value();
  const auto [rows, groups] = blocks_of(stored, scales);
  Scaling& scaling = rows_.scaling;
  scaling = {.type = scale_type_of(scales.values),
             .block_rows = static_cast<unsigned>(scales.block[0]),
             .block_columns = static_cast<unsigned>(scales.block[1]),
             .scales_per_row = static_cast<unsigned>(groups),
             .zero = scales.zero,
             .tensor_scale = scales.tensor_scale ? ggml_values(*scales.tensor_scale).at(0) : 1,
             .divides = scales.divides};
  arrays_[kScales] = scales.values.data();
  if (scales.by_column) arrays_[kScales] = transposed(arrays_[kScales], rows, groups);
  arrays_[kGroups] = groups_of_inputs(stored, scales);
  if (!scales.zeros) return;
  scaling.zero = scales.zero_packing == ZeroPacking::plain ? scales.zero - 128 : 0;
  SharedBytes zeros = zero_points(stored, scales);
  // Symmetric schemes store them too.
  if (zeros.bytes.find_first_not_of(zeros.bytes[0]) == std::string_view::npos)
    scaling.zero += *start_of(zeros);
  else
    arrays_[kZeros] = std::move(zeros);
}

int64_t PackedMatrix::bytes_for(const LinearWeights& stored) {
  const int64_t codes = stored.outputs * padded_row_bytes(stored);
  if (!stored.scales) return codes;
  const Scales& scales = *stored.scales;
  const auto [rows, groups] = blocks_of(stored, scales);
  return codes + static_cast<int64_t>(scales.values.size) + (scales.zeros ? rows * groups : 0) +
         padded_inputs(stored) * int64_t{sizeof(int32_t)};
}

PackedRows PackedMatrix::rows() const {
  Addresses addresses{};
  std::ranges::transform(arrays_, addresses.begin(), start_of);
  return rows_at(addresses);
}

PackedRows PackedMatrix::rows_at(const Addresses& addresses) const {
  const auto of = [&](Array array) {
    return arrays_[array].bytes.empty() ? nullptr : addresses[array];
  };
  PackedRows rows = rows_;
  rows.codes = of(kCodes);
  rows.scaling.scales = of(kScales);
  rows.scaling.zeros = of(kZeros);
  rows.scaling.groups = of(kGroups);
  return rows;
}

}  // namespace kvlens
