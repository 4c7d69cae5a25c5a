#include "core/base/safetensors.h"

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
constexpr size_t kMaxTensors = size_t{1} << 18;
constexpr size_t kMaxRank = 8;
constexpr int64_t kMaxBytes = int64_t{1} << 52;

std::optional<DType> dtype_of(std::string_view type) {
  for (const DType dtype :
       {DType::float32, DType::float16, DType::bfloat16, DType::int64, DType::uint8}) {
    if (safetensors_type(dtype) == type) return dtype;
  }
  return std::nullopt;
}

/// 0 for a type that nothing here reads.
int bytes_per_element(std::string_view type) {
  if (type == "I8" || type.starts_with("F8_")) return 1;
  if (type == "F64") return sizeof(double);
  const std::optional<DType> dtype = dtype_of(type);
  return dtype ? size_of(*dtype) : 0;
}

std::shared_ptr<const ByteSource> source_of(const SharedBytes& memory) {
  return std::make_shared<const ByteSource>([memory](size_t offset, size_t count) {
    return SharedBytes{memory.bytes.substr(offset, count), memory.storage};
  });
}

/// Its offset counts from the end of the header, which `available` bytes follow.
StoredTensor read_entry(const Json& entry, int64_t available) {
  StoredTensor tensor;
  tensor.type = entry["dtype"].text();
  double elements = 1;  // cannot overflow, and is exact wherever it could match a size
  if (entry["shape"].size() > kMaxRank)
    entry.fail(fmt::format("this tensor has too many dimensions; the limit is {}", kMaxRank));
  for (const Json& size : entry["shape"].items()) {
    tensor.shape.push_back(size.integer(0, kMaxBytes));
    elements *= static_cast<double>(tensor.shape.back());
  }
  const int64_t begin = entry["data_offsets"][0].integer(0, kMaxBytes);
  const int64_t end = entry["data_offsets"][1].integer(begin, kMaxBytes);
  if (end > available) {
    entry.fail(
        fmt::format("the file is truncated: this tensor ends {} bytes past the end of the file",
                    end - available));
  }
  const int width = bytes_per_element(tensor.type);
  if (width > 0 && elements * width != static_cast<double>(end - begin)) {
    entry.fail(fmt::format("{} bytes is the wrong size for a {} tensor of shape {}", end - begin,
                           tensor.type, shape_text(tensor.shape)));
  }
  tensor.offset = begin;
  tensor.size = end - begin;
  return tensor;
}

size_t header_size(std::string_view start, const std::string& origin) {
  if (start.starts_with("version https://git-lfs")) {
    throw InputError("{}: this is a Git LFS pointer; fetch the file with 'git lfs pull'", origin);
  }
  uint64_t size = 0;
  start.copy(reinterpret_cast<char*>(&size), kLengthBytes);
  if (start.size() > kLengthBytes && start[kLengthBytes] == '{') {
    if (size <= kMaxHeaderBytes) return size;
    throw InputError("{}: not a safetensors file: its header claims {} bytes, but the limit is {}",
                     origin, size, kMaxHeaderBytes);
  }
  const bool is_pickle = start.starts_with("PK\3\4") || start.starts_with("\x80\2");
  throw InputError("{}: not a safetensors file: it does not start with a header{}", origin,
                   is_pickle ? fmt::format(". {}", kPickleAdvice) : "");
}

