#include "core/model/gguf/gguf_file.h"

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

namespace fs = std::filesystem;

constexpr std::string_view kMagic = "GGUF";
constexpr uint64_t kMaxKeys = 1 << 14;
constexpr uint64_t kMaxKeyBytes = 1 << 10;
constexpr uint64_t kMaxTextBytes = 64 << 20;  // some files hold a whole tokenizer.json
constexpr uint64_t kMaxListItems = 1 << 24;
constexpr uint64_t kMaxItemsInMetadata = 1 << 12;  // one for each layer
constexpr uint64_t kMaxValuesInMetadata = 1 << 20;
constexpr uint64_t kMaxHeaderBytes = 512 << 20;
constexpr uint64_t kMaxTensors = 1 << 18;
constexpr uint64_t kMaxRank = 4;
constexpr uint64_t kMaxExtent = uint64_t{1} << 44;  // of a tensor's numbers, and of an offset
constexpr int64_t kMaxSplits = 4096;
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
    const uint64_t tensor_count = cursor_.count(kMaxTensors, "tensors");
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
    if (file_.size < kMagic.size() || cursor_.take(kMagic.size()) != kMagic)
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

GgufFile read_one_file(const fs::path& path) {
  const MappableFile file(path);
  const auto source = std::make_shared<const ByteSource>(std::bind_front(&MappableFile::map, file));
  return HeaderReader({path, {}, {}, {}, source, 0, file.size()}).read();
}

int64_t split_count(const GgufFile& file) {
  return std::max<int64_t>(file.metadata["split.count"].integer(0, kMaxSplits, 1), 1);
}

void check_split(const GgufFile& split, int64_t index, int64_t count) {
  const int64_t own = split.metadata["split.no"].integer(0, kMaxSplits, 0);
  if (own != index || split_count(split) != count) {
    throw InputError("{}: its header says that it is split {} of {}, not {} of {}", split.origin,
                     own + 1, split_count(split), index + 1, count);
  }
}

[[noreturn]] void refuse_renamed_split(const GgufFile& split) {
  throw InputError(
      "{}: this is one of {} splits, and the others are found by name. Keep the endings that they "
      "came with, such as -00001-of-{:05}.gguf",
      split.origin, split_count(split), split_count(split));
}

GgufFile read_splits(const std::vector<fs::path>& paths) {
  const auto count = static_cast<int64_t>(paths.size());
  const auto missing = [&](int64_t index) {
    return fmt::format("{}: this split is missing; the model needs all {} in one folder",
                       paths[index].string(), count);
  };
  if (!fs::exists(paths[0])) throw InputError("{}", missing(0));
  GgufFile model = read_one_file(paths[0]);
  check_split(model, 0, count);
  for (int64_t index = 1; index < count; ++index) {
    if (!fs::exists(paths[index])) {
      if (!std::exchange(model.lacks_splits, true)) model.weights_problem = missing(index);
      continue;
    }
    GgufFile split = read_one_file(paths[index]);
    check_split(split, index, count);
    if (model.weights_problem.empty()) model.weights_problem = split.weights_problem;
    model.tensors.merge(split.tensors);
    if (!split.tensors.empty()) split.tensors.begin()->second.fail("an earlier split has it too");
    if (model.tensors.size() > kMaxTensors)
      split.metadata.fail(fmt::format("this model has more than {} tensors", kMaxTensors));
  }
  const Json total = model.metadata["split.tensors.count"];
  const auto found = static_cast<int64_t>(model.tensors.size());
  if (!model.lacks_splits && total.integer(0, kMaxTensors, found) != found)
    total.fail(fmt::format("the splits hold {} tensors, so they do not belong together", found));
  return model;
}

/// Empty for a language model.
std::string_view other_content(const GgufFile& file) {
  const std::string type = file.metadata["general.type"].text("model");
  if (type == "imatrix") return "an importance matrix for llama-quantize";
  if (type == "adapter") return "a LoRA adapter";
  const std::string architecture = file.architecture();
  if (type == "mmproj" || architecture == "clip") return "a projector for images or audio (mmproj)";
  if (architecture == "controlvector") return "a control vector";
  const auto first_layer = file.tensors.lower_bound("blk.");
  if (file.metadata[architecture + ".nextn_predict_layers"].is_on() && !file.lacks_splits &&
      first_layer != file.tensors.end() && !first_layer->first.starts_with("blk.0."))
    return "only a model's draft layers, for multi-token prediction";
  const double pooling = file.metadata[architecture + ".pooling_type"].real(0);
  if ((pooling >= 1 && pooling <= 4) ||
      file.metadata[architecture + ".attention.causal"].is_false())
    return "an embedding, reranking or diffusion model, which keeps no KV cache between steps";
  return {};
}

