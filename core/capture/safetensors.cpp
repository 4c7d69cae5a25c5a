#include "core/capture/safetensors.h"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <bit>

#include "core/base/error.h"
#include "core/base/json.h"

namespace kvlens {
namespace {

static_assert(std::endian::native == std::endian::little, "the format is little-endian");

constexpr size_t kLengthBytes = sizeof(uint64_t);
constexpr size_t kMaxHeaderBytes = 100'000'000;  // the format's own limit
constexpr int64_t kMaxBytes = int64_t{1} << 52;

std::optional<DType> dtype_of(std::string_view type) {
  for (const DType dtype :
       {DType::float32, DType::float16, DType::bfloat16, DType::int64, DType::uint8}) {
    if (safetensors_type(dtype) == type) return dtype;
  }
  return std::nullopt;
}

StoredTensor read_entry(const Json& entry, const SharedBytes& data) {
  StoredTensor tensor;
  tensor.type = entry["dtype"].text();
  double elements = 1;  // cannot overflow, and is exact wherever it could match a size
  for (const Json& size : entry["shape"].items()) {
    tensor.shape.push_back(size.integer(0, kMaxBytes));
    elements *= static_cast<double>(tensor.shape.back());
  }
  const int64_t begin = entry["data_offsets"][0].integer(0, kMaxBytes);
  const int64_t end = entry["data_offsets"][1].integer(begin, kMaxBytes);
  if (end > std::ssize(data.bytes)) {
    entry.fail(fmt::format("the file is truncated: this tensor ends {} bytes past its end",
                           end - std::ssize(data.bytes)));
  }
  const std::optional<DType> dtype = dtype_of(tensor.type);
  if (dtype && elements * size_of(*dtype) != static_cast<double>(end - begin)) {
    entry.fail(fmt::format("{} bytes do not make a {} tensor of shape {}", end - begin, tensor.type,
                           shape_text(tensor.shape)));
  }
  tensor.data = {data.bytes.substr(begin, end - begin), data.storage};
  return tensor;
}

}  // namespace

std::string safetensors_type(DType dtype) {
  switch (dtype) {
    case DType::float32: return "F32";
    case DType::float16: return "F16";
    case DType::bfloat16: return "BF16";
    case DType::int64: return "I64";
    case DType::uint8: return "U8";
  }
  return {};
}

std::string shape_text(std::span<const int64_t> shape) {
  return fmt::format("[{}]", fmt::join(shape, ", "));
}

StoredTensor stored_tensor(const Tensor& tensor) {
  return {{},
          {},
          safetensors_type(tensor.dtype),
          {tensor.extent.heads, tensor.extent.tokens, tensor.extent.dim},
          {{static_cast<const char*>(tensor.data), tensor.bytes()}, tensor.storage}};
}

DType StoredTensor::float_type() const {
  const std::optional<DType> dtype = dtype_of(type);
  if (!dtype || !is_float(*dtype)) fail(fmt::format("its type is {}, not F32, F16 or BF16", type));
  return *dtype;
}

SharedBytes StoredTensor::aligned() const {
  const int alignment = size_of(dtype_of(type).value_or(DType::uint8));
  if (reinterpret_cast<uintptr_t>(data.bytes.data()) % alignment == 0) return data;
  const auto copy = std::make_shared<std::vector<char>>(data.bytes.begin(), data.bytes.end());
  return {{copy->data(), copy->size()}, copy};
}

void StoredTensor::fail(std::string_view problem) const {
  throw InputError("{}: {}: {}", origin, name, problem);
}

Safetensors read_safetensors(const SharedBytes& file, const std::string& origin) {
  if (file.bytes.starts_with("version https://git-lfs")) {
    throw InputError("{}: this is a Git LFS pointer; fetch the file with 'git lfs pull'", origin);
  }
  uint64_t header_bytes = 0;
  file.bytes.copy(reinterpret_cast<char*>(&header_bytes), kLengthBytes);
  if (file.bytes.size() <= kLengthBytes || file.bytes[kLengthBytes] != '{' ||
      header_bytes > kMaxHeaderBytes) {
    throw InputError("{}: not a safetensors file: it does not start with a header", origin);
  }
  if (header_bytes > file.bytes.size() - kLengthBytes) {
    throw InputError("{}: the file is truncated: it ends inside its header of {} bytes", origin,
                     header_bytes);
  }

  const Json header = Json::parse(file.bytes.substr(kLengthBytes, header_bytes), origin);
  const SharedBytes data{file.bytes.substr(kLengthBytes + header_bytes), file.storage};
  Safetensors content;
  for (const auto& [name, entry] : header.members()) {
    if (name != "__metadata__") {
      StoredTensor& tensor = content.tensors[name] = read_entry(entry, data);
      tensor.origin = origin;
      tensor.name = name;
    } else if (entry.is_set()) {
      for (const auto& [key, value] : entry.members()) content.metadata[key] = value.text();
    }
  }
  return content;
}

void write_safetensors(const std::filesystem::path& path, const Safetensors& content) {
  // The widest types go first, so that every tensor is aligned.
  std::vector<std::pair<std::string, StoredTensor>> tensors(content.tensors.begin(),
                                                            content.tensors.end());
  std::ranges::stable_sort(tensors, std::greater<>(), [](const auto& entry) {
    return size_of(dtype_of(entry.second.type).value_or(DType::uint8));
  });

  nlohmann::json header = nlohmann::json::object();
  if (!content.metadata.empty()) header["__metadata__"] = content.metadata;
  std::vector<std::string_view> pieces(2);
  size_t offset = 0;
  for (const auto& [name, tensor] : tensors) {
    const size_t end = offset + tensor.data.bytes.size();
    header[name] = {
        {"dtype", tensor.type}, {"shape", tensor.shape}, {"data_offsets", {offset, end}}};
    pieces.push_back(tensor.data.bytes);
    offset = end;
  }
  std::string text = header.dump();
  text.resize(ceil_div<size_t>(text.size(), 16) * 16 + kLengthBytes, ' ');
  const uint64_t length = text.size();
  pieces[0] = {reinterpret_cast<const char*>(&length), kLengthBytes};
  pieces[1] = text;
  write_file(path, pieces);
}

}  // namespace kvlens
