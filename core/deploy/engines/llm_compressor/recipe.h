#pragma once

// What reading and writing llm-compressor's recipes have in common.

#include <set>

#include "core/deploy/engines/common/import_job.h"
#include "core/model/config/kv_quantization.h"

namespace kvlens::llm_compressor {

/// llm-compressor ignores this top-level key, which lists the layers for vLLM to skip.
constexpr const char* kRecipeSkipKey = "kvlens_skip_layers";

struct RecipeModifier {
  YamlEntry arguments;
  std::string name;
  // Both are empty unless it stands under a `*_stage` and its `*_modifiers`, where alone it is run.
  std::string stage;
  std::string group;
};

/// Every modifier, however it is nested, in the order of the text.
std::vector<RecipeModifier> modifiers_in(const YamlEntry& recipe);

/// One entry of `ignore` or `targets`, matched as compressed-tensors does.
class ModulePattern {
 public:
  explicit ModulePattern(const YamlEntry& entry);

  bool is_regex() const { return pattern_.has_value(); }
  bool matches_name(const std::string& module) const;
  /// A class is taken to be one of theirs.
  bool matches_any(const std::set<std::string>& modules) const;
  /// By name or by class.
  bool matches_attention(const LayerShape& layer, std::string_view model_type) const;
  bool names_class() const;
  /// The same attention modules, as an entry of our own lists.
  LayerSelector selector() const;

 private:
  std::string text_;
  std::optional<Regex> pattern_;
};

/// llm-compressor observes only attention modules of certain names.
bool is_observed(const LayerShape& layer);

// A checkpoint's config has the same compressed-tensors settings as a modifier.

void import_quantization(const ImportJob& job, const KvQuantization& settings, bool is_recipe);
/// Leaves unquantized each layer whose attention an entry matches, and reports the `consequence`.
void import_ignore(const ImportJob& job, std::span<const YamlEntry> ignore, bool is_recipe,
                   std::string_view consequence);

}  // namespace kvlens::llm_compressor
