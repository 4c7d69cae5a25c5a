#include "core/model/config/weight_quantization.h"

#include <fmt/format.h>

#include <algorithm>

#include "core/base/text.h"
#include "core/model/config/config.h"
#include "core/model/config/weight_formats.h"

namespace kvlens {
namespace {

using Method = WeightQuantization::Method;

/// The setting in lower case. It must be one of `known`, the first of which is its default.
std::string one_of(const Json& setting, std::initializer_list<const char*> known) {
  std::string word = lower_case(setting.text(*known.begin()));
  if (std::ranges::find(known, word) == known.end()) {
    setting.fail(fmt::format("'{}' is not supported; KV Lens reads {}", setting.text(),
                             fmt::join(known, ", ")));
  }
  return word;
}

class QuantizationReader {
 public:
  WeightQuantization quantization;

  /// False for a method that is not known.
  bool read(const Json& settings) {
    const std::string method = quant_method_of(settings);
    quantization.method = Method::scaled;
    if (method == "compressed-tensors" || (method.empty() && settings.has("kv_cache_scheme"))) {
      read_compressed_tensors(settings);
    } else if (method == "modelopt") {
      read_modelopt(settings);
      if (settings["quantization"].is_set()) read_modelopt(settings["quantization"]);
    } else if (method == "fp8" || method == "fbgemm_fp8" || method == "mxfp8") {
      read_fp8(settings);
    } else if (method == "awq") {
      read_awq(settings);
    } else if (method == "gptq") {
      read_gptq(settings);
    } else {
      quantization.method = method == "gguf" ? Method::gguf : Method::none;
      return method == "gguf" || method == "mxfp4";
    }
    return true;
  }

 private:
  void add_group(const Json& size) {
    if (const int64_t inputs = size.integer(-1, kMaxWidth, 0); inputs > 0)
      quantization.blocks.insert({1, inputs});
  }

  void add_block(const Json& sizes) {
    if (!sizes.is_set()) return;
    quantization.blocks.insert({sizes[0].integer(1, kMaxWidth), sizes[1].integer(1, kMaxWidth)});
  }

  void note_activations() {
    quantization.notes = {
        "This checkpoint also quantizes activations. KV Lens uses its quantized weights, but "
        "leaves activations unquantized."};
  }

  void read_fp8(const Json& settings) {
    // GPTQModel's scales divide the weights, under the name of those that multiply them.
    refuse_if_on(settings["weight_scale_semantics"]);
    add_block(settings["weight_block_size"]);
    quantization.blocks.insert({1, 32});  // of MXFP8, and of experts in MXFP4
    note_activations();
  }

  void read_compressed_tensors(const Json& settings) {
    const auto check_format = [](const Json& format) {
      one_of(format, {"dense", "float-quantized", "int-quantized", "naive-quantized",
                      "pack-quantized", "nvfp4-pack-quantized", "mxfp4-pack-quantized",
                      "mxfp8-quantized", "mixed-precision", "fakequant"});
    };
    check_format(settings["format"]);
    one_of(settings["sparsity_config"]["format"], {"dense"});
    refuse_online_transforms(settings["transform_config"]);
    for (const auto& [label, group] : members_if_set(settings["config_groups"])) {
      check_format(group["format"]);
      const Json weights = group["weights"];
      if (!weights.is_set()) continue;
      quantization.bits.insert(weights["num_bits"].integer(1, 8, 8));
      add_group(weights["group_size"]);
      add_block(weights["block_structure"]);
      if (group["input_activations"].is_set() || group["output_activations"].is_set())
        note_activations();
    }
  }

  /// The other transforms were multiplied into the weights before they were saved.
  static void refuse_online_transforms(const Json& transforms) {
    for (const auto& [label, scheme] : members_if_set(transforms["config_groups"])) {
      if (!scheme["apply"].is_set()) continue;
      for (const Json& use : scheme["apply"].items()) {
        if (use["location"].text().starts_with("weight_")) continue;
        use["location"].fail(fmt::format(
            "a transform at '{}' runs with the model, and such online transforms are not supported",
            use["location"].text()));
      }
    }
  }

