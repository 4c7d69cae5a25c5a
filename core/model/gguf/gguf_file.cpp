#include "core/model/gguf/gguf_file.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "core/base/error.h"
#include "core/base/text.h"
#include "core/model/formats/ggml_types.h"
#include "core/model/gguf/gguf_header.h"

namespace kvlens {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kMaxSplits = 4096;

GgufFile read_one_file(const fs::path& path) {
  const MappableFile file(path);
  const auto source = std::make_shared<const ByteSource>(std::bind_front(&MappableFile::map, file));
  return read_gguf_header({path, {}, {}, {}, source, 0, file.size()});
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
    if (model.tensors.size() > kMaxGgufTensors)
      split.metadata.fail(fmt::format("this model has more than {} tensors", kMaxGgufTensors));
  }
  const Json total = model.metadata["split.tensors.count"];
  const auto found = static_cast<int64_t>(model.tensors.size());
  if (!model.lacks_splits && total.integer(0, kMaxGgufTensors, found) != found)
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
    return fs::is_regular_file(file, ignored) && read_start(file, kGgufMagic.size()) == kGgufMagic;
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
  GgufFile given = read_gguf_header(std::move(bytes));
  if (split_count(given) > 1) refuse_renamed_split(given);
  return as_language_model(std::move(given));
}

}  // namespace kvlens
