#include "core/model/gguf/gguf_header.h"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <cstring>

#include "core/base/error.h"
#include "core/base/text.h"
#include "core/model/formats/ggml_types.h"

namespace kvlens {
namespace {

constexpr uint64_t kMaxKeys = 1 << 14;
constexpr uint64_t kMaxKeyBytes = 1 << 10;
constexpr uint64_t kMaxTextBytes = 64 << 20;  // some files hold a whole tokenizer.json
constexpr uint64_t kMaxListItems = 1 << 24;
constexpr uint64_t kMaxItemsInMetadata = 1 << 12;  // one for each layer
constexpr uint64_t kMaxValuesInMetadata = 1 << 20;
constexpr uint64_t kMaxHeaderBytes = 512 << 20;
constexpr uint64_t kMaxRank = 4;
constexpr uint64_t kMaxExtent = uint64_t{1} << 44;  // of a tensor's numbers, and of an offset
constexpr size_t kWindowBytes = 16 << 20;

/// By the format's own numbers.
enum class Value : uint32_t { u8, i8, u16, i16, u32, i32, f32, flag, text, list, u64, i64, f64 };

struct ValueType {
  std::string_view name;
  size_t bytes;  ///< 0 where it varies
};

constexpr auto kValueTypes = std::to_array<ValueType>({{"U8", 1},
                                                       {"I8", 1},
                                                       {"U16", 2},
                                                       {"I16", 2},
                                                       {"U32", 4},
                                                       {"I32", 4},
                                                       {"F32", 4},
                                                       {"BOOL", 1},
                                                       {"STRING", 0},
                                                       {"ARRAY", 0},
                                                       {"U64", 8},
                                                       {"I64", 8},
                                                       {"F64", 8}});

const ValueType& type_of(Value value) { return kValueTypes.at(static_cast<size_t>(value)); }

/// The decimal that was rounded to this float: 1e-5, where a cast gives 9.99999974e-6.
double as_written(float number) {
  const std::string text = fmt::format("{}", number);
  double wide = number;
  std::from_chars(text.data(), text.data() + text.size(), wide);
  return wide;
}

/// Reads a part of a file in order, and maps only a window of it at a time.
class HeaderCursor {
 public:
  explicit HeaderCursor(const StoredTensor& part) : part_(part) {}

  size_t position() const { return position_; }

  /// Valid until the next call.
  std::string_view take(uint64_t count) {
    skip(count);
    const size_t first = position_ - count;
    if (position_ > window_start_ + window_.bytes.size()) {
      window_start_ = first;
      window_ = (*part_.source)(part_.offset + first,
                                std::min(std::max(count, kWindowBytes), part_.size - first));
    }
    return window_.bytes.substr(first - window_start_, count);
  }

  void skip(uint64_t count) {
    if (count > part_.size - position_) {
      fail(
          fmt::format("the file is truncated: it ends inside its header, after {}. Download it "
                      "again",
                      byte_size(static_cast<int64_t>(part_.size))));
    }
    position_ += count;
    if (position_ > kMaxHeaderBytes)
      fail(fmt::format("its header is larger than the limit of {}", byte_size(kMaxHeaderBytes)));
  }

  template <typename Number>
  Number read() {
    Number number{};
    const std::string_view bytes = take(sizeof number);
    std::memcpy(&number, bytes.data(), bytes.size());
    return number;
  }

  template <typename Number = uint64_t>
  uint64_t count(uint64_t most, std::string_view of_what) {
    const uint64_t claimed = read<Number>();
    if (claimed > most)
      damaged(fmt::format("it claims {} {}, but the limit is {}", claimed, of_what, most));
    return claimed;
  }

  std::string_view text() { return take(count(kMaxTextBytes, "bytes for one text")); }

  std::string name() {
    const std::string_view name = take(count(kMaxKeyBytes, "bytes for one name"));
    if (name.empty() || first_invalid_utf8(name) != std::string_view::npos)
      damaged(fmt::format("the name that ends at byte {} is not text", position_));
    return std::string(name);
  }

  Value value_type() {
    const auto id = read<uint32_t>();
    if (id >= kValueTypes.size())
      damaged(fmt::format("{}, at byte {}, is not a value type", id, position_ - sizeof id));
    return static_cast<Value>(id);
  }

