// A checkpoint's config, and the scales among its weights.

#include <algorithm>

#include "core/base/files.h"
#include "core/base/text.h"
#include "core/deploy/engines/engine.h"
#include "core/deploy/engines/recipe.h"
#include "core/deploy/import/importers.h"
#include "core/model/config/config.h"
#include "core/model/weights/checkpoint_scales.h"
#include "core/model/weights/weight_files.h"

namespace kvlens {
namespace {

namespace fs = std::filesystem;

/// ModelOpt names its scheme in a word.
bool import_algorithm(const Import& import, const YamlEntry& settings) {
  std::optional<YamlEntry> word = settings.find("kv_cache_quant_algo");
  if (const auto scheme = settings.find("kv_cache_scheme"); scheme && scheme->is_one_value())
    word = scheme;
  if (!word) return false;
  if (lower_case(word->text()) != "fp8")
    word->fail(fmt::format("the KV algorithm '{}' cannot be represented; FP8 can", word->text()));
  import.set_codecs(*word, on_both_sides("fp8_tensor"));
  return true;
}

/// The config loses what the recipe's `ignore` said of attention, but the recipe is saved beside
/// it.
void import_saved_recipe(const Import& import) {
  const std::string file = import.beside("recipe.yaml");
  if (!fs::is_regular_file(file)) return;
  Imported saved;
  const YamlEntry recipe = YamlEntry::parse(read_text(file), file);
  for (const RecipeModifier& modifier : modifiers_in(recipe)) {
    if (!modifier.arguments.find("kv_cache_scheme")) continue;
    import_ignore({recipe, import.shape, saved, import.counts}, modifier.arguments, false,
                  "Its scales in this checkpoint were never set, and vLLM uses them unless it is "
                  "told to skip it.");
  }
  std::ranges::move(saved.preset.ignore, std::back_inserter(import.preset().ignore));
  std::ranges::move(saved.findings, std::back_inserter(import.result.findings));
}

bool has_weights(const fs::path& folder) {
  if (!fs::exists(folder / kWeightsFile) && !fs::exists(folder / kShardIndexFile)) return false;
  return std::ranges::all_of(weight_files(folder),
                             [&](const std::string& file) { return fs::exists(folder / file); });
}

}  // namespace

bool import_checkpoint(const Import& import) {
  const YamlEntry& root = import.root;
  std::optional<YamlEntry> settings = root.find("quantization_config");
  if (!settings) settings = root.find("text_config").value_or(root).find("quantization_config");
  if (!settings) settings = root.has("quant_method") ? root : root.find("quantization");
  if (!settings) return false;
  if (!import_algorithm(import, settings->find("quantization").value_or(*settings)) &&
      !import_quantization(import, *settings, false))
    return false;

  import_saved_recipe(import);
  const Codec codec = import.preset().codecs.key;
  if (!codec.has_static_scale()) return true;
  const int line = import.result.lines.codec.key;
  import.result.lines.calibration = {line, line};
  if (const fs::path folder = import.beside("."); has_weights(folder)) {
    for (Calibration& loaded : read_checkpoint_scales(folder, import.shape, codec))
      import.preset().calibrations.emplace_back(std::move(loaded));
  } else {
    import.result.findings.push_back({*root.origin, line,
                                      "The scales are missing, as no weights lie beside this file. "
                                      "Stand-ins are calibrated on the capture."});
  }
  return true;
}

}  // namespace kvlens
