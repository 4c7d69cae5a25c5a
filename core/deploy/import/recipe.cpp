// llm-compressor's recipes.

#include "core/deploy/engines/recipe.h"

#include <algorithm>

#include "core/base/text.h"
#include "core/deploy/import/importers.h"

namespace kvlens {
namespace {

bool sets_cache(const RecipeModifier& modifier) {
  const std::optional<YamlEntry> groups = modifier.arguments.find("config_groups");
  return modifier.arguments.find("kv_cache_scheme") ||
         (groups && std::ranges::any_of(groups->last_members(), is_attention_group));
}

void warn_of_tags(const Import& import, const YamlEntry& entry) {
  if (entry.node.Tag().find(":python/") != std::string::npos) {
    import.warn(
        entry,
        fmt::format(
            "{}: llm-compressor's own loader refuses this Python tag. It was read as plain data.",
            entry.key));
  } else if (!entry.is_one_value() && !entry.node.IsNull()) {
    for (const YamlEntry& child : entry.node.IsMap() ? entry.members() : entry.items())
      warn_of_tags(import, child);
  }
}

/// Its second and third rotations turn the values and the keys before they are cached.
void refuse_rotations(const RecipeModifier& modifier) {
  if (lower_case(modifier.name) != "spinquantmodifier") return;
  const std::optional<YamlEntry> rotations = modifier.arguments.find("rotations");
  const auto turns_cache = [](const YamlEntry& item) {
    return lower_case(item.text()) == "r2" || lower_case(item.text()) == "r3";
  };
  if (!rotations || std::ranges::any_of(rotations->one_or_more(), turns_cache)) {
    modifier.arguments.fail(
        "SpinQuantModifier's rotations R2 and R3 cannot be represented: they change the keys and "
        "values themselves");
  }
}

}  // namespace

bool import_recipe(const Import& import) {
  const std::vector<RecipeModifier> modifiers = modifiers_in(import.root);
  std::vector<RecipeModifier> setting;
  std::ranges::copy_if(modifiers, std::back_inserter(setting), sets_cache);
  if (setting.empty()) return false;
  const auto is_dropped = [](const RecipeModifier& modifier) { return modifier.stage.empty(); };
  const bool all_dropped = std::ranges::all_of(setting, is_dropped);

  const RecipeModifier* first = nullptr;
  for (const RecipeModifier& modifier : modifiers) {
    refuse_rotations(modifier);
    const bool is_taken = sets_cache(modifier) && (all_dropped || !is_dropped(modifier));
    if (is_dropped(modifier)) {
      import.warn(modifier.arguments,
                  fmt::format("llm-compressor drops this {} in silence: it runs only those nested "
                              "as NAME_stage, NAME_modifiers, {}.{}",
                              modifier.name, modifier.name,
                              is_taken ? " Its settings were taken as meant." : ""));
    }
    if (const std::optional<YamlEntry> retired = modifier.arguments.find("sequential_update"))
      import.warn(*retired, "llm-compressor 0.15 stops at sequential_update; remove it.");
    if (!is_taken) continue;
    const BySide<Codec> before = import.preset().codecs;
    import_quantization(import, modifier.arguments, true);
    if (first != nullptr && import.preset().codecs != before) {
      modifier.arguments.fail(
          fmt::format("two schemes for the cache cannot be represented; the other is at line {}",
                      first->arguments.line));
    }
    first = &modifier;
  }
  if (const std::optional<YamlEntry> skipped = import.root.find(kRecipeSkipKey)) {
    for (const YamlEntry& item : skipped->one_or_more())
      import.ignore(item, LayerSelector(std::to_string(item.integer(0, kMaxLayers))));
  }
  warn_of_tags(import, import.root);
  return true;
}

}  // namespace kvlens