  nlohmann::json scalar(Value type) {
    switch (type) {
      case Value::u8: return read<uint8_t>();
      case Value::i8: return read<int8_t>();
      case Value::u16: return read<uint16_t>();
      case Value::i16: return read<int16_t>();
      case Value::u32: return read<uint32_t>();
      case Value::i32: return read<int32_t>();
      case Value::u64: return read<uint64_t>();
      case Value::i64: return read<int64_t>();
      case Value::f32: return as_written(read<float>());
      case Value::f64: return read<double>();
      case Value::flag: return read<uint8_t>() != 0;
      case Value::text: return std::string(text());
      case Value::list: break;
    }
    damaged("it has a list inside a list, which llama.cpp does not read either");
  }

  [[noreturn]] void fail(std::string_view problem) const {
    throw InputError("{}: {}", part_.origin, problem);
  }
  [[noreturn]] void damaged(std::string_view problem) const {
    fail(fmt::format("this GGUF's header is damaged: {}", problem));
  }

 private:
  const StoredTensor& part_;
  size_t position_ = 0;
  SharedBytes window_;
  size_t window_start_ = 0;
};

/// Reads one file, be it a whole model or a split.
class HeaderReader {
 public:
  /// `file` spans all of its bytes.
  explicit HeaderReader(StoredTensor file) : file_(std::move(file)), cursor_(file_) {}

  GgufFile read() {
    check_version();
    const uint64_t tensor_count = cursor_.count(kMaxGgufTensors, "tensors");
    for (uint64_t left = cursor_.count(kMaxKeys, "keys"); left > 0; --left) read_key();
    const std::string json = keys_.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
    GgufFile header{Json::parse(json, file_.origin), {}, std::move(lists_), file_.origin};

    std::vector<StoredTensor> tensors;
    for (uint64_t left = tensor_count; left > 0; --left) tensors.push_back(read_tensor());
    place(std::move(tensors), header);
    return header;
  }

 private:
  void check_version() {
    if (file_.size < kGgufMagic.size() || cursor_.take(kGgufMagic.size()) != kGgufMagic)
      cursor_.fail(why_not_gguf((*file_.source)(0, std::min<size_t>(file_.size, 32)).bytes));
    const auto version = cursor_.read<uint32_t>();
    if (version != 0 && version % (1 << 24) == 0)
      cursor_.fail("this GGUF is big-endian; convert it with gguf-convert-endian FILE little");
    if (version != 2 && version != 3)
      cursor_.fail(fmt::format("this GGUF has version {}; only 2 and 3 can be read", version));
  }

  static std::string_view why_not_gguf(std::string_view start) {
    if (start.starts_with("version https://git-lfs"))
      return "this is a Git LFS pointer; fetch the file with 'git lfs pull'";
    if (start.find_first_not_of('\0') == std::string_view::npos)
      return "not a GGUF yet: it starts with zeros, as an unfinished download does";
    if (trimmed(start).starts_with('<'))
      return "not a GGUF: it is a web page. Download the file itself, not the page that shows it";
    if (start.starts_with("lmgg") || start.starts_with("fmgg") || start.starts_with("tjgg"))
      return "this is the GGML format that came before GGUF; get the model as a GGUF";
    return "not a GGUF: it does not start with 'GGUF'";
  }

  void read_key() {
    const std::string key = cursor_.name();
    if (keys_.contains(key) || lists_.contains(key))
      cursor_.damaged(fmt::format("it has the key {} twice", key));
    if (const Value type = cursor_.value_type(); type != Value::list) {
      keys_[key] = cursor_.scalar(type);
      return;
    }
    const Value type = cursor_.value_type();
    const uint64_t count = cursor_.count(kMaxListItems, "items for one list");
    if (type != Value::list && (key.starts_with("tokenizer.") || count > kMaxItemsInMetadata))
      return pass_over_list(key, type, count);
    values_ += count;
    if (values_ > kMaxValuesInMetadata) cursor_.damaged("it has too many values");
    nlohmann::json& items = keys_[key] = nlohmann::json::array();
    while (items.size() < count) items.push_back(cursor_.scalar(type));
  }

  void pass_over_list(const std::string& key, Value type, uint64_t count) {
    const size_t start = cursor_.position();
    cursor_.skip(count * type_of(type).bytes);
    for (uint64_t item = 0; type == Value::text && item < count; ++item)
      cursor_.skip(cursor_.count(kMaxTextBytes, "bytes for one text"));
    lists_[key] = {
        file_.origin, key,   std::string(type_of(type).name), {static_cast<int64_t>(count)},
        file_.source, start, cursor_.position() - start};
  }