Safetensors read_header(const std::shared_ptr<const ByteSource>& source, size_t file_size,
                        const std::string& origin) {
  const size_t header_bytes =
      header_size((*source)(0, std::min<size_t>(file_size, 32)).bytes, origin);
  const size_t data_start = kLengthBytes + header_bytes;
  if (data_start > file_size) {
    throw InputError("{}: the file is truncated: it ends inside its header of {} bytes", origin,
                     header_bytes);
  }
  const Json header = Json::parse((*source)(kLengthBytes, header_bytes).bytes, origin);
  Safetensors content;
  size_t claimed = data_start;
  const std::vector<std::pair<std::string, Json>> members = header.members();
  if (members.size() > kMaxTensors)
    header.fail(fmt::format("this file has too many tensors; the limit is {}", kMaxTensors));
  for (const auto& [name, entry] : members) {
    if (name != "__metadata__") {
      StoredTensor& tensor = content.tensors[name] =
          read_entry(entry, static_cast<int64_t>(file_size - data_start));
      tensor.origin = origin;
      tensor.name = name;
      tensor.source = source;
      tensor.offset += data_start;
      claimed += tensor.size;
      if (claimed > file_size) entry.fail("this tensor overlaps others");
    } else if (entry.is_set()) {
      for (const auto& [key, value] : entry.members()) content.metadata[key] = value.text();
    }
  }
  return content;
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

StoredTensor stored_tensor(DType dtype, std::vector<int64_t> shape, const SharedBytes& data) {
  return {{}, {}, safetensors_type(dtype), std::move(shape), source_of(data), 0, data.bytes.size()};
}

StoredTensor stored_tensor(const Tensor& tensor) {
  return stored_tensor(tensor.dtype, {tensor.extent.heads, tensor.extent.tokens, tensor.extent.dim},
                       {{static_cast<const char*>(tensor.data), tensor.bytes()}, tensor.storage});
}

DType StoredTensor::float_type() const {
  const std::optional<DType> dtype = dtype_of(type);
  if (!dtype || !is_float(*dtype)) fail(fmt::format("its dtype is {}, not F32, F16 or BF16", type));
  return *dtype;
}

SharedBytes StoredTensor::data() const {
  SharedBytes found = (*source)(offset, size);
  if (reinterpret_cast<uintptr_t>(found.bytes.data()) % std::max(bytes_per_element(type), 1) == 0)
    return found;
  const auto copy = std::make_shared<std::vector<char>>(found.bytes.begin(), found.bytes.end());
  return {{copy->data(), copy->size()}, copy};
}

StoredTensor StoredTensor::operator[](int64_t index) const {
  StoredTensor entry = *this;
  entry.shape.erase(entry.shape.begin());
  entry.size = size / shape[0];
  entry.offset += index * entry.size;
  return entry;
}

void StoredTensor::fail(std::string_view problem) const {
  throw InputError("{}: {}: {}", origin, name, problem);
}

Safetensors read_safetensors(const SharedBytes& file, const std::string& origin) {
  return read_header(source_of(file), file.bytes.size(), origin);
}

Safetensors read_safetensors(const std::filesystem::path& path) {
  const MappableFile file(path);
  return read_header(std::make_shared<const ByteSource>(std::bind_front(&MappableFile::map, file)),
                     file.size(), path);
}

namespace {

/// Gives `take` the file's bytes in pieces, which live only as long as that call.
void with_pieces(const Safetensors& content,
                 const std::function<void(std::span<const std::string_view>)>& take) {
  // The widest types go first, so that every tensor is aligned.
  std::vector<std::pair<std::string, StoredTensor>> tensors(content.tensors.begin(),
                                                            content.tensors.end());
  std::ranges::stable_sort(tensors, std::greater<>(),
                           [](const auto& entry) { return bytes_per_element(entry.second.type); });

  nlohmann::json header = nlohmann::json::object();
  if (!content.metadata.empty()) header["__metadata__"] = content.metadata;
  std::vector<std::string_view> pieces(2);
  std::vector<SharedBytes> held;
  size_t offset = 0;
  for (const auto& [name, tensor] : tensors) {
    const size_t end = offset + tensor.size;
    header[name] = {
        {"dtype", tensor.type}, {"shape", tensor.shape}, {"data_offsets", {offset, end}}};
    pieces.push_back(held.emplace_back(tensor.data()).bytes);
    offset = end;
  }
  std::string text = header.dump();
  text.resize(ceil_div<size_t>(text.size(), 16) * 16 + kLengthBytes, ' ');
  const uint64_t length = text.size();
  pieces[0] = {reinterpret_cast<const char*>(&length), kLengthBytes};
  pieces[1] = text;
  take(pieces);
}

}  // namespace

void write_safetensors(const Output& output, const Safetensors& content, const Progress& progress) {
  with_pieces(content, [&](auto pieces) { PendingWrite(output, pieces, progress).commit(); });
}

std::string safetensors_bytes(const Safetensors& content) {
  std::string bytes;
  with_pieces(content, [&](auto pieces) {
    for (const std::string_view piece : pieces) bytes += piece;
  });
  return bytes;
}

}  // namespace kvlens