GgufFile as_language_model(GgufFile file) {
  if (const std::string_view content = other_content(file); !content.empty())
    throw InputError("{}: this GGUF holds {}. Open a language model's GGUF", file.origin, content);
  if (file.tensors.empty() && file.weights_problem.empty()) {
    file.weights_problem =
        file.origin + ": this GGUF has a header but no tensors, so it can be sized, but not run";
  }
  return file;
}

}  // namespace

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

std::string GgufFile::quantization() const {
  // By `llama_ftype`, whose gaps are types that were withdrawn.
  static constexpr auto kNames = std::to_array<std::string_view>(
      {"F32",   "F16",     "Q4_0",      "Q4_1",   "",       "",        "",       "Q8_0",   "Q5_0",
       "Q5_1",  "Q2_K",    "Q3_K_S",    "Q3_K_M", "Q3_K_L", "Q4_K_S",  "Q4_K_M", "Q5_K_S", "Q5_K_M",
       "Q6_K",  "IQ2_XXS", "IQ2_XS",    "Q2_K_S", "IQ3_XS", "IQ3_XXS", "IQ1_S",  "IQ4_NL", "IQ3_S",
       "IQ3_M", "IQ2_S",   "IQ2_M",     "IQ4_XS", "IQ1_M",  "BF16",    "",       "",       "",
       "TQ1_0", "TQ2_0",   "MXFP4_MOE", "NVFP4",  "Q1_0",   "Q2_0",    "F8_E4M3"});
  const double id = metadata["general.file_type"].real(-1);
  if (id >= 0 && id < kNames.size() && !kNames.at(static_cast<size_t>(id)).empty())
    return std::string(kNames.at(static_cast<size_t>(id)));
  std::map<std::string, size_t> bytes;
  for (const auto& [name, tensor] : tensors) {
    if (ggml_type(tensor.type) != nullptr) bytes[tensor.type] += tensor.size;
  }
  const auto most = std::ranges::max_element(bytes, {}, [](const auto& of) { return of.second; });
  return most == bytes.end() ? "GGUF" : most->first;
}

bool is_gguf(const fs::path& file) {
  try {
    std::error_code ignored;
    return fs::is_regular_file(file, ignored) && read_start(file, kMagic.size()) == kMagic;
  } catch (const InputError&) {
    return false;
  }
}

std::vector<fs::path> gguf_splits(const fs::path& file) {
  const auto ending = [](int64_t number, int64_t count) {
    return fmt::format("-{:05}-of-{:05}.gguf", number, count);
  };
  const std::string name = file.string();
  const size_t stem = name.size() - std::min(name.size(), ending(1, 1).size());
  if (stem == 0) return {file};
  const int64_t number = parse_integer(name.substr(stem + 1, 5)).value_or(0);
  const int64_t count = parse_integer(name.substr(stem + 10, 5)).value_or(0);
  if (number < 1 || number > count || count > kMaxSplits || !name.ends_with(ending(number, count)))
    return {file};
  std::vector<fs::path> splits;
  for (int64_t each = 1; each <= count; ++each)
    splits.emplace_back(name.substr(0, stem) + ending(each, count));
  return splits;
}

GgufFile read_gguf(const fs::path& file) {
  GgufFile given = read_one_file(file);
  if (split_count(given) == 1) return as_language_model(std::move(given));
  const std::vector<fs::path> splits = gguf_splits(file);
  if (std::ssize(splits) != split_count(given)) refuse_renamed_split(given);
  return as_language_model(read_splits(splits));
}

GgufFile read_gguf(const SharedBytes& file, const std::string& origin) {
  StoredTensor bytes = stored_tensor(DType::uint8, {std::ssize(file.bytes)}, file);
  bytes.origin = origin;
  GgufFile given = HeaderReader(std::move(bytes)).read();
  if (split_count(given) > 1) refuse_renamed_split(given);
  return as_language_model(std::move(given));
}

}  // namespace kvlens