  void read_modelopt(const Json& settings) {
    for (const auto& [module, own] : members_if_set(settings["quantized_layers"]))
      read_modelopt(own);
    if (!settings["quant_algo"].is_set()) return;
    const std::string algorithm = one_of(
        settings["quant_algo"], {"fp8", "fp8_per_channel_per_token", "fp8_pb_wo", "w8a16_fp8",
                                 "mxfp8", "w8a16", "w8a8_sq_per_channel", "int8_pb_wo", "w4a16_awq",
                                 "w4a8_awq", "nvfp4", "nvfp4_awq", "w4a16_nvfp4", "w4a8_nvfp4_fp8",
                                 "mxfp4", "w4a16_mxfp4", "w4a8_mxfp4_fp8", "mixed_precision"});
    if (algorithm == "mixed_precision") return;
    const auto has = [&](const char* part) { return algorithm.find(part) != std::string::npos; };
    const int64_t usual = has("nvfp4") ? 16 : has("mxfp") ? 32 : 128;
    const int64_t given = settings["group_size"].integer(-1, kMaxWidth, 0);
    const int64_t group = given > 0 ? given : usual;
    quantization.blocks.insert({algorithm == "fp8_pb_wo" ? group : 1, group});
    if (!has("a16") && !has("_wo")) note_activations();
  }

  /// GPTQModel's settings, which serve both of its formats.
  void read_grouped_integers(const Json& settings, std::initializer_list<int64_t> widths) {
    const auto add = [&](const Json& bits, const Json& group) {
      add_group(group);
      if (!bits.is_set()) return;
      if (std::ranges::find(widths, bits.integer(1, 32)) == widths.end())
        bits.fail(fmt::format("this width is not supported; use {}", fmt::join(widths, ", ")));
      quantization.bits.insert(bits.integer(1, 32));
    };
    const auto either = [&](const char* key, const char* older) {
      return settings[settings.has(older) ? older : key];
    };
    either("bits", "w_bit").integer(1, 32);
    add(either("bits", "w_bit"), either("group_size", "q_group_size"));
    for (const auto& [rule, own] : members_if_set(settings["dynamic"])) {
      if (!rule.starts_with("-:")) add(own["bits"], own["group_size"]);
    }
    // A rotation has an online part, and an adapter is added to the weights from another file.
    for (const char* key : {"rotation", "adapter", "is_marlin_format"}) refuse_if_on(settings[key]);
    one_of(settings["pack_dtype"], {"int32"});
  }

  void read_awq(const Json& settings) {
    quantization.method = Method::awq;
    for (const char* key : {"version", "format", "checkpoint_format"})
      one_of(settings[key], {"gemm"});
    read_grouped_integers(settings, {4});
  }

  void read_gptq(const Json& settings) {
    const Json format =
        settings[settings.has("checkpoint_format") ? "checkpoint_format" : "format"];
    const bool is_v2 = one_of(format, {"gptq", "gptq_v2"}) == "gptq_v2";
    quantization.method = is_v2 ? Method::gptq_v2 : Method::gptq_v1;
    read_grouped_integers(settings, {2, 3, 4, 8});
  }
};

/// Such a checkpoint has the model's own weights, and scales beside them.
bool quantizes_only_the_cache(const TextConfig& config) {
  if (kv_scheme_of(config.file) == KvScheme::none) return false;
  const std::optional<WeightFormats> formats = WeightFormats::of(config);
  return formats && formats->is_plain();
}

}  // namespace

WeightQuantization read_weight_quantization(const TextConfig& config) {
  const Json settings = quantization_of(config.file);
  QuantizationReader reader;
  if (!settings.is_set() || reader.read(settings) || quantizes_only_the_cache(config))
    return reader.quantization;
  settings.fail(fmt::format(
      "the method '{}' is not supported. KV Lens runs compressed-tensors, modelopt, awq, gptq, fp8 "
      "and mxfp4 weights, and GGUF files; for others, {}",
      settings["quant_method"].text(""), kCaptureScriptAdvice));
}

}  // namespace kvlens
