// llm-compressor 0.15 gives all layers' keys and values one scheme. A layer that its `ignore`
// matches is quantized all the same, with scales that were never set, so our recipe calibrates
// every layer and leaves the skipping to vLLM.

#include "core/deploy/engines/llm_compressor/llm_compressor.h"

#include <algorithm>

#include "core/base/text.h"
#include "core/deploy/engines/common/rewriting.h"
#include "core/deploy/engines/common/server_export.h"
#include "core/deploy/engines/llm_compressor/recipe.h"
#include "core/deploy/engines/vllm/vllm.h"
#include "core/runtime/codec/codec_table.h"

namespace kvlens::llm_compressor {
namespace {

/// The scheme nearest to `codec` in its own code, if llm-compressor has that code and scale. Its
/// other observers see only the last batch, or a moving average, so only min-max does as ours.
std::optional<Codec> expressible(const Codec& codec) {
  if (codec.code != Code::integer && codec.code != Code::fp8_e4m3) return std::nullopt;
  if (codec.scale != ScaleRule::calibrated && codec.scale != ScaleRule::llm_compressor_abs_max)
    return std::nullopt;
  return Codec{.scale = codec.scale,
               .group = codec.group,
               .per = std::min(codec.per, Per::head),
               .zero_point = codec.zero_point,
               .code = codec.code,
               .bits = codec.bits};
}

std::vector<EngineSetting> settings(const Plan& plan, const ExportOptions& /*options*/) {
  std::vector<EngineSetting> all{{"no kv_cache_scheme", {}},
                                 {"per-tensor FP8", on_both_sides("fp8_tensor"), true},
                                 {"per-head FP8", on_both_sides("fp8_head"), true}};
  for (const LayerPlan& layer : plan.layers) {
    if (!layer.quantized()) continue;
    const Codec own = expressible(layer.codecs.key).value_or(Codec());
    if (layer.codecs == on_both_sides("fp8"))
      all.push_back({"per-tensor FP8", layer.codecs, true, 0, false, find_codec("fp8_tensor")});
    if (std::ranges::count(all, BySide<Codec>{own, own}, &EngineSetting::codecs) == 0)
      all.push_back({label_of(own) + ", which vLLM does not serve", {own, own}});
    break;
  }
  for (EngineSetting& one : all)
    one.served_as = one.can_skip_layers ? "fp8" : one.codecs.key.is_lossy() ? "" : "auto";
  return all;
}

std::string why_unsupported(const Plan& /*plan*/, const LayerPlan& layer,
                            const EngineSetting& setting, const ExportOptions& /*options*/) {
  if (!is_observed(layer.shape))
    return "llm-compressor silently skips this model's attention modules";
  if (layer.shape.mla && setting.codecs.key.per == Per::head)
    return "llm-compressor fails on MLA with per-head scales";
  const int group = setting.codecs.key.group;
  return group > 0 && (layer.shape.dim.key % group != 0 || layer.shape.dim.value % group != 0)
             ? "the group size does not divide the head size"
             : "";
}

class RecipeWriter {
 public:
  RecipeWriter(const Plan& plan, const Codec& codec) : plan_(plan), codec_(codec) {}

  std::string write(const std::optional<YamlEntry>& old, std::span<const LayerIndex> skipped) {
    const std::vector<RecipeModifier> modifiers =
        old ? modifiers_in(*old) : std::vector<RecipeModifier>();
    auto holder = std::ranges::find_if(modifiers, [](const RecipeModifier& modifier) {
      return modifier.arguments.find("kv_cache_scheme").has_value();
    });
    if (holder == modifiers.end()) holder = std::ranges::find_if(modifiers, takes_scheme);

    out_ << YAML::BeginMap;
    if (old) write_other_keys(*old, modifiers);
    for (auto modifier = modifiers.begin(); modifier != modifiers.end(); ++modifier) {
      // One that llm-compressor would have dropped gets a stage of its own.
      const bool is_run = !modifier->stage.empty();
      enter(is_run ? modifier->stage : fmt::format("part{}_stage", modifier - modifiers.begin()),
            is_run ? modifier->group : "quant_modifiers");
      out_ << modifier->name;
      write_arguments(modifier->arguments, modifier == holder);
    }
    if (holder == modifiers.end()) {
      enter("kv_cache_stage", "kv_cache_modifiers");
      out_ << "QuantizationModifier" << YAML::BeginMap;
      write_scheme();
      out_ << YAML::EndMap;
    }
    out_ << YAML::EndMap << YAML::EndMap;
    if (!skipped.empty()) {
      out_ << kRecipeSkipKey << YAML::Flow << YAML::BeginSeq;
      for (const LayerIndex layer : skipped) out_ << to_int(layer);
      out_ << YAML::EndSeq;
    }
    return std::string((out_ << YAML::EndMap).c_str()) + "\n";
  }

 private:
  using Modifiers = std::span<const RecipeModifier>;

  static std::vector<YamlEntry> children_of(const YamlEntry& entry) {
    return entry.node.IsSequence() ? entry.items() : entry.last_members();
  }

