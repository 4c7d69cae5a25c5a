// The settings that llm-compressor's recipes and its checkpoints share.

#include <algorithm>
#include <functional>

#include "core/base/text.h"
#include "core/deploy/engines/recipe.h"
#include "core/deploy/import/importers.h"
#include "core/runtime/codec/codec_table.h"

namespace kvlens {
namespace {

[[noreturn]] void refuse(const YamlEntry& at, std::string_view what, std::string_view why) {
  at.fail(fmt::format("{} cannot be represented: {}", what, why));
}

std::string word_in(const YamlEntry& scheme, const char* key, const std::string& fallback) {
  const std::optional<YamlEntry> entry = scheme.find(key);
  return entry ? lower_case(entry->text()) : fallback;
}

void set_observer(const Import& import, const YamlEntry& scheme, bool is_recipe, Codec& codec) {
  const YamlEntry at = scheme.find("observer").value_or(scheme);
  const std::string name = word_in(scheme, "observer", "minmax");
  if (!is_recipe || name == "static_minmax") return;  // a checkpoint's scales are made already
  const bool is_mse = name == "mse" || name == "memoryless_mse";
  if (!is_mse && name != "minmax" && name != "memoryless_minmax")
    refuse(at, "observer '" + name + "'", "KV Lens has min-max and MSE observers");
  if (const auto options = scheme.find("observer_kwargs");
      options && options->node.size() > 0 && is_mse) {
    refuse(*options, "observer_kwargs",
           "KV Lens's MSE search has llm-compressor's default settings");
  }
  if (is_mse) codec.observer = Observer::mse;
  import.warn(
      at, fmt::format("llm-compressor's observer '{}'{} {}. KV Lens observes all tokens alike{}.",
                      name, scheme.find("observer") ? "" : ", its default,",
                      name.starts_with("memoryless")
                          ? "keeps only the last batch"
                          : "takes a moving average, which the first batch rules",
                      is_mse ? "" : ", as 'static_minmax' does"));
}

Codec dynamic_codec(const YamlEntry& scheme, const std::string& strategy, int64_t group,
                    Codec codec) {
  const YamlEntry at = scheme.find("strategy").value_or(scheme);
  if (strategy != "token" && strategy != "group")
    refuse(at, "a dynamic scale with strategy '" + strategy + "'",
           "it depends on how tokens are batched");
  if (codec.zero_point)
    refuse(at, "an asymmetric dynamic scale", "only symmetric ones are modelled");
  codec.scale = ScaleRule::llm_compressor_abs_max;
  codec.group = strategy == "group" ? static_cast<int>(group) : 0;
  return codec;
}

Codec codec_of(const Import& import, const YamlEntry& scheme, bool is_recipe) {
  scheme.members({"num_bits", "type", "symmetric", "strategy", "group_size", "block_structure",
                  "sub_block_structure", "scale_block_structure", "dynamic", "actorder",
                  "scale_dtype", "zp_dtype", "observer", "observer_kwargs"});
  const auto integer = [&](const char* key, int64_t low, int64_t high, int64_t fallback) {
    const std::optional<YamlEntry> entry = scheme.find(key);
    return entry ? entry->integer(low, high) : fallback;
  };
  const int64_t group = integer("group_size", -1, kMaxHeadDim, 0);
  const std::string strategy = word_in(scheme, "strategy",
                                       group > 0   ? "group"
                                       : group < 0 ? "channel"
                                                   : "tensor");
  const std::string type = word_in(scheme, "type", "int");
  const std::optional<YamlEntry> symmetric = scheme.find("symmetric");
  Codec codec{.scale = ScaleRule::calibrated,
              .zero_point = symmetric && !symmetric->flag(),
              .code = type == "float" ? Code::fp8_e4m3 : Code::integer,
              .bits = static_cast<int>(integer("num_bits", 2, 8, 8))};
  if (type == "float" && codec.bits == 4 && strategy == "tensor_group" && group == 16 && is_recipe)
    return find_codec("nvfp4").value();
  if ((type != "int" && type != "float") || (type == "float" && codec.bits != 8)) {
    refuse(scheme,
           fmt::format("type '{}' of {} bits with strategy '{}'", type, codec.bits, strategy),
           "integers and FP8 can, and NVFP4 in a recipe");
  }
  if (const auto dynamic = scheme.find("dynamic");
      dynamic && (lower_case(dynamic->text()) == "local" || dynamic->flag())) {
    return dynamic_codec(scheme, strategy, group, codec);
  }
  if (strategy != "tensor" && strategy != "attn_head") {
    refuse(scheme.find("strategy").value_or(scheme),
           "a static scale with strategy '" + strategy + "'",
           "llm-compressor itself fails on it for a cache");
  }
  if (strategy == "attn_head") codec.per = Per::head;
  set_observer(import, scheme, is_recipe, codec);
  return codec;
}

ModulePattern read_pattern(const Import& import, const YamlEntry& entry) {
  constexpr int kMostPatterns = 1024;
  ModulePattern pattern(entry);
  if (pattern.is_regex() && ++import.counts.module_patterns > kMostPatterns)
    entry.fail(fmt::format("a file may have {} patterns at most", kMostPatterns));
  return pattern;
}

/// Going by the usual parts of a family.
std::set<std::string> weight_modules(const ModelShape& shape) {
  std::set<std::string> modules{"lm_head", "model.embed_tokens", "model.norm"};
  for (const LayerShape& layer : shape.layers) {
    const std::string block = layer.module_name.substr(0, layer.module_name.rfind('.'));
    for (const char* part : {"q_proj", "k_proj", "v_proj", "o_proj", "c_attn", "c_proj"})
      modules.insert(layer.module_name + "." + part);
    for (const char* part : {"gate_proj", "up_proj", "down_proj", "c_fc", "c_proj"})
      modules.insert(block + ".mlp." + part);
  }
  return modules;
}

std::vector<int> attention_layers(const ModulePattern& pattern, const YamlEntry& at,
                                  const ModelShape& shape) {
  std::vector<int> layers;
  for (const LayerShape& layer : shape.layers) {
    if (at.at_line([&] { return pattern.matches_attention(layer, shape.type); }))
      layers.push_back(layer.index);
  }
  return layers;
}

/// Such a group quantizes the queries too, and only in the layers that it targets.
void import_attention_group(const Import& import, const YamlEntry& group, bool is_recipe) {
  const YamlEntry scheme = group.at("input_activations");
  const Codec codec = codec_of(import, scheme, is_recipe);
  if (codec.bits != 8 || codec.zero_point || codec.group > 0)
    refuse(scheme, "attention of this kind", "queries can be symmetric INT8 or FP8");
  if (codec.has_static_scale())
    import.warn(scheme,
                "This gives the queries a static scale. KV Lens scales each query by itself, which "
                "errs a little less.");
  Override override{
      {},
      {codec, codec},
      Arithmetic{{codec.code == Code::integer ? OperandType::int8 : OperandType::fp8}, {}}};
  for (const YamlEntry& target : group.at("targets").one_or_more()) {
    const ModulePattern pattern = read_pattern(import, target);
    if (attention_layers(pattern, target, import.shape).empty()) {
      import.warn(target, fmt::format("targets: '{}' matches no attention module of this model.",
                                      target.text()));
    } else {
      import.add_to(override.layers, target, pattern.selector());
    }
  }
  if (matches(override.layers, import.shape).size() < import.shape.layers.size())
    return import.preset().overrides.push_back(override);
  import.set_codecs(scheme, {codec, codec});
  import.preset().arithmetic = override.arithmetic.value();
}

}  // namespace

void import_ignore(const Import& import, const YamlEntry& arguments, bool is_recipe,
                   std::string_view consequence) {
  constexpr auto kKind = Finding::Kind::about_ignoring;
  const std::optional<YamlEntry> ignore = arguments.find("ignore");
  if (!ignore) return;
  const std::set<std::string> weights = weight_modules(import.shape);
  for (const YamlEntry& item : ignore->one_or_more()) {
    const ModulePattern pattern = read_pattern(import, item);
    if (const std::vector<int> layers = attention_layers(pattern, item, import.shape);
        !layers.empty()) {
      import.ignore(item, pattern.selector());
      import.warn(item,
                  fmt::format("ignore: '{}' leaves {} unquantized here, as meant. {}", item.text(),
                              layer_list(layers), consequence),
                  kKind);
    } else if (is_recipe &&  // a checkpoint lists modules that it has
               !item.at_line([&] { return pattern.matches_any(weights); })) {
      import.warn(item,
                  fmt::format("ignore: '{}' matches no layer of this model, nor any weight. A name "
                              "must be whole, and covers no child; a pattern starts with 're:'.",
                              item.text()),
                  kKind);
    }
  }
}

bool import_quantization(const Import& import, const YamlEntry& arguments, bool is_recipe) {
  const std::optional<YamlEntry> scheme = arguments.find("kv_cache_scheme");
  const std::optional<YamlEntry> groups = arguments.find("config_groups");
  std::vector<YamlEntry> attention = groups ? groups->last_members() : std::vector<YamlEntry>();
  std::erase_if(attention, std::not_fn(is_attention_group));
  if (!scheme && attention.empty()) return false;

  if (scheme) {
    const Codec codec = codec_of(import, *scheme, is_recipe);
    import.set_codecs(*scheme, {codec, codec});
    if (codec.code != Code::fp8_e4m3 || codec.zero_point || !codec.has_static_scale()) {
      import.warn(
          *scheme,
          "vLLM refuses a checkpoint with this scheme: it takes symmetric static FP8 alone.");
    }
  }
  for (const YamlEntry& group : attention) import_attention_group(import, group, is_recipe);
  import_ignore(import, arguments, is_recipe,
                !is_recipe ? "vLLM does not read this list for the cache, so export the skip list."
                : scheme ? "llm-compressor quantizes that cache all the same, with scales that it "
                           "never sets; export to llm-compressor for a recipe that is safe."
                         : "llm-compressor leaves its scales unset, or stops.");
  if (is_recipe && !std::ranges::all_of(import.shape.layers, is_observed)) {
    import.warn(
        scheme.value_or(arguments),
        "llm-compressor passes over this model's attention in silence, and quantizes no cache.");
  }
  return true;
}

}  // namespace kvlens
