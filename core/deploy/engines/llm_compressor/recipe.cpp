#include "core/deploy/engines/llm_compressor/recipe.h"

#include <algorithm>

#include "core/base/text.h"

namespace kvlens::llm_compressor {
namespace {

constexpr std::string_view kPatternPrefix = "re:";

void collect(const YamlEntry& entry, std::vector<std::string>& path,
             std::vector<RecipeModifier>& found) {
  static const Regex stage(R"(.*_stage(_\d+)?\z)");
  const bool is_named = !path.empty() && path.back().ends_with("modifier");
  if (is_named || entry.find("kv_cache_scheme") || entry.find("config_groups")) {
    const bool is_run = is_named && path.size() == 3 && stage.matches_start(path[0]) &&
                        path[1].ends_with("_modifiers");
    const bool is_tagged = entry.node.Tag().ends_with("Modifier");
    found.push_back({entry,
                     is_named    ? entry.spelling
                     : is_tagged ? entry.node.Tag().substr(1)
                                 : "QuantizationModifier",
                     is_run ? path[0] : "", is_run ? path[1] : ""});
    return;
  }
  if (entry.is_one_value() || entry.node.IsNull()) return;
  for (const YamlEntry& child : entry.node.IsMap() ? entry.last_members() : entry.items()) {
    path.push_back(entry.node.IsMap() ? child.key : "");
    collect(child, path, found);
    path.pop_back();
  }
}

}  // namespace

std::vector<RecipeModifier> modifiers_in(const YamlEntry& recipe) {
  std::vector<std::string> path;
  std::vector<RecipeModifier> found;
  collect(recipe, path, found);
  return found;
}

ModulePattern::ModulePattern(const YamlEntry& entry) : text_(entry.text()) {
  if (!text_.starts_with(kPatternPrefix)) return;
  entry.at_line([&] { selector(); });  // which tries it on a name
  pattern_.emplace(text_.substr(kPatternPrefix.size()));
}

bool ModulePattern::matches_name(const std::string& module) const {
  return pattern_ ? pattern_->matches_start(module) : text_ == module;
}

bool ModulePattern::matches_any(const std::set<std::string>& modules) const {
  if (!pattern_) return names_class() || modules.contains(text_);
  return std::ranges::any_of(modules, [&](const std::string& name) { return matches_name(name); });
}

bool ModulePattern::names_class() const {
  return !text_.empty() && std::isupper(static_cast<unsigned char>(text_[0])) != 0;
}

bool ModulePattern::matches_attention(const LayerShape& layer, std::string_view model_type) const {
  if (!names_class()) return matches_name(layer.module_name);
  // A family's class is its type in other letter case; a capture may not say what that is.
  const std::string name = lower_case(text_);
  return name == "module" ||
         (model_type.empty()
              ? name.ends_with("attention")
              : replace_all(replace_all(name, "_", ""), "text", "") ==
                    replace_all(replace_all(model_type, "_", ""), "text", "") + "attention");
}

LayerSelector ModulePattern::selector() const {
  if (names_class() || text_ == kPatternPrefix) return LayerSelector("0--1");
  if (text_.starts_with(kPatternPrefix)) {
    // In our lists, a comma outside brackets would end the entry.
    return LayerSelector(text_.find(',') == std::string::npos
                             ? text_
                             : fmt::format("re:(?:{})", text_.substr(kPatternPrefix.size())));
  }
  return LayerSelector(fmt::format("{}{}$", kPatternPrefix, replace_all(text_, ".", "\\.")));
}

bool is_observed(const LayerShape& layer) {
  return layer.module_name.ends_with("self_attn") || layer.module_name.ends_with("attention");
}

}  // namespace kvlens::llm_compressor
