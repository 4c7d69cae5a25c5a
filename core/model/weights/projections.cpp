// The names and shapes under which each quantization tool stores a linear layer.

#include <fmt/core.h>

#include <algorithm>

#include "core/model/formats/ggml_types.h"
#include "core/model/weights/tensor_pool.h"

namespace kvlens {
namespace {

using Sizes = std::vector<int64_t>;

constexpr int64_t kMxfp4Block = 32;

/// The name of another tensor of the module. A stack of experts has no module of its own.
std::string beside_weight(const std::string& weight_name, const char* name) {
  if (!weight_name.ends_with(".weight")) return fmt::format("{}_{}", weight_name, name);
  return weight_name.substr(0, weight_name.rfind('.') + 1) + name;
}

int64_t words_for(int64_t codes, int64_t bits) { return ceil_div<int64_t>(codes * bits, 32); }

Sizes squeezed(Sizes sizes) {
  std::erase(sizes, 1);
  return sizes;
}

}  // namespace

class TensorPool::ProjectionReader {
 public:
  ProjectionReader(TensorPool& pool, const std::string& name, const LinearShape& shape)
      : pool_(pool), settings_(pool.quantization_), name_(name), shape_(shape) {
    found_.outputs = shape.outputs;
    found_.inputs = shape.inputs;
  }

  LinearWeights read(const std::string& bias_name) && {
    const Method method = settings_.method;
    const bool is_gptq = method == Method::gptq_v1 || method == Method::gptq_v2;
    if (method == Method::gguf) {
      read_gguf();
    } else if (has(name_ + "_blocks") && shape_.inputs % kMxfp4Block == 0) {
      read_gpt_oss();
    } else if (has(beside("qweight")) && (is_gptq || method == Method::awq)) {
      read_qweight();
    } else if (has(name_ + "_packed") && method == Method::scaled) {
      read_compressed_tensors();
    } else if (has(name_) && method == Method::scaled &&
               !LinearWeights::is_float_type(pool_.at(name_).type)) {
      read_bytes();
    } else {
      read_floats();
    }
    if (method == Method::scaled) read_activation_scales();
    if (shape_.has_bias) found_.bias = pool_.floats(bias_name, stacked({shape_.outputs}));
    if (is_gptq) pool_.tensors_.erase(bias_name);  // AutoGPTQ saves zeros where the model has none
    return std::move(found_);
  }

 private:
  using Method = WeightQuantization::Method;

  bool has(const std::string& name) const { return pool_.tensors_.contains(name); }
  std::string beside(const char* name) const { return beside_weight(name_, name); }

  Sizes stacked(Sizes sizes) const {
    if (shape_.stacked > 0) sizes.insert(sizes.begin(), shape_.stacked);
    return sizes;
  }

  /// The shape of something that has `rows` for the outputs and `columns` for the inputs.
  static Sizes oriented(int64_t rows, int64_t columns, bool by_column) {
    return by_column ? Sizes{columns, rows} : Sizes{rows, columns};
  }

  void take_codes(const std::string& name, std::string format, int64_t items_per_row,
                  bool by_column, std::string_view type = {}) {
    found_.weight =
        pool_.take(name, stacked(oriented(shape_.outputs, items_per_row, by_column)), type);
    found_.format = std::move(format);
    found_.packing = by_column ? Packing::by_column : Packing::by_row;
  }

  /// Tools add and drop axes of size 1, and may give a whole stack one number.
  bool fits(const StoredTensor& tensor, const Sizes& sizes) const {
    const Sizes given = squeezed(tensor.shape);
    return given == squeezed(stacked(sizes)) || (given.empty() && squeezed(sizes).empty());
  }

  StoredTensor take_loosely(const std::string& name, const Sizes& sizes) {
    const StoredTensor& found = pool_.at(name);
    const bool is_shared = squeezed(found.shape).empty();
    StoredTensor tensor = pool_.take(name, fits(found, sizes) ? found.shape : stacked(sizes));
    tensor.shape = stacked(sizes);
    if (shape_.stacked > 0 && is_shared) tensor.shape[0] = 1;
    return tensor;
  }