  /// Its offset counts from the start of the data. It has no size yet if its type is unknown.
  StoredTensor read_tensor() {
    StoredTensor tensor{file_.origin, cursor_.name(), {}, {}, file_.source};
    uint64_t numbers = 1;
    for (uint64_t axes = cursor_.count<uint32_t>(kMaxRank, "axes for one tensor"); axes > 0;
         --axes) {
      const uint64_t extent = cursor_.count(kMaxExtent / numbers, "numbers along one axis");
      if (extent == 0) tensor.fail("this tensor is empty");
      tensor.shape.insert(tensor.shape.begin(), static_cast<int64_t>(extent));
      numbers *= extent;
    }
    if (tensor.shape.empty()) tensor.shape = {1};
    const auto id = cursor_.read<uint32_t>();
    tensor.offset = cursor_.count(kMaxExtent, "bytes before one tensor");
    const GgmlType* type = ggml_type(id);
    tensor.type = type != nullptr ? std::string(type->name) : fmt::format("number {}", id);
    if (type == nullptr) return tensor;
    if (tensor.shape.back() % type->block_values != 0) {
      tensor.fail(fmt::format("its rows of {} numbers are not whole {} blocks of {}",
                              tensor.shape.back(), type->name, type->block_values));
    }
    tensor.size = numbers / type->block_values * type->block_bytes;
    return tensor;
  }

  void place(std::vector<StoredTensor> tensors, GgufFile& header) const {
    const Json setting = header.metadata["general.alignment"];
    const auto alignment = static_cast<size_t>(setting.integer(1, 1 << 30, 32));
    if (!std::has_single_bit(alignment)) setting.fail("this must be a power of 2");
    const size_t data_start = ceil_div(cursor_.position(), alignment) * alignment;
    std::ranges::stable_sort(tensors, {}, &StoredTensor::offset);
    size_t end = 0;
    for (size_t index = 0; index < tensors.size(); ++index) {
      StoredTensor& tensor = tensors[index];
      if (tensor.offset % alignment != 0)
        tensor.fail(fmt::format("its offset is not a multiple of the alignment, {}", alignment));
      tensor.offset += data_start;
      if (tensor.offset < end) tensor.fail("this tensor overlaps others");
      if (tensor.size == 0) {  // forks of llama.cpp have types of their own, which can be sized
        const size_t next = index + 1 < tensors.size() ? data_start + tensors[index + 1].offset
                                                       : std::max(file_.size, tensor.offset);
        tensor.size = next - tensor.offset;
        header.weights_problem =
            fmt::format("{}: {}: its tensor type, {}, is not one that KV Lens knows from llama.cpp",
                        tensor.origin, tensor.name, tensor.type);
      }
      end = tensor.offset + tensor.size;
      if (!header.tensors.emplace(tensor.name, tensor).second)
        tensor.fail("the file has two tensors of this name");
    }
    if (end > file_.size) {
      header.weights_problem = fmt::format(
          "{}: the file is truncated: it has {} of {}. Finish its download; until then the model "
          "can be sized, but not run",
          file_.origin, byte_size(static_cast<int64_t>(file_.size)),
          byte_size(static_cast<int64_t>(end)));
    }
  }

  StoredTensor file_;
  HeaderCursor cursor_;
  nlohmann::json keys_ = nlohmann::json::object();
  Tensors lists_;
  uint64_t values_ = 0;
};

}  // namespace

GgufFile read_gguf_header(StoredTensor file) { return HeaderReader(std::move(file)).read(); }

std::vector<std::string> GgufFile::texts(const std::string& key) const {
  const auto list = lists.find(key);
  if (list == lists.end()) return {};
  if (list->second.type != type_of(Value::text).name) list->second.fail("expected a list of texts");
  HeaderCursor cursor(list->second);
  std::vector<std::string> items(list->second.shape[0]);
  for (std::string& item : items) item = cursor.text();
  return items;
}

std::vector<double> GgufFile::numbers(const std::string& key) const {
  const auto list = lists.find(key);
  if (list == lists.end()) return {};
  const auto type = static_cast<Value>(
      std::ranges::find(kValueTypes, list->second.type, &ValueType::name) - kValueTypes.begin());
  if (type == Value::text || type == Value::flag) list->second.fail("expected a list of numbers");
  HeaderCursor cursor(list->second);
  std::vector<double> items(list->second.shape[0]);
  for (double& item : items)
    item = type == Value::f32 ? cursor.read<float>() : cursor.scalar(type).get<double>();
  return items;
}

}  // namespace kvlens
