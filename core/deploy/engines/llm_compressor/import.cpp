// llm-compressor's recipes.

#include <algorithm>

#include "core/base/text.h"
#include "core/deploy/engines/llm_compressor/llm_compressor.h"
#include "core/deploy/engines/llm_compressor/recipe.h"

namespace kvlens::llm_compressor {
namespace {

bool sets_cache(const RecipeModifier& modifier) {
  const std::optional<YamlEntry> groups = modifier.arguments.find("config_groups");
  return modifier.arguments.find("kv_cache_scheme") ||
         (groups && std::ranges::any_of(groups->last_members(), is_attention_group));
}

void warn_of_tags(const ImportJob& job, const YamlEntry& entry) {
  if (entry.node.Tag().find(":python/") != std::string::npos) {
    job.warn(entry, fmt::format("{}: llm-compressor's own loader rejects this Python tag. KV Lens "
                                "read it as plain data.",
                                entry.key));
  } else if (!entry.is_one_value() && !entry.node.IsNull()) {
    for (const YamlEntry& child : entry.node.IsMap() ? entry.members() : entry.items())
      warn_of_tags(job, child);
  }
}

/// Its second and third rotations change the values and the keys before they are cached.
void refuse_rotations(const RecipeModifier& modifier) {
  if (lower_case(modifier.name) != "spinquantmodifier") return;
  const std::optional<YamlEntry> rotations = modifier.arguments.find("rotations");
  const auto rotates_cache = [](const YamlEntry& item) {
    return lower_case(item.text()) == "r2" || lower_case(item.text()) == "r3";
  };
  if (!rotations || std::ranges::any_of(rotations->one_or_more(), rotates_cache)) {
    modifier.arguments.fail(
        "SpinQuantModifier's rotations R2 and R3 are not supported: they change the keys and "
        "values themselves");
  }
}

}  // namespace

bool read(const ImportJob& job) {
  const std::vector<RecipeModifier> modifiers = modifiers_in(job.root);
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
      job.warn(modifier.arguments,
               fmt::format("llm-compressor silently drops this {}. It runs a modifier only if it "
                           "is nested as NAME_stage, NAME_modifiers, {}.{}",
                           modifier.name, modifier.name,
                           is_taken ? " KV Lens applies its settings anyway." : ""));
    }
    if (const std::optional<YamlEntry> retired = modifier.arguments.find("sequential_update"))
      job.warn(*retired, "llm-compressor 0.15 fails on sequential_update; remove it.");
    if (!is_taken) continue;
    const BySide<Codec> before = job.preset().codecs;
    import_quantization(job, read_compressed_tensors(modifier.arguments).value(), true);
    if (first != nullptr && job.preset().codecs != before) {
      modifier.arguments.fail(
          fmt::format("two schemes for the KV cache are not supported; the other is at line {}",
                      first->arguments.line));
    }
    first = &modifier;
  }
  if (const std::optional<YamlEntry> skipped = job.root.find(kRecipeSkipKey)) {
    for (const YamlEntry& item : skipped->one_or_more())
      job.ignore(item, LayerSelector(std::to_string(item.integer(0, kMaxLayers))));
  }
  warn_of_tags(job, job.root);
  return true;
}

}  // namespace kvlens::llm_compressor