  /// Their shape tells which block they are for: the matrix, a row, or one that the config names.
  Scales& take_scales(const std::string& name, bool by_column) {
    const StoredTensor& stored = pool_.at(name);
    scale_type_of(stored);
    using Block = std::array<int64_t, 2>;
    std::vector<Block> blocks(settings_.blocks.begin(), settings_.blocks.end());
    blocks.insert(blocks.end(), {{1, shape_.inputs}, {shape_.outputs, shape_.inputs}});
    const auto sizes_for = [&](const Block& block) {
      return oriented(ceil_div(shape_.outputs, block[0]), ceil_div(shape_.inputs, block[1]),
                      by_column);
    };
    auto block = std::ranges::find(blocks, stored.shape,
                                   [&](const Block& one) { return stacked(sizes_for(one)); });
    if (block == blocks.end())
      block = std::ranges::find_if(blocks, [&](auto& one) { return fits(stored, sizes_for(one)); });
    if (block == blocks.end()) {
      stored.fail(fmt::format(
          "its shape is {}, which fits no group or block size in {} for a weight of shape {}",
          shape_text(stored.shape), settings_of(pool_.path_),
          shape_text(stacked({shape_.outputs, shape_.inputs}))));
    }
    found_.scales = {take_loosely(name, sizes_for(*block)), *block, by_column};
    return *found_.scales;
  }

  int64_t groups() const { return ceil_div(shape_.inputs, found_.scales->block[1]); }

  void take_tensor_scale(const std::string& name, bool divides) {
    pool_.at(name).float_type();
    found_.scales->tensor_scale = take_loosely(name, {});
    found_.scales->divides = divides;
  }

  void take_groups(const std::string& name) {
    if (has(name)) found_.scales->groups = pool_.take(name, stacked({shape_.inputs}), "I32");
  }

  /// The width that the config declares and that gives the codes of a row this many words.
  int64_t bits_of_codes(const std::string& name, bool by_column) const {
    const StoredTensor& codes = pool_.at(name);
    for (const int64_t bits : settings_.bits) {
      if (codes.shape ==
          stacked(oriented(shape_.outputs, words_for(shape_.inputs, bits), by_column)))
        return bits;
    }
    codes.fail(
        fmt::format("its shape is {}, which fits no bit width in {} for a weight of shape {}",
                    shape_text(codes.shape), settings_of(pool_.path_),
                    shape_text(stacked({shape_.outputs, shape_.inputs}))));
  }

  void read_floats() {
    for (const std::string& packed : {beside("qweight"), name_ + "_packed"}) {
      if (has(packed) && !has(name_)) {
        pool_.at(packed).fail(
            "this weight is quantized, but config.json has no quantization_config for its method");
      }
    }
    pool_.at(name_).float_type();
    take_codes(name_, pool_.at(name_).type, shape_.inputs, shape_.inputs_first);
    if (settings_.method == Method::scaled && has(name_ + "_scale")) {
      found_.weight.fail(
          "this weight has a scale but is not quantized; save the model with save_compressed=True");
    }
  }

  /// Blocks run along the inputs in every family.
  void read_gguf() {
    const StoredTensor& stored = pool_.at(name_);
    if (ggml_type(stored.type) == nullptr) stored.float_type();
    take_codes(name_, stored.type, shape_.inputs, false);
    if (has(name_ + "_scale")) take_scales(name_ + "_scale", false);
  }

  void read_gpt_oss() {
    const int64_t blocks = shape_.inputs / kMxfp4Block;
    found_.weight =
        pool_.take(name_ + "_blocks", stacked({shape_.outputs, blocks, kMxfp4Block / 2}), "U8");
    found_.format = "F4_E2M1";
    found_.scales = {pool_.take(name_ + "_scales", stacked({shape_.outputs, blocks}), "U8"),
                     {1, kMxfp4Block}};
  }

  /// AWQ and GPTQ.
  void read_qweight() {
    const std::string name = beside("qweight");
    const bool is_awq = settings_.method == Method::awq;
    const int64_t bits = is_awq ? 4 : bits_of_codes(name, true);
    if (is_awq) {
      if (shape_.outputs % 8 != 0) pool_.at(name).fail("AWQ needs a multiple of 8 outputs");
      found_.weight = pool_.take(name, stacked({shape_.inputs, shape_.outputs / 8}), "I32");
      found_.format = "U4";
      found_.packing = Packing::awq;
    } else {
      take_codes(name, fmt::format("U{}", bits), words_for(shape_.inputs, bits), true, "I32");
    }
    Scales& scales = take_scales(beside("scales"), true);
    if (scales.block[0] != 1) scales.values.fail("each output must have scales of its own");
    scales.zeros =
        pool_.take(beside("qzeros"), stacked({groups(), words_for(shape_.outputs, bits)}), "I32");
    scales.zero_packing = is_awq                                ? ZeroPacking::awq
                          : settings_.method == Method::gptq_v1 ? ZeroPacking::gptq_v1
                                                                : ZeroPacking::gptq_v2;
    take_groups(beside("g_idx"));
  }