  static bool is_modifier(const YamlEntry& entry, Modifiers modifiers) {
    return std::ranges::any_of(modifiers, [&](const RecipeModifier& modifier) {
      return modifier.arguments.node.is(entry.node) && modifier.arguments.key == entry.key;
    });
  }

  static bool holds_modifier(const YamlEntry& entry, Modifiers modifiers) {
    return is_modifier(entry, modifiers) ||
           std::ranges::any_of(children_of(entry), [&](const YamlEntry& child) {
             return holds_modifier(child, modifiers);
           });
  }

  /// The modifiers are nested anew, which leaves no place for a setting between them.
  static void require_only_modifiers(const YamlEntry& entry, Modifiers modifiers) {
    if (is_modifier(entry, modifiers)) return;
    if (!holds_modifier(entry, modifiers)) {
      entry.fail(fmt::format(
          "'{}' belongs to no modifier or stage, so it would be lost; move or remove it",
          entry.key));
    }
    for (const YamlEntry& child : children_of(entry)) require_only_modifiers(child, modifiers);
  }

  /// Writes the top-level keys that hold no modifier, and saves each stage's own for `enter`.
  void write_other_keys(const YamlEntry& recipe, Modifiers modifiers) {
    if (!recipe.node.IsMap() || is_modifier(recipe, modifiers))
      return require_only_modifiers(recipe, modifiers);
    for (const YamlEntry& entry : recipe.last_members()) {
      if (!holds_modifier(entry, modifiers)) {
        if (entry.key != kRecipeSkipKey) write_as_read(out_ << entry.spelling, entry);
        top_keys_.insert(entry.key);
      } else if (std::ranges::count(modifiers, entry.key, &RecipeModifier::stage) == 0) {
        require_only_modifiers(entry, modifiers);
      } else {
        for (const YamlEntry& member : entry.last_members()) {
          if (holds_modifier(member, modifiers))
            require_only_modifiers(member, modifiers);
          else
            stage_settings_[entry.key].push_back(member);
        }
      }
    }
  }

  static bool takes_scheme(const RecipeModifier& modifier) {
    return modifier.name == "QuantizationModifier" || modifier.name == "GPTQModifier" ||
           modifier.name == "AutoRoundModifier";
  }

  void enter(const std::string& stage, const std::string& group) {
    if (stage == stage_ && group == group_) return;
    if (!stage_.empty()) out_ << YAML::EndMap;
    if (!stage_.empty() && stage != stage_) out_ << YAML::EndMap;
    if (stage != stage_) {
      if (!top_keys_.insert(stage).second)
        throw InputError(
            "the recipe would have two stages named {}; put each modifier under NAME_stage and "
            "NAME_modifiers, and give each stage its own name",
            stage);
      out_ << stage << YAML::BeginMap;
      for (const YamlEntry& setting : stage_settings_[stage])
        write_as_read(out_ << setting.spelling, setting);
    }
    out_ << group << YAML::BeginMap;
    std::tie(stage_, group_) = std::tie(stage, group);
  }

  void write_scheme() {
    out_ << "kv_cache_scheme";
    if (!codec_.is_lossy()) {
      out_ << YAML::Null;
      return;
    }
    const bool is_static = codec_.has_static_scale();
    out_ << YAML::BeginMap << "num_bits" << codec_.bits << "type"
         << (codec_.code == Code::integer ? "int" : "float") << "strategy"
         << (is_static          ? (codec_.per == Per::head ? "attn_head" : "tensor")
             : codec_.group > 0 ? "group"
                                : "token");
    if (codec_.group > 0) out_ << "group_size" << codec_.group;
    out_ << "symmetric" << !codec_.zero_point << "dynamic" << !is_static;
    if (is_static)
      out_ << "observer"
           << "static_minmax";
    out_ << YAML::EndMap;
  }

  /// Whatever matched attention goes on matching all else, so the same weights stay unquantized.
  void write_ignore(const YamlEntry& ignore) {
    out_ << ignore.spelling << YAML::Flow << YAML::BeginSeq;
    for (const YamlEntry& item : ignore.one_or_more()) {
      const ModulePattern pattern(item);
      const std::string text = item.text();
      if (std::ranges::none_of(plan_.layers, [&](const LayerPlan& layer) {
            return pattern.matches_attention(layer.shape, plan_.model.type);
          })) {
        out_ << YAML::SingleQuoted << text;
      } else if (text.starts_with("re:")) {
        out_ << YAML::SingleQuoted
             << fmt::format("re:(?!.*(self_attn|attention)$)(?:{})", text.substr(3));
      }
    }
    out_ << YAML::EndSeq;
  }

  void write_arguments(const YamlEntry& arguments, bool holds_scheme) {
    out_ << YAML::BeginMap;
    for (const YamlEntry& argument : arguments.last_members()) {
      if (argument.key == "ignore" && holds_scheme) {
        write_ignore(argument);
      } else if (argument.key == "config_groups") {
        std::vector<YamlEntry> groups = argument.last_members();
        std::erase_if(groups, is_attention_group);
        if (groups.empty()) continue;
        out_ << argument.spelling << YAML::BeginMap;
        for (const YamlEntry& group : groups) write_as_read(out_ << group.spelling, group);
        out_ << YAML::EndMap;
      } else if (argument.key != "kv_cache_scheme") {
        write_as_read(out_ << argument.spelling, argument);
      }
    }
    if (holds_scheme) write_scheme();
    out_ << YAML::EndMap;
  }

