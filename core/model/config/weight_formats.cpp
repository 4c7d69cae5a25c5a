#include "core/model/config/weight_formats.h"

#include <fmt/core.h>

#include <algorithm>

#include "core/base/text.h"

namespace kvlens {
namespace {

constexpr double kMxfp4Bytes = 0.5 + 1.0 / 32;
constexpr double kMxfp8Bytes = 1 + 1.0 / 32;
constexpr size_t kMostPatternsTimesLayers = size_t{1} << 17;
constexpr size_t kMostFormats = 64;

/// Codes, and `group_bytes` for each group. A scale for a whole channel or block is too small to
/// count.
double grouped(double bits, double group, double group_bytes) {
  return bits / 8 + (group > 0 ? group_bytes / group : 0);
}

double bits_at(const Json& setting) { return static_cast<double>(setting.integer(1, 32)); }

/// Floats have an 8-bit scale, and integers a 16-bit one.
double scheme_bytes(double bits, double group, bool is_float, bool has_zero_point) {
  const bool is_microscaled = is_float && group <= 32;
  return grouped(bits, group, (is_microscaled ? 1 : 2) + (has_zero_point ? bits / 8 : 0));
}

std::optional<double> modelopt_bytes(const Json& settings) {
  const std::string algorithm = lower_case(settings["quant_algo"].text(""));
  const auto has = [&](const char* part) { return algorithm.find(part) != std::string::npos; };
  if (algorithm.empty() || algorithm == "mixed_precision") return kPlainBytes;
  if (has("nvfp4")) return grouped(4, settings["group_size"].real(16), 1);
  if (has("mxfp4")) return kMxfp4Bytes;
  if (has("mxfp8")) return kMxfp8Bytes;
  if (has("w4a") || has("int4")) return grouped(4, settings["group_size"].real(128), 2);
  if (has("fp8") || has("w8a") || has("int8")) return 1;
  return std::nullopt;
}

/// Of a spec such as {"dtype": "uint4", "group_size": 128}, or the narrowest of a list of stages.
double quark_bytes(const Json& weight) {
  if (!weight.is_set()) return kPlainBytes;
  if (weight.is_list()) {
    double least = kPlainBytes;
    for (const Json& stage : weight.items()) least = std::min(least, quark_bytes(stage));
    return least;
  }
  const std::string type = weight["dtype"].text();
  const size_t digits = std::min(type.find_first_of("0123456789"), type.size());
  const std::optional<int64_t> bits = parse_integer(type.substr(digits, type.find('_') - digits));
  if (!bits || *bits < 1 || *bits > 32) weight["dtype"].fail("this type is not known");
  const bool is_float = type.find("int") == std::string::npos;
  return scheme_bytes(static_cast<double>(*bits), weight["group_size"].real(0), is_float,
                      !is_float);
}

}  // namespace

std::vector<std::pair<std::string, Json>> members_if_set(const Json& object) {
  return object.is_set() ? object.members() : std::vector<std::pair<std::string, Json>>();
}

std::optional<WeightFormats> WeightFormats::of(const TextConfig& config) {
  WeightFormats formats;
  const Json settings = quantization_of(config.file);
  if (settings.is_set() && !formats.read(settings)) return std::nullopt;
  if (config["expert_dtype"].text("") == "fp4") {  // DeepSeek-V4
    const bool is_nvfp4 = settings["moe_quant_algo"].text("") == "NVFP4";
    formats.experts_ = is_nvfp4 ? grouped(4, 16, 1) : kMxfp4Bytes;
  }
  formats.roots_ = {fmt::format("{}.", config.architecture().names.root)};
  if (config.wrapper != nullptr)
    formats.roots_.insert(formats.roots_.end(), {"model.language_model.", "language_model.model."});

  size_t patterns = formats.ignored_.patterns();
  for (const auto& [bytes, list] : formats.named_) patterns += list.patterns();
  if (patterns * config.layer_count() > kMostPatternsTimesLayers ||
      formats.named_.size() > kMostFormats)
    return std::nullopt;
  return formats;
}

double WeightFormats::bytes_per_weight(const std::string& module, WeightRole role) const {
  const auto is_in = [&](const ModuleList& list) {
    if (role == WeightRole::head) return list.contains(module);
    return std::ranges::any_of(roots_, [&](const std::string& root) {
      // A list may name a layer's experts as one module.
      return list.contains(root + module) ||
             (role == WeightRole::expert &&
              list.contains(root + module.substr(0, module.rfind(".0."))));
    });
  };
  if (is_in(ignored_)) return kPlainBytes;
  for (const auto& [bytes, list] : named_) {
    if (is_in(list)) return bytes;
  }
  return role == WeightRole::head ? kPlainBytes : role == WeightRole::expert ? experts_ : linear_;
}

bool WeightFormats::read(const Json& settings) {
  const std::string method = quant_method_of(settings);
  if (method == "compressed-tensors" || (method.empty() && settings.has("kv_cache_scheme"))) {
    read_compressed_tensors(settings);
  } else if (method == "modelopt") {
    const bool is_nested = !settings["quant_algo"].is_set() && settings["quantization"].is_set();
    if (!read_modelopt(is_nested ? settings["quantization"] : settings)) return false;
    for (const char* key : {"exclude_modules", "ignore"}) ignore(settings["quantization"][key]);
  } else if (method == "quark") {
    read_quark(settings);
  } else if (method == "awq" || method == "gptq") {
    read_grouped_integers(settings);
  } else if (method == "fp8" || method == "fbgemm_fp8" || method == "mxfp8") {
    linear_ = experts_ = method == "mxfp8" ? kMxfp8Bytes : 1;
    if (settings["store_dtype"].text("") == "mxfp4") experts_ = kMxfp4Bytes;
  } else if (method == "mxfp4") {
    experts_ = kMxfp4Bytes;
  } else {
    return false;
  }
  for (const char* key :
       {"ignore", "ignored_layers", "modules_to_not_convert", "exclude_modules", "exclude"})
    ignore(settings[key]);
  return true;
}

/// AWQ and GPTQ store a zero point for each group, even if they are symmetric.
void WeightFormats::read_grouped_integers(const Json& settings) {
  const auto bytes_of = [&](const Json& own) {
    const Json merged =
        own.with_defaults(fmt::format(R"({{"bits": {}, "group_size": {}}})",
                                      bits_at(settings["bits"]), settings["group_size"].real(0)));
    return scheme_bytes(bits_at(merged["bits"]), merged["group_size"].real(0), false, true);
  };
  linear_ = experts_ = bytes_of(settings);
  if (settings["lm_head"].is_on()) name("lm_head", linear_);
  // GPTQ's "-:PATTERN" leaves modules out, and "+:PATTERN" gives them other settings.
  for (const auto& [rule, own] : members_if_set(settings["dynamic"])) {
    if (rule.starts_with("-:"))
      ignored_.add("re:" + rule.substr(2));
    else
      name("re:" + rule.substr(rule.starts_with("+:") ? 2 : 0), bytes_of(own));
  }
}

void WeightFormats::read_compressed_tensors(const Json& settings) {
  whole_names_ = true;
  ignored_ = ModuleList(true);
  for (const auto& [label, group] : members_if_set(settings["config_groups"])) {
    const Json weights = group["weights"];
    if (!weights.is_set()) continue;
    const double bytes =
        scheme_bytes(bits_at(weights["num_bits"]), weights["group_size"].real(0),
                     weights["type"].text("int") == "float", weights["symmetric"].is_false());
    if (!group["targets"].is_set()) linear_ = experts_ = bytes;
    for (const Json& target :
         group["targets"].is_set() ? group["targets"].items() : std::vector<Json>()) {
      if (target.text() == "Linear")
        linear_ = experts_ = bytes;
      else
        name(target.text(), bytes);
    }
  }
}

bool WeightFormats::read_modelopt(const Json& settings) {
  const std::optional<double> bytes = modelopt_bytes(settings);
  if (!bytes) return false;
  linear_ = experts_ = *bytes;
  if (lower_case(settings["quant_algo"].text("")) != "mixed_precision") return true;
  const Json layers =
      (settings.has("quantized_layers") ? settings : settings["quantization"])["quantized_layers"];
  for (const auto& [module, own] : layers.members()) {
    const std::optional<double> own_bytes = modelopt_bytes(own);
    if (!own_bytes) return false;
    name(module, *own_bytes);
  }
  return true;
}

void WeightFormats::read_quark(const Json& settings) {
  linear_ = experts_ = quark_bytes(settings["global_quant_config"]["weight"]);
  for (const auto& [pattern, own] : members_if_set(settings["layer_quant_config"])) {
    if (const double bytes = quark_bytes(own["weight"]); bytes != linear_) name(pattern, bytes);
  }
}

void WeightFormats::ignore(const Json& list) {
  if (!list.is_set()) return;
  for (const Json& entry : list.is_text() ? std::vector{list} : list.items())
    ignored_.add(entry.text());
}

void WeightFormats::name(const std::string& entry, double bytes) {
  named_.try_emplace(bytes, whole_names_).first->second.add(entry);
}

}  // namespace kvlens