  /// Its packed formats: integers in int32, and FP4 in bytes.
  void read_compressed_tensors() {
    const std::string name = name_ + "_packed";
    pool_.tensors_.erase(name_ + "_shape");
    if (pool_.at(name).type == "U8") {
      take_codes(name, "F4_E2M1", ceil_div<int64_t>(shape_.inputs, 2), false);
      // NVFP4's scales are E4M3, and MXFP4's are powers of two, with no global scale.
      if (take_scales(name_ + "_scale", false).values.type == "F8_E4M3")
        take_tensor_scale(name_ + "_global_scale", true);
      return take_zero_points(0);
    }
    const int64_t bits = bits_of_codes(name, false);
    take_codes(name, fmt::format("U{}", bits), words_for(shape_.inputs, bits), false, "I32");
    take_scales(name_ + "_scale", false).zero = 1 << (bits - 1);
    take_zero_points(bits);
  }

  /// With the order of the inputs' groups. `bits` is 0 where they cannot be packed.
  void take_zero_points(int64_t bits) {
    take_groups(name_ + "_g_idx");
    const std::string name = name_ + "_zero_point";
    if (!has(name)) return;
    Scales& scales = found_.scales.value();
    const int64_t rows = ceil_div(shape_.outputs, scales.block[0]);
    if (bits > 0 && pool_.at(name).type == "I32") {
      scales.zeros = pool_.take(name, stacked({words_for(rows, bits), groups()}));
      scales.zero_packing = ZeroPacking::compressed_tensors;
    } else {
      if (ggml_type(pool_.at(name).type) == nullptr) pool_.at(name).float_type();
      scales.zeros = take_loosely(name, oriented(rows, groups(), scales.by_column));
    }
  }

  /// FP8 and INT8 from any tool, and ModelOpt's 4-bit types, which are two to a byte.
  void read_bytes() {
    std::string scale = name_ + "_scale";
    for (const std::string& other : {name_ + "_scale_inv", beside("weight_scale")}) {
      if (has(other)) scale = other;
    }
    const StoredTensor& stored = pool_.at(name_);
    if (stored.type == "U8" && shape_.inputs % 2 == 0) return read_nibbles(scale);
    if (stored.type != "F8_E4M3" && stored.type != "F8_E5M2" && stored.type != "I8")
      stored.fail(fmt::format("its dtype is {}, which is not supported", stored.type));
    take_codes(name_, stored.type, shape_.inputs, shape_.inputs_first);
    take_scales(scale, shape_.inputs_first);
    take_zero_points(0);
  }

  void read_nibbles(const std::string& scale) {
    const std::string second_scale = beside("weight_scale_2");
    const Sizes pairs = stacked({shape_.outputs / 2, shape_.inputs});
    const Sizes& scale_shape = pool_.at(scale).shape;
    if (pool_.at(name_).shape == pairs && shape_.outputs % 2 == 0 &&
        LinearWeights::is_float_type(pool_.at(scale).type)) {
      found_.weight = pool_.take(name_, pairs);
      found_.format = "U4";
      found_.packing = Packing::row_pairs;
      take_scales(scale, false).zero = 8;
      pool_.tensors_.erase(second_scale);  // W4A8's kernels divide by it and multiply again
      return;
    }
    // The stacks of Llama 4 and gpt-oss keep their inputs first.
    const bool by_column = scale_shape.size() == 3 && scale_shape[1] != shape_.outputs;
    take_codes(name_, "F4_E2M1", shape_.inputs / 2, by_column);
    if (take_scales(scale, by_column).values.type == "F8_E4M3")
      take_tensor_scale(second_scale, false);
  }

  /// ModelOpt's AWQ and SmoothQuant multiply the inputs. The rest only serve to quantize them.
  void read_activation_scales() {
    if (const std::string name = beside("pre_quant_scale"); has(name)) {
      pool_.at(name).float_type();
      found_.input_scales = take_loosely(name, {shape_.inputs});
    }
    for (const char* name : {"input_scale", "input_zero_point", "input_global_scale",
                             "activation_scale", "output_scale", "output_zero_point"})
      pool_.tensors_.erase(beside(name));
  }

  TensorPool& pool_;
  const WeightQuantization& settings_;
  const std::string& name_;
  const LinearShape& shape_;
  LinearWeights found_;
};

LinearWeights TensorPool::projection(const std::string& weight_name, const std::string& bias_name,
                                     const LinearShape& shape) {
  LinearWeights found = ProjectionReader(*this, weight_name, shape).read(bias_name);
  parameters_ += std::max<int64_t>(shape.stacked, 1) * shape.outputs * shape.inputs;
  return found;
}

bool TensorPool::has_projection(const std::string& weight_name) const {
  const std::array names{weight_name, weight_name + "_packed", weight_name + "_blocks",
                         beside_weight(weight_name, "qweight")};
  return std::ranges::any_of(names, [&](const auto& name) { return tensors_.contains(name); });
}

}  // namespace kvlens