  const Plan& plan_;
  const Codec& codec_;
  YAML::Emitter out_;
  std::string stage_;
  std::string group_;
  std::set<std::string> top_keys_;                                // written so far
  std::map<std::string, std::vector<YamlEntry>> stage_settings_;  // such as run_type
};

/// The file for vLLM, as it is to serve the checkpoint that the recipe makes.
Export serving(const ExportJob& job, const Codec& codec) {
  Plan served = job.plan;
  served.kv_scheme = codec.per == Per::head ? KvScheme::fp8_head : KvScheme::fp8_tensor;
  served.checkpoint = {served.checkpoint.dtype, "compressed-tensors"};
  for (LayerPlan& layer : served.layers) layer = {layer.shape, {codec, codec}, !layer.quantized()};
  const std::filesystem::path path =
      std::filesystem::path(job.output).replace_extension(".vllm.yaml");
  const ExportOptions options{.deployment = job.options.deployment,
                              .replaced = existing_companion(job, kVllm, path)};
  const EngineSetting setting{job.setting.served_as.value(), {codec, codec}, true};
  for (const LayerPlan& layer : served.layers) {
    if (const std::string why = kVllm.why_unsupported(served, layer, setting, options);
        !layer.ignored && !why.empty())
      throw InputError("vLLM cannot serve the checkpoint that this recipe makes: {}", why);
  }
  return write_server({served, setting, options, path, job.memory_options}, kVllm,
                      {.is_companion = true});
}

Export write(const ExportJob& job) {
  const Codec codec = job.setting.becomes.value_or(job.setting.codecs.key);
  Export result{{{job.output, {}, &kLlmCompressor}},
                "llmcompressor.oneshot(model=MODEL, dataset=TEXTS, recipe=FILE)"};
  if (job.setting.becomes)
    result.notes.emplace_back(
        "The plan has FP8's default scale of 1. The recipe calibrates the scales instead, as "
        "fp8_tensor does.");
  if (std::ranges::any_of(job.plan.layers, [](const LayerPlan& layer) {
        return saved_fit(layer, Side::key) != nullptr;
      })) {
    result.notes.emplace_back(
        "llm-compressor calibrates its own scales. With the same texts and model dtype, they equal "
        "the preset's.");
  }
  std::vector<LayerIndex> skipped;
  if (job.setting.can_skip_layers) {
    skipped = layers_where(job.plan, [](const LayerPlan& layer) { return !layer.quantized(); });
    const Export served = serving(job, codec);
    result.files.push_back(served.files[0]);
    result.notes.push_back(
        fmt::format("The recipe calibrates every layer. Serve the resulting checkpoint with: {}",
                    served.command));
  } else if (codec.is_lossy()) {
    result.notes.emplace_back(
        "Only transformers can run the resulting checkpoint. vLLM supports only symmetric static "
        "FP8.");
  }
  const SourceFile* kept = file_to_keep(job.options, kLlmCompressor);
  result.files[0].content = comments_for(job.plan, result, kept) +
                            RecipeWriter(job.plan, codec).write(settings_in(kept), skipped);
  return result;
}

int recognize(const YamlEntry& root, std::string_view /*text*/) {
  static const Regex class_name(R"(!?[A-Z]\w*Modifier\z)");
  const auto is_certain = [&](const RecipeModifier& modifier) {
    const YamlEntry& arguments = modifier.arguments;
    return class_name.matches_start(printable(arguments.spelling)) ||
           class_name.matches_start(printable(arguments.node.Tag())) ||
           (arguments.node.is(root.node) && !root.has("quant_method"));
  };
  return 2 * static_cast<int>(std::ranges::count_if(modifiers_in(root), is_certain));
}

void check_name(const std::filesystem::path& path) {
  if (path.extension() == ".json" || path.extension() == ".md") {
    throw InputError("{}: llm-compressor would not read this file as YAML; end its name in .yaml",
                     path.string());
  }
}

}  // namespace

}  // namespace kvlens::llm_compressor

const kvlens::Engine kvlens::kLlmCompressor{.name = "llm-compressor",
                                            .title = "llm-compressor",
                                            .file_name = "recipe.yaml",
                                            .settings = llm_compressor::settings,
                                            .why_unsupported = llm_compressor::why_unsupported,
                                            .write = llm_compressor::write,
                                            .read = llm_compressor::read,
                                            .recognize = llm_compressor::recognize,
                                            .check_name = llm_compressor::check_name,
                                            // vLLM serves the checkpoint that a recipe makes.
                                            .memory = &vllm::kMemory,
                                            .rounding = &vllm::kRounding,
                                            .speed = &vllm::kSpeed};
